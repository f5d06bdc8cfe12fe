"""Around quantization. The `QuantizeLinear` and `DequantizeLinear` nodes themselves stay: runtimes look for them."""

from __future__ import annotations

from math import inf

from onnx import TensorProto

from onnxwright.ops.contents import INTEGER_RANGES
from onnxwright.rewrite import Const, Draft, Node, Value, pattern, require
from onnxwright.rewrite.operands import scalar

_NEAR = 0.25
"""What is this close to the last step rounds to it, however the runtime divides."""


def require_not_dequantized(x: Value) -> None:
    """For a rewrite that would give `x` other readers."""
    require(x.producer is None or x.producer.op != "DequantizeLinear", "runtimes fuse a reader with its quantization")


@pattern("QuantizeLinear(clamp := (Relu | Clip)(x, ...), scale, zero, ...)")
def remove_clamp_before_quantize(op: Draft, root: Node, clamp: Node, x: Value, scale: Const, zero: Const) -> Value:
    """QuantizeLinear(Clip(x)) = QuantizeLinear(x), where that saturates within the bounds"""
    step, origin = scalar(scale), scalar(zero)
    require(step is not None and origin is not None and 0 < step < inf, "there is not one positive scale")
    require(x.elem_type == scale.elem_type == TensorProto.FLOAT, "the division may be coarse")
    require(zero.elem_type in INTEGER_RANGES and not root.attrs.get("precision"), "the steps are not even")
    low, high = (0.0, None) if clamp.op == "Relu" else (op.get(clamp, "min"), op.get(clamp, "max"))
    first, last = INTEGER_RANGES[zero.elem_type]
    require(low is None or low / step + origin <= first + _NEAR, "the lower bound matters")
    require(high is None or high / step + origin >= last - _NEAR, "the upper bound matters")
    require_not_dequantized(x)
    return op.rebuild(root, x, scale, zero)  # type: ignore[no-any-return]
