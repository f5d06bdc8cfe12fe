"""Where a rewrite that is right in algebra would still do harm."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.ir import Node, Value
from onnxwright.ir.graph import Position
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.views import VIEWS

FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
NARROW_FLOATS = FLOATS - {TensorProto.DOUBLE}
"""onnxruntime has no kernel on doubles for most activations."""

_JUMPS = frozenset({
    "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Range", "Round", "Sign",
})  # fmt: skip
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_CARRIERS = VIEWS | {"Abs", "Add", "Cast", "Clip", "Concat", "Div", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Where"}


def _last_quantizer(op: Draft) -> Position:
    nodes = (node for graph in op.model.graph.walk() for node in graph.nodes if node.op in _QUANTIZERS)
    return max((node.order() for node in nodes if node.inputs[0] and not node.inputs[0].const), default=())


def require_smooth_readers(op: Draft, value: Value) -> None:
    """Decline if a change in the last bit could become a whole step, as it does in `Floor(x / 3 * 3)`.

    Among quantizers some element always does, and each later one spreads that further.
    """
    last = op.state(_last_quantizer)
    require(not last or (value.producer and value.producer.order() > last), "later activations are quantized")
    values = [value]
    for _ in range(4):
        carriers = []
        for node in [node for value in values for node in value.uses]:
            jumps = node.op in _JUMPS or (node.op == "Cast" and node.attrs["to"] not in FLOATS)
            require(not jumps, "the result is rounded or compared")
            if node.op in _CARRIERS:
                carriers.append(node.output)
        values = carriers[:8]


def made_by(value: Value | None, *ops: str) -> Node | None:
    return value.producer if value is not None and value.producer and value.producer.op in ops else None


def only_reader(value: Value) -> Node | None:
    """The one node that reads it, if that is in the same graph."""
    if len(value.uses) != 1:
        return None
    node = next(iter(value.uses))
    return node if node.graph is value.graph and node.outputs else None


def comes_from(node: Node, *path: str) -> bool:
    """Whether these operators lead to the node, nearest first. Casts in between do not count."""
    for value in node.inputs if path else ():
        if cast := made_by(value, "Cast"):
            value = cast.inputs[0]
        if (producer := made_by(value, path[0])) and comes_from(producer, *path[1:]):
            return True
    return not path


def ends_fused_form(node: Node) -> bool:
    """Whether it is the gain or bias of a written-out normalization, or the last factor of Gelu.

    Without that node onnxruntime no longer runs the formula as one kernel, which costs more than the node does.
    """
    if node.op == "Add":
        return comes_from(node, "Mul", "Div", "Sqrt")
    return node.op == "Mul" and (comes_from(node, "Div", "Sqrt") or comes_from(node, "Mul", "Add", "Erf"))
