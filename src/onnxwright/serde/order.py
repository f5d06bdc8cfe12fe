"""Puts the nodes of a detached graph in topological order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnxwright.errors import CyclicGraphError
from onnxwright.ir import Node, Value
from onnxwright.serde.strings import printable

_SHOWN = 6


def sort_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Keep the order, except that a node which stands too late moves to just before its first reader."""
    unplaced = dict.fromkeys(nodes)
    placed = []
    for root in list(unplaced):
        if root not in unplaced:
            continue
        path: dict[Node, Iterator[Value | None]] = {root: iter(root.reads())}
        stack = [root]
        while stack:
            for value in path[stack[-1]]:
                producer = value.producer if value else None
                if producer is None or producer not in unplaced:
                    continue
                if producer in path:
                    raise _cycle(stack[stack.index(producer) :])
                path[producer] = iter(producer.reads())
                stack.append(producer)
                break
            else:
                node = stack.pop()
                del path[node], unplaced[node]
                placed.append(node)
    return placed


def _cycle(nodes: list[Node]) -> CyclicGraphError:
    steps = [printable(str(node)) for node in nodes[:_SHOWN]]
    if len(nodes) > _SHOWN:
        steps.append(f"{len(nodes) - _SHOWN} more")
    return CyclicGraphError(f"the graph has a cycle: {', which reads '.join([*steps, steps[0]])}")
