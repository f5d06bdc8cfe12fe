"""Reads any operator that keeps a number between two bounds as one `Clamp`."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from onnxwright.analysis.context import Context
from onnxwright.analysis.parameters import scalar
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Value
from onnxwright.ops.element_types import IEEE_FLOATS, float_limits


class Clamp(NamedTuple):
    x: Value
    low: float
    high: float


def read_clamp(context: Context, node: Node) -> Clamp:
    """Reads a `Relu`, `Clip`, `Min` or `Max`, and declines unless its bounds are constant scalars."""
    x, *bounds = sorted(node.operands, key=lambda value: value.const is not None)
    if node.op == "Relu":
        return Clamp(x, 0, inf)
    if node.op == "Clip":
        require(x is node.inputs[0], "a bound is not constant")
        # An omitted bound is the type's largest number, to which infinity is clipped.
        largest = float(float_limits(x.elem_type).max) if x.elem_type in IEEE_FLOATS else inf
        low, high = context.get(node, "min"), context.get(node, "max")
        low, high = -largest if low is None else low, largest if high is None else high
    else:
        bound = scalar(bounds[0], node) if len(bounds) == 1 else None
        if bound is None:
            raise Declined("a bound is not a constant scalar")
        low, high = (bound, inf) if node.op == "Max" else (-inf, bound)
    require(low <= high, "the bounds cross, or are NaN")
    return Clamp(x, low, high)
