"""How quantized layers are written in standard operators. A target with faster forms has a subclass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Tensor, Value
from onnxwright.ops.recipes.algebra import cast, reshape
from onnxwright.rewrite import Draft
from onnxwright.rules.quantization.rounding import Rounded, Scheme


class Grid(NamedTuple):
    """The 256 numbers that a tensor of activations is rounded to."""

    scale: float
    zero: int


class Forms:
    """Uses `QuantizeLinear` and `DequantizeLinear` with signed integers and no zero points, for most runtimes."""

    blocks: ClassVar[Scheme] = Scheme(-8, 7, block=64)
    """The scheme for 4 bits."""
    blocks_without_data: ClassVar[Scheme] = blocks
    pads_blocks: ClassVar[bool] = False
    """Whether the last block of a column may be short. Some runtimes refuse that."""
    opsets: ClassVar[dict[int, int]] = {8: 13, 4: 21}
    """The lowest opset that has the forms, by the number of bits."""
    activation_type: ClassVar[type[np.int8 | np.uint8]] = np.int8
    """Signed activations lie symmetrically around 0. Unsigned ones get a zero point."""
    scales_at_run_time: ClassVar[bool] = False
    """Whether `product` rounds its activations by itself, and so needs no grid."""
    quantizes_activations: ClassVar[bool] = True
    """If not, only the weights are rounded."""
    conversion_cost: ClassVar[int] = 0
    """Converting one activation to floats and back costs as much as integers save in this many multiplications."""

    def __init__(self, op: Draft) -> None:
        self.op = op

    def int4_scheme(self, terms: int, has_data: bool) -> Scheme | None:
        """The scheme for a matrix with this many rows, if one fits."""
        scheme = self.blocks if has_data else self.blocks_without_data
        fitting = [block for block in (scheme.block, scheme.block // 2) if self.pads_blocks or terms % block == 0]
        return scheme._replace(block=fitting[0]) if fitting else None

    def restored(self, steps: Tensor, scale: Tensor, axis: int) -> Value:
        """Like `dequantized`, for a weight whose node will compute in floats."""
        return self.dequantized(steps, scale, axis)

    def dequantized(self, steps: Tensor, scale: Tensor, axis: int) -> Value:
        """A weight in float32, from 8-bit integers with a scale for each slice along an axis."""
        with self._in_main_graph() as op:
            return op.DequantizeLinear(steps, scale, np.zeros(scale.shape, np.int8), axis=axis)

    def folded_on_loading(self, steps: Tensor, scale: Tensor, axis: int) -> Value:
        """The same weight as two nodes that runtimes compute once, where they would repeat a `DequantizeLinear`."""
        by_slice = reshape(scale, (-1, *[1] * (len(steps.shape) - axis - 1)))
        return self.op.Mul(self.op.unfolded("Cast", self.constant(steps), to=TensorProto.FLOAT), by_slice)

    def product(self, x: Value, rounded: Rounded, bias: Value | None, by_rows: bool) -> Value:
        """`x @ rounded + bias`, in the type of `x`. The bias is in float32.

        `by_rows` says that the rows of `x` differ so much in size that each should have a scale of its own.
        """
        op = self.op
        if block := rounded.scheme.block:
            with self._in_main_graph():
                steps = cast(rounded.steps, TensorProto.INT4)
                weight = op.DequantizeLinear(steps, rounded.scale, axis=0, block_size=block)
        else:
            weight = self.dequantized(rounded.steps, rounded.scale, 1)
        result = op.MatMul(x, self.op.cast(weight, x.elem_type))
        return op.Add(result, self.op.cast(bias, x.elem_type)) if bias else result

    def lookup(self, steps: Tensor, scale: Tensor, indices: Value, axis: int) -> Value:
        """Looks up entries of a quantized table, in float32. The indices select along `axis` of `steps`."""
        return self.entries(self.dequantized(steps, scale, axis), indices, axis)

    def entries(self, table: Value, indices: Value, axis: int) -> Value:
        """Looks up entries along an axis of the table, and puts their contents on the last axis."""
        found = self.op.Gather(table, indices, axis=axis)
        return self.op.Transpose(found, perm=[*range(1, indices.rank + 1), 0]) if axis else found

    def rounded(self, x: Value, grid: Grid) -> Value:
        """`x` on a grid, in float32. Runtimes compute in integers between one such pair of nodes and the next."""
        op, parameters = self.op, (np.float32(grid.scale), self.activation_type(grid.zero))
        return op.DequantizeLinear(op.QuantizeLinear(self.op.cast(x, TensorProto.FLOAT), *parameters), *parameters)

    def constant(self, tensor: Tensor) -> Value:
        with self._in_main_graph() as op:
            return op.constant(tensor)

    @contextmanager
    def _in_main_graph(self) -> Iterator[Draft]:
        """Makes nodes in the main graph, where subgraphs share a weight and runtimes find it beside its reader."""
        op = self.op
        graph, op.graph = op.graph, op.model.graph
        try:
            yield op
        finally:
            op.graph = graph


class FloatForms(Forms):
    """For a runtime that computes in floats. The file gets smaller, and the weights are restored as it loads."""

    quantizes_activations = False

    def dequantized(self, steps: Tensor, scale: Tensor, axis: int) -> Value:
        return self.folded_on_loading(steps, scale, axis)
