"""The calls that OpenVINO gets wrong or refuses, beyond those in its table."""

from __future__ import annotations

from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Node
from onnxwright.limits import Limit


def _permutes_channels(node: Node, opset: int) -> str | None:
    """Before a convolution, it takes any permutation for a reversal, as from RGB to BGR."""
    x, indices = node.operands
    shape = x.type.shape or ()
    if len(shape) < 4 or indices.const is None or indices.type.shape != shape[1:2]:
        return None
    order = indices.const.array().tolist() if parameter(node, "axis", opset) == 1 else []
    is_misread = len(set(order)) == len(order) and order != sorted(order, reverse=True)
    return "a Gather that permutes channels" if is_misread else None


LOWERS = (Limit(frozenset({"Gather"}), test=_permutes_channels, is_silent=True),)
