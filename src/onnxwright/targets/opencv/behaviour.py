"""The calls that OpenCV gets wrong or refuses, beyond those in its table. "It" is version 4."""

from __future__ import annotations

from onnxwright.analysis.neighbours import comes_from, made_by
from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Node
from onnxwright.limits import Limit
from onnxwright.ops.element_types import FLOATS
from onnxwright.ops.traits import BROADCASTING
from onnxwright.targets.mnn.behaviour import SLOPES_OFF_CHANNELS


def _rank(node: Node) -> int:
    return len(node.output.type.shape or ())


def _adds_several_axes(node: Node, opset: int) -> str | None:
    shape = node.operand().type.shape
    return "an Unsqueeze of several axes" if shape is not None and _rank(node) > len(shape) + 1 else None


def _pads_one_axis_unevenly(node: Node, opset: int) -> str | None:
    """It pads both ends as it should the first."""
    pads = node.attrs.get("pads", ())
    return f"a 1-D {node.op} with uneven pads" if len(pads) == 2 and pads[0] != pads[1] else None


def _broadcasts_vector(node: Node, opset: int) -> str | None:
    """It holds a computed vector as a column, and broadcasts it as one."""
    shapes = [value.type.shape or () for value in node.operands if not value.const and value.type.elem_type in FLOATS]
    is_misread = _rank(node) > 1 and any(len(shape) == 1 and shape != (1,) for shape in shapes)
    return "the broadcasting of a computed vector" if is_misread else None


def _mirrors_no_image(node: Node, opset: int) -> str | None:
    is_refused = node.attrs.get("mode", "constant") != "constant" and _rank(node) != 4
    return "a Pad that mirrors or repeats outside rank 4" if is_refused else None


def _adds_bias_of_high_rank(node: Node, opset: int) -> str | None:
    """Version 5 merges the two into a `Gemm`, which then refuses the bias."""
    shapes = [value.const.shape for value in node.operands if value.const]
    is_refused = any(len(shape) > 2 and set(shape[:-1]) == {1} for shape in shapes) and comes_from(node, "MatMul")
    return "a MatMul whose bias has more than two axes" if is_refused else None


def _normalizes_signal(node: Node, opset: int) -> str | None:
    """Version 5 and ncnn refuse it. They do take the one between the views of a group normalization."""
    is_refused = _rank(node) == 3 and not made_by(node.operand(), "Reshape")
    return "an InstanceNormalization over one axis" if is_refused else None


def _resizes_channels(node: Node, opset: int) -> str | None:
    """Like version 5, it cannot resize the first two axes, as an image with its channels last would need."""
    before, after = (value.type.shape or () for value in (node.operand(), node.output))
    scales = parameter(node, "scales", opset) if "axes" not in node.attrs else None
    if isinstance(scales, tuple) and scales:
        is_refused = scales[:2] != (1, 1)
    else:
        is_refused = any(type(a) is type(b) is int and a != b for a, b in zip(before[:2], after[:2]))
        is_refused |= len(before) == 4 and before[1] != after[1] and before[3] == after[3]
    return "a Resize of the first two axes" if is_refused else None


def _has_no_initial_state(node: Node, opset: int) -> str | None:
    """With open sizes it refuses the node anyway."""
    is_fixed = all(isinstance(size, int) for size in node.operand().type.shape or (None,))
    return "a GRU without an initial state" if is_fixed and node.input(5) is None else None


AVOIDS = (Limit(frozenset({"GRU"}), test=_has_no_initial_state),)
NORMALIZED_SIGNALS = Limit(frozenset({"InstanceNormalization"}), test=_normalizes_signal)
LOWERS = (
    NORMALIZED_SIGNALS,
    Limit(frozenset({"Resize"}), test=_resizes_channels),
    Limit(frozenset({"Add"}), test=_adds_bias_of_high_rank),
    Limit(frozenset({"Pad"}), test=_mirrors_no_image),
    SLOPES_OFF_CHANNELS,
    Limit(frozenset({"Unsqueeze"}), test=_adds_several_axes),
    Limit(frozenset({"Conv"}), test=_pads_one_axis_unevenly, is_silent=True),
    Limit(frozenset(BROADCASTING), test=_broadcasts_vector, is_silent=True),
)
