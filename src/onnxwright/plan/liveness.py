"""Which nodes must run, and when each value can be let go. The executor and the prediction of memory share this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onnxwright.ir import Node, Value


class ScheduledNode(NamedTuple):
    node: Node
    reads: list[Value | None]
    """Its inputs, and then the values other than constants that its bodies capture."""
    released: list[Value]
    """Those of its reads and outputs that no later node needs."""


def schedule(nodes: Sequence[Node], wanted: Iterable[Value]) -> list[ScheduledNode]:
    """The nodes that the wanted values depend on, in order. `Constant` nodes are left out."""
    live, order = set(wanted), []
    for node in reversed(nodes):
        if any(value in live and value.const is None for value in node.outputs):
            captured = [value for body in node.bodies for value in body.captures() if value.const is None]
            reads = [*node.inputs, *captured]
            released = [value for value in dict.fromkeys([*reads, *node.outputs]) if value and value not in live]
            live.update(released)
            order.append(ScheduledNode(node, reads, released))
    return order[::-1]
