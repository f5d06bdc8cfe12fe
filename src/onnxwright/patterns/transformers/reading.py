"""Small questions about the nodes around a value."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from onnx import TensorProto

from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import Shape
from onnxwright.patterns.algebra.guards import only_reader
from onnxwright.rewrite import Draft, Node, Value
from onnxwright.rewrite.operands import scalar
from onnxwright.rewrite.views import VIEWS

FUSED_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
"""Those for which onnxruntime has the fused operators, and in which a float attribute loses nothing."""


def read_by(value: Value, *ops: str) -> Node | None:
    """The value's only reader, if that is such a node in the same graph."""
    node = only_reader(value)
    return node if node is not None and node.op in ops else None


def counted(size: Dim | None, what: str) -> int:
    """Decline unless the size is a number above 0."""
    if not isinstance(size, int) or size < 1:
        raise Declined(f"{what} cannot be counted")
    return size


def operands(node: Node) -> list[Value]:
    return [value for value in node.inputs if value is not None]


def other(node: Node, value: Value) -> Value:
    """The operand of a binary node beside this one."""
    first, second = operands(node)
    return second if first is value else first


def unviewed(value: Value) -> Value:
    while (node := value.producer) is not None and node.op in VIEWS:
        value = operands(node)[0]
    return value


def factor_of(node: Node) -> tuple[Value, float] | None:
    """(x, c) if the node is `x * c` or `x / (1 / c)`, for a constant number."""
    if node.op in ("Mul", "Div"):
        first, second = operands(node)
        if number := scalar(second, node):
            return first, number if node.op == "Mul" else 1 / number
        if node.op == "Mul" and (number := scalar(first, node)):
            return second, number
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """(x, c) such that the value is `x * c`."""
    scale = 1.0
    while value.producer is not None and (found := factor_of(value.producer)):
        value, scale = found[0], scale * found[1]
    return value, scale


def padded(shape: Shape, rank: int) -> Shape:
    """As broadcasting sees it."""
    return (1,) * (rank - len(shape)) + shape


def made_once(op: Draft, key: Hashable, make: Callable[[], Value]) -> Value:
    """What `make` gave for this key in an earlier layer, if that is still in the graph."""
    made = op.state(_made)
    value = made.get((op.graph, key))
    if value is None or not value.alive:
        value = made[op.graph, key] = make()
    return value


def _made(op: Draft) -> dict[Hashable, Value]:
    return {}
