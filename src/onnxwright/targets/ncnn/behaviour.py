"""The calls that pnnx or ncnn gets wrong or refuses, beyond those in its table."""

from __future__ import annotations

from math import isinf

from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Node
from onnxwright.limits import Limit
from onnxwright.targets.mnn.behaviour import SLOPES_OFF_CHANNELS


def _adds_no_plain_bias(node: Node, opset: int) -> str | None:
    weights, bias = node.operand(1), node.input(2)
    is_refused = weights.const and bias and not (bias.const and len(bias.const.shape) == 1)
    return "a Gemm whose bias is no constant vector" if is_refused else None


def _normalizes_several_axes(node: Node, opset: int) -> str | None:
    is_last = parameter(node, "axis", opset) == len(node.output.type.shape or ()) - 1
    return None if is_last else "a LayerNormalization over several axes"


def _clips_at_infinity(node: Node, opset: int) -> str | None:
    bounds = (parameter(node, name, opset) for name in ("min", "max"))
    return "a Clip with an infinite bound" if any(type(x) is float and isinf(x) for x in bounds) else None


LOWERS = (
    SLOPES_OFF_CHANNELS,
    Limit(frozenset({"Gemm"}), test=_adds_no_plain_bias),
    Limit(frozenset({"LayerNormalization"}), test=_normalizes_several_axes, is_silent=True),
    Limit(frozenset({"Clip"}), test=_clips_at_infinity),
)
