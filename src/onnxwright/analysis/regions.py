"""Grows a connected set of nodes from one place, upstream or downstream."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from heapq import heappop, heappush

from onnxwright.analysis.neighbours import data_inputs
from onnxwright.ir import Node, Value
from onnxwright.ir.graph import Position


def private_ancestors(reader: Node, ops: Container[str], limit: int) -> Iterator[Node]:
    """Yields the nodes of these operators whose data flows only into `reader`, the latest first."""
    inside, waiting = {reader}, {value.producer for value in data_inputs(reader)}
    while max(len(inside), len(waiting)) <= limit:
        nodes = [node for node in waiting if node and node.op in ops and node.graph is reader.graph]
        if not nodes:
            return
        node = max(nodes, key=lambda node: node.position)
        waiting = {other for other in nodes if other is not node}
        if all(inside.issuperset(output.uses) for output in node.outputs if output):
            inside.add(node)
            waiting.update(operand.producer for operand in data_inputs(node))
            yield node


def descendants(values: Iterable[Value], joins: Callable[[Node, Container[Value]], bool]) -> Iterator[Node]:
    """Yields in order the nodes downstream of the values that `joins` accepts, given all values reached so far.

    A node is offered only after all of its ancestors. The caller may stop early.
    """
    reached: set[Value] = set()
    seen: set[Node] = set()
    waiting: list[tuple[Position, int, Node]] = []
    while True:
        for value in values:
            reached.add(value)
            for reader in value.uses:
                if reader.graph is value.graph and reader.outputs and reader not in seen:
                    seen.add(reader)
                    heappush(waiting, (reader.position, len(seen), reader))
        if not waiting:
            return
        node, values = heappop(waiting)[2], ()
        if joins(node, reached):
            yield node
            values = filter(None, node.outputs)


def needed_nodes(nodes: Sequence[Node], wanted: Iterable[Value | None]) -> list[Node]:
    """Of nodes that are in order, those that the wanted values depend on."""
    live, needed = set(wanted), []
    for node in reversed(nodes):
        if not live.isdisjoint(filter(None, node.outputs)):
            needed.append(node)
            live.update(node.reads())
    return needed[::-1]
