"""Small questions about the nodes around a value."""

from __future__ import annotations

from onnxwright.analysis.parameters import scalar
from onnxwright.errors import require
from onnxwright.ir import Node, Value
from onnxwright.ops.element_types import INTEGERS
from onnxwright.ops.traits import PURE_ELEMENTWISE, VIEWS


def made_by(value: Value | None, *ops: str) -> Node | None:
    return value.producer if value is not None and value.producer and value.producer.op in ops else None


def only_reader(value: Value) -> Node | None:
    """The node that reads the value, if there is just one and it is in the same graph."""
    if len(value.uses) != 1:
        return None
    node = next(iter(value.uses))
    return node if node.graph is value.graph and node.outputs else None


def read_by(value: Value, *ops: str) -> Node | None:
    """The value's only reader, if that is such a node in the same graph."""
    node = only_reader(value)
    return node if node is not None and node.op in ops else None


def comes_from(node: Node, *path: str) -> bool:
    """Whether a chain of these operators, nearest first, feeds the node. Casts in between are skipped."""
    for value in node.inputs if path else ():
        if cast := made_by(value, "Cast"):
            value = cast.inputs[0]
        if (producer := made_by(value, path[0])) and comes_from(producer, *path[1:]):
            return True
    return not path


def other_operand(node: Node, value: Value) -> Value:
    """The operand of a binary node that is not this one."""
    first, second = node.operands
    return second if first is value else first


def unviewed(value: Value) -> Value:
    while (node := value.producer) is not None and node.op in VIEWS:
        value = node.operand()
    return value


def factor_of(node: Node) -> tuple[Value, float] | None:
    """Returns (x, c) if the node multiplies x by a constant scalar c, or divides it by 1 / c."""
    if node.op in ("Mul", "Div"):
        first, second = node.operands
        if number := scalar(second, node):
            return first, number if node.op == "Mul" else 1 / number
        if node.op == "Mul" and (number := scalar(first, node)):
            return second, number
    return None


def unscaled(value: Value) -> tuple[Value, float]:
    """Returns (x, c) such that the value is `x * c`, looking through all constant scalar factors."""
    scale = 1.0
    while value.producer is not None and (found := factor_of(value.producer)):
        value, scale = found[0], scale * found[1]
    return value, scale


def squared(node: Node | None) -> Value | None:
    """Returns x if the node is `x * x` or `Pow(x, 2)`."""
    if node is None or node.op not in ("Mul", "Pow"):
        return None
    x, second = node.operands
    return x if (x is second if node.op == "Mul" else scalar(second, node) == 2) else None


def is_dequantized(value: Value | None) -> bool:
    return made_by(value, "DequantizeLinear") is not None


def require_not_dequantized(x: Value) -> None:
    """Declines a rewrite that would change the readers of a dequantized value."""
    require(not is_dequantized(x), "runtimes fuse a reader with its quantization")


def data_inputs(node: Node) -> list[Value]:
    """The inputs of an element-wise or a data-moving operator, without sizes, axes and indices."""
    return node.operands if node.op in PURE_ELEMENTWISE or node.op == "Concat" else node.operands[:1]


def serves_only(node: Node, root: Node) -> bool:
    """Whether a node on the way to `root` is `root` itself, or has a single reader and lies in the same graph."""
    return node is root or (node.graph is root.graph and len(node.output.uses) == 1)


def is_integer_division(node: Node) -> bool:
    """Such a node fails in runtimes on any divisor of 0, even where the dividend is empty."""
    return node.op in ("Div", "Mod") and node.output.type.elem_type in INTEGERS
