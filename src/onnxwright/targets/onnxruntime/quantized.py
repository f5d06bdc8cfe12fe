"""The quantized forms that onnxruntime's CPU provider runs fastest."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Header, Patch, Tensor, Value
from onnxwright.ops.recipes.algebra import cast, derive, pad_rows, reshape, transpose
from onnxwright.rules.quantization.forms import Forms
from onnxwright.rules.quantization.rounding import LEAST_SCALE, Rounded, Scheme

_DOMAIN = "com.microsoft"
_FLOAT_ARITHMETIC, _INTEGER_ARITHMETIC = 1, 4
"""Values of `accuracy_level`. With the second, `MatMulNBits` rounds each block of the activations to 8 bits."""


class OnnxruntimeForms(Forms):
    blocks = Scheme(0, 15, block=64)
    blocks_without_data = Scheme(0, 15, block=32)
    """Short blocks take a tenth more time and space, which calibration can do without."""
    pads_blocks = True
    opsets: ClassVar[dict[int, int]] = {8: 13, 4: 13}
    activation_type = np.uint8
    scales_at_run_time = True
    conversion_cost = 80
    """With 39 for each conversion, a MobileNetV3 took twice as long as in floats. With 124, another one gained."""

    def restored(self, steps: Tensor, scale: Tensor, axis: int) -> Value:
        return self.folded_on_loading(steps, scale, axis)

    def lookup(self, steps: Tensor, scale: Tensor, indices: Value, axis: int) -> Value:
        """Only the entries that are asked for are converted."""
        found = self.op.cast(self.entries(self.constant(steps), indices, axis), TensorProto.FLOAT)
        return self.op.Mul(found, self.op.Gather(self.constant(reshape(scale, (-1, 1))), indices))

    def product(self, x: Value, rounded: Rounded, bias: Value | None, by_rows: bool) -> Value:
        op, x = self.op, self.op.cast(x, TensorProto.FLOAT)
        if rounded.scheme.block:
            return self._block_product(x, rounded, bias)
        weight = self.constant(rounded.steps), self.constant(rounded.scale)
        if not by_rows:
            return self._call("DynamicQuantizeMatMul", x, *weight, None, bias)
        # The kernel takes one scale for the whole tensor, so each row is brought to the same size first.
        last = len(x.type.shape or ()) - 1  # Release 1.23 ignores a negative axis of an empty tensor.
        sizes = op.once(("sizes", x), lambda: op.Max(op.ReduceMax(op.Abs(x), axes=[last]), LEAST_SCALE))
        rows = op.once(("rows", x), lambda: op.Div(x, sizes))
        result = op.Mul(self._call("DynamicQuantizeMatMul", rows, *weight), sizes)
        return op.Add(result, bias) if bias else result

    def _block_product(self, x: Value, rounded: Rounded, bias: Value | None) -> Value:
        (terms, channels), block = rounded.steps.shape, rounded.scheme.block
        steps = reshape(_packed(pad_rows(rounded.steps, block)), (channels, -1, block // 2))
        zero = self.op.constant(_packed(pad_rows(rounded.zero, 2))) if rounded.zero else None
        inputs = self.constant(steps), self.constant(transpose(rounded.scale, (1, 0))), zero, None, bias
        # In integers, release 1.23 ignores the zero points of an outer graph. They are there only if it shares them.
        level = _FLOAT_ARITHMETIC if zero and zero.graph is not self.op.graph else _INTEGER_ARITHMETIC
        attrs = {"K": terms, "N": channels, "bits": 4, "block_size": block, "accuracy_level": level}
        return self._call("MatMulNBits", x, *inputs, **attrs)

    def _call(self, op_type: str, *inputs: Value | None, **attrs: Any) -> Value:
        model = self.op.model
        if _DOMAIN not in model.opsets:
            self.op.builder.commit(Patch("ImportDomain", model.graph, {}, header=Header({**model.opsets, _DOMAIN: 1})))
        result: Value = self.op.operator(op_type)(*inputs, domain=_DOMAIN, **attrs)
        return result


def _packed(steps: Tensor) -> Tensor:
    """A row for each column, with two numbers in each byte, the first in the low half."""
    pairs = reshape(cast(steps, TensorProto.UINT8), (-1, 2, steps.shape[1]))
    shifted = derive("Mul", pairs, np.array([[1], [16]], np.uint8))
    return transpose(derive("ReduceSum", shifted, [1], keepdims=0), (1, 0))


FORMS = OnnxruntimeForms
