"""Where a rewrite that is right in algebra would still do harm."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from onnxwright.ir import Node, Value
from onnxwright.ir.graph import Position
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.operands import scalar
from onnxwright.rewrite.views import VIEWS

FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE})
NARROW_FLOATS = FLOATS - {TensorProto.DOUBLE}
"""onnxruntime has no kernel on doubles for most activations."""

_JUMPS = frozenset({
    "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "NonZero", "OneHot", "Range",
    "Round", "Shrink", "Sign", "ThresholdedRelu",
})  # fmt: skip
_QUANTIZERS = frozenset({
    "QuantizeLinear", "DynamicQuantizeLinear",
    *(f"com.microsoft::{name}" for name in ("QuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")),
})  # fmt: skip
_CARRIERS = VIEWS | {
    "Abs", "Add", "Cast", "Clip", "Concat", "Div", "Expand", "Gather", "Identity", "Max", "Min", "Mul", "Neg", "Relu",
    "Slice", "Split", "Sub", "Tile", "Transpose", "Where",
}  # fmt: skip


def _last_quantizer(op: Draft) -> Position:
    nodes = (node for graph in op.model.graph.walk() for node in graph.nodes if node.op in _QUANTIZERS)
    return max((node.order() for node in nodes if node.inputs[0] and not node.inputs[0].const), default=())


def _near_readers(value: Value) -> Iterator[tuple[Node, Value]]:
    """The nodes that get its elements within four simple steps, also out of a subgraph, each with what it reads."""
    values = [value]
    for _ in range(4):
        carried: list[Value | None] = []
        for read in values:
            for node in read.uses:
                yield node, read
                if node.op in _CARRIERS:
                    carried += node.outputs
                elif node is node.graph.exit and node.graph.owner:
                    carried += node.graph.owner.outputs
        values = [*filter(None, carried[:8])]


def feeds_jump(value: Value) -> bool:
    """Whether it is soon rounded, compared, or made a size."""
    for node, read in _near_readers(value):
        is_scale = node.op in ("Resize", "Upsample") and read is not node.inputs[0] and read.elem_type in FLOATS
        if is_scale or node.op in _JUMPS or (node.op == "Cast" and node.attrs["to"] not in FLOATS):
            return True
    return False


def require_smooth_readers(op: Draft, value: Value) -> None:
    """Decline if a change in the last bit could become a whole step, as it does in `Floor(x / 3 * 3)`.

    Among quantizers some element always does, and each later one spreads that further.
    """
    last = op.state(_last_quantizer)
    require(not last or (value.producer and value.producer.order() > last), "later activations are quantized")
    require(not feeds_jump(value), "the result is rounded or compared")


def require_no_pole(value: Value) -> None:
    """Decline if the sign of a zero in it could become the sign of an infinity, as it does in `1 / (x + 0)`."""
    for node, read in _near_readers(value) if value.elem_type in FLOATS else ():
        if node.op == "Pow":
            divides = read is node.inputs[0] and (node.inputs[1] is None or (scalar(node.inputs[1]) or -1) < 0)
        else:
            divides = node.op in ("Div", "Reciprocal") and read is node.inputs[-1]
        require(not divides, "the result is a divisor, so the sign of a zero counts")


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
