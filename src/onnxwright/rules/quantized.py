"""Rules for models that are already quantized. Their quantization nodes stay in place, since runtimes look for them."""

from __future__ import annotations

from math import inf

from onnx import TensorProto

from onnxwright.analysis.neighbours import require_not_dequantized
from onnxwright.analysis.parameters import scalar
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.rewrite import Const, Draft, Node, Value, pattern, require

_NEAR = 0.25
"""A bound within this fraction of a step from the last integer rounds to that integer, however the runtime divides."""


@pattern("QuantizeLinear(clamp := (Relu | Clip)(x, ...), scale, zero, ...)")
def remove_clamp_before_quantize(op: Draft, root: Node, clamp: Node, x: Value, scale: Const, zero: Const) -> Value:
    """QuantizeLinear(Clip(x)) = QuantizeLinear(x), where the quantizer's own range lies within the bounds"""
    step, origin = scalar(scale), scalar(zero)
    require(step is not None and origin is not None and 0 < step < inf, "there is not one positive scale")
    require(x.elem_type == scale.elem_type == TensorProto.FLOAT, "the division may be coarse")
    require(zero.elem_type in INTEGER_RANGES and not root.attrs.get("precision"), "the steps are not even")
    low, high = (0.0, None) if clamp.op == "Relu" else (op.get(clamp, "min"), op.get(clamp, "max"))
    first, last = INTEGER_RANGES[zero.elem_type]
    require(low is None or low / step + origin <= first + _NEAR, "the lower bound matters")
    require(high is None or high / step + origin >= last - _NEAR, "the upper bound matters")
    require_not_dequantized(x)
    return op.rebuild(root, x, scale, zero)
