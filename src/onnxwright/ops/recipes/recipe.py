"""A large constant that is the result of an operator, and is computed only when it is read."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from onnxwright.errors import BuildError, LimitError
from onnxwright.ir import Array, Attributes, Tensor, byte_size, elem_type_of
from onnxwright.ir.tensor import encode
from onnxwright.ops.kernels import bind
from onnxwright.ops.recipes import blocks
from onnxwright.ops.recipes.blocks import Box, BoxReader, Computed, cut, leading_axis, whole, within
from onnxwright.ops.recipes.blockwise import METHODS, ConstantCall, Method

MODEST_BYTES = 16 << 10
"""Up to this size, it is cheaper to compute a tensor and keep it than to make a recipe for it."""

MAX_WHOLE_BYTES = 32 << 20
"""The limit on the inputs, and on the result, of an operator that cannot work in blocks."""

MAX_DEPTH = 32
MAX_STEPS = 512
"""The most operators in a recipe. A shared one counts once for each path to it, which bounds recomputation."""

KERNEL_ERRORS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
"""What NumPy raises on inputs that make no sense."""


class Recipe(Computed):
    """One output of an operator on constants.

    Making it checks that computing it cannot fail: it raises `BuildError` or `LimitError` instead.
    """

    __slots__ = (
        *("_depth", "_kept", "_key", "_method", "_steps"),
        *("attrs", "inputs", "op", "opset", "output_count", "output_index"),
    )

    def __init__(
        self,
        op: str,
        attrs: Attributes,
        opset: int,
        inputs: Sequence[Tensor | None],
        output_count: int = 1,
        output_index: int = 0,
    ) -> None:
        self.op, self.attrs, self.opset, self.inputs = op, attrs, opset, tuple(inputs)
        self.output_count, self.output_index = output_count, output_index
        nested = [tensor for tensor in inputs if isinstance(tensor, Recipe)]
        self._depth: int = 1 + max([recipe._depth for recipe in nested], default=0)
        self._steps: int = 1 + sum([recipe._steps for recipe in nested])
        if self._depth > MAX_DEPTH or self._steps > MAX_STEPS:
            raise LimitError(f"a recipe for {op} has more than {MAX_DEPTH} levels or {MAX_STEPS} steps")
        kernel = bind(op, attrs, opset, output_count)
        if kernel is None:
            raise BuildError(f"there is no kernel for {op} in opset {opset}")
        try:
            self._method = METHODS.get(op, _at_once)(
                ConstantCall(op, attrs, opset, self.inputs, output_count, output_index, kernel)
            )
            super().__init__(elem_type_of(self._method.dtype), self._method.shape)
        except KERNEL_ERRORS as error:
            raise BuildError(f"{op} cannot be computed on these constants: {error}") from error
        self.grain = self._method.grain
        self._kept: Array | None = None
        self._key: Hashable = None

    def __reduce__(self) -> tuple[Any, ...]:
        """The method is made of closures, so it is planned anew."""
        arguments = self.op, self.attrs, self.opset, self.inputs, self.output_count, self.output_index
        return Recipe, arguments, (None, {"notes": self.notes})

    def compute(self, box: Box, reader: BoxReader) -> Array:
        if self._kept is not None:
            return within(self._kept, whole(self.shape), box)
        return self._method.compute(box, reader)

    def _blocks(self) -> Iterator[Box]:
        across = self.grain > leading_axis(self.shape)
        limit = (blocks.PASS_BYTES if across else blocks.BLOCK_BYTES) // blocks.item_size(self)
        return cut(whole(self.shape), limit)

    def array(self) -> Array:
        if self._kept is not None:
            return self._kept
        # In the same pieces as `chunks`, since the rounding of a product depends on how it is cut.
        result, reader, everything = np.empty(self.shape, self._method.dtype), BoxReader(), whole(self.shape)
        for box in self._blocks():
            within(result, everything, box)[...] = reader.fill(self, box)
        if self.nbytes <= MODEST_BYTES:
            self._kept = result
        return result

    def rows(self, start: int, stop: int, under: tuple[int, ...] = ()) -> Array:
        along, *inner = whole(self.shape[len(under) :])
        box = (*[range(index, index + 1) for index in under], along[start:stop], *inner)
        return BoxReader().fill(self, box).squeeze(tuple(range(len(under))))

    def chunks(self) -> Iterator[bytes | memoryview]:
        if self.nbytes <= MODEST_BYTES:
            yield encode(self.array())
            return
        reader, left = BoxReader(), np.empty(0, self._method.dtype)
        packed = byte_size(self.elem_type, (8,)) < 8
        for box in self._blocks():
            flat = reader.fill(self, box).reshape(-1)
            if packed:  # eight elements always fill whole bytes
                flat, left = np.split(np.concatenate([left, flat]), [(left.size + flat.size) // 8 * 8])
            step = max(blocks.PIECE_BYTES // flat.itemsize // 8, 1) * 8
            for start in range(0, flat.size, step):
                yield encode(flat[start : start + step])  # a copy, so the caller does not keep the block alive
            del flat
        if left.size:
            yield encode(left)

    def key(self) -> Hashable:
        if self._key is None and self.is_small:
            self._key = super().key()
        elif self._key is None:
            inputs = tuple([None if tensor is None else tensor.key() for tensor in self.inputs])
            self._key = self.op, self.attrs, self.opset, inputs, self.output_count, self.output_index
        return self._key


def _at_once(call: ConstantCall) -> Method:
    """The method for any operator on small enough inputs. A trial run gives the shape, and shows that it succeeds."""
    if sum([tensor.nbytes for tensor in call.inputs if tensor is not None]) > MAX_WHOLE_BYTES:
        raise LimitError(f"the inputs of {call.op} are too large to compute it in one piece")
    if _growth(call) * blocks.item_size(call.inputs[-1 if call.op == "OneHot" else 0]) > MAX_WHOLE_BYTES:
        raise LimitError(f"the result of {call.op} is too large to compute it in one piece")
    result = _Whole(call)
    return Method(result.dtype, result.shape, leading_axis(result.shape), result.part)


def _growth(call: ConstantCall) -> float:
    """The elements of a result that can be far larger than the inputs, and 0 for other operators."""
    shapes = [tensor.shape for tensor in call.inputs if tensor is not None]
    if call.op == "Range":
        start, limit, delta = (float(call.read(index).item()) for index in range(3))
        return (limit - start) / delta
    if call.op == "OneHot":
        return prod(shapes[0]) * float(call.read(1).item())
    if call.op == "GatherND":
        return float(prod(shapes[1][:-1]) * prod(shapes[0][call.attrs.get("batch_dims", 0) + shapes[1][-1] :]))
    if call.op == "Gemm":
        left, right = shapes[0], shapes[1][:: -1 if call.attrs.get("transB") else 1]
        rows = (*left[:-2], left[-1]) if call.attrs.get("transA") and len(left) > 1 else left[:-1]
        return float(prod(rows) * right[1])
    return 0


class _Whole(Tensor):
    """A result that can only be computed whole. It is read as a stored tensor is, so a `BoxReader` holds on to it."""

    __slots__ = ("_call", "dtype")

    def __init__(self, call: ConstantCall) -> None:
        self._call = call
        trial = self.array()
        super().__init__(elem_type_of(trial.dtype), trial.shape)
        self.dtype = trial.dtype

    def array(self) -> Array:
        return self._call.run(*[None if tensor is None else tensor.array() for tensor in self._call.inputs])  # type: ignore[arg-type]

    def part(self, box: Box, reader: BoxReader) -> Array:
        everything = whole(self.shape)
        return within(reader.read(self, everything), everything, box)
