"""The calls that tract gets wrong, beyond those in its table."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Node
from onnxwright.limits import Limit


def _compares_positions(node: Node, opset: int) -> str | None:
    """It follows such a mask symbolically, and mistakes its shape where it is joined with another."""
    is_open = sum(not isinstance(size, int) for size in node.output.type.shape or ()) > 1
    is_misread = is_open and all(x.type.elem_type == TensorProto.INT64 and not x.const for x in node.operands)
    return f"{node.op} of positions along open axes" if is_misread else None


def _steps_over_view(node: Node, opset: int) -> str | None:
    """It tries to take the steps before the `Reshape`, and fails where that splits the axis."""
    steps = parameter(node, "steps", opset)
    is_refused = isinstance(steps, tuple) and max(steps, default=1) > 1 and made_by(node.operand(), "Reshape")
    return "a Slice with steps after a Reshape" if is_refused else None


LOWERS = (
    Limit(frozenset({"GreaterOrEqual", "LessOrEqual"}), test=_compares_positions, is_silent=True),
    Limit(frozenset({"Slice"}), test=_steps_over_view),
)
