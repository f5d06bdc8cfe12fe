"""ncnn has a quantizer of its own, and no `DequantizeLinear`."""

from __future__ import annotations

from onnxwright.errors import Declined
from onnxwright.ir import Tensor, Value
from onnxwright.rules.quantization.forms import FloatForms


class NcnnForms(FloatForms):
    def lookup(self, steps: Tensor, scale: Tensor, indices: Value, axis: int) -> Value:
        raise Declined("pnnx takes a lookup only in a table that is stored in floats")


FORMS = NcnnForms
