"""The calls that pnnx or ncnn gets wrong or refuses, beyond those in its table."""

from __future__ import annotations

from math import isinf

from onnxwright.analysis.neighbours import comes_from, made_by
from onnxwright.analysis.parameters import parameter
from onnxwright.ir import Node
from onnxwright.limits import Limit
from onnxwright.targets.mnn.behaviour import SLOPES_OFF_CHANNELS
from onnxwright.targets.opencv.behaviour import NORMALIZED_SIGNALS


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


def _skips_entries(node: Node, opset: int) -> str | None:
    steps = parameter(node, "steps", opset)
    return "a Slice with steps" if isinstance(steps, tuple) and set(steps) != {1} else None


def _has_constant_batch(node: Node, opset: int) -> str | None:
    """It does not know that the first axis of a constant is the batch."""
    rank, shapes = len(node.output.type.shape or ()), [value.const.shape for value in node.operands if value.const]
    is_misread = rank > 2 and any(len(shape) == rank and shape[0] > 1 for shape in shapes)
    return f"{node.op} with a batch of constants" if is_misread else None


def _has_third_operand(node: Node, opset: int) -> str | None:
    return f"{node.op} of more than two tensors" if len(node.inputs) > 2 else None


def _has_five_axes_and_no_batch(node: Node, opset: int) -> str | None:
    shape = node.operand().type.shape or ()
    if len(shape) != 5:
        return None
    batches = [(value.type.shape or ())[:1] for scope in node.graph.scopes() for value in scope.inputs]
    return None if shape[:1] in batches else "a Transpose of five axes without a batch"


def _reshapes_recurrence(node: Node, opset: int) -> str | None:
    """It knows a recurrent layer by the `Squeeze` or the `Transpose` that follows it."""
    source = made_by(node.operand(), "GRU", "LSTM", "RNN")
    return f"a Reshape right after {source.op}" if source and source.outputs[0] is node.operand() else None


def _ends_hard_swish(node: Node) -> bool:
    """The division in `x * Clip(x + 3, 0, 6) / 6`, without which the other three nodes stay apart."""
    is_step = node.op in ("Div", "Mul") and any(value.const for value in node.operands)
    return is_step and comes_from(node, "Mul", "Clip", "Add")


FUSIONS = (_ends_hard_swish,)
AVOIDS = (Limit(frozenset({"Reshape"}), test=_reshapes_recurrence),)
LACKS = (
    SLOPES_OFF_CHANNELS,
    Limit(frozenset({"LayerNormalization"}), test=_normalizes_several_axes, is_silent=True),
    Limit(frozenset({"Max", "Min"}), test=_has_third_operand, is_silent=True),
)
LOWERS = (
    NORMALIZED_SIGNALS,
    Limit(frozenset({"Transpose"}), max_rank=4, test=_has_five_axes_and_no_batch),
    Limit(frozenset({"Slice"}), test=_skips_entries),
    Limit(frozenset({"Gemm"}), test=_adds_no_plain_bias),
    Limit(frozenset({"Clip"}), test=_clips_at_infinity),
    Limit(frozenset({"Add", "Concat", "Div", "Mul", "Sub"}), test=_has_constant_batch, is_silent=True),
)
