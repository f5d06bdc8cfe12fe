"""Predicts which nodes and constants a patch would add and remove, without changing the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from onnxwright.ir import NEW, Node, Value


class Forecast:
    def __init__(self, redirects: Mapping[Value, Value]) -> None:
        needed = _needed(redirects.values())
        new = [value for value in needed if value.id == NEW]
        self.added = {value.producer for value in new if value.producer}
        self.added_constants = [value for value in new if value.const]
        self.removed: set[Node] = set()
        self.released: dict[Value, bool] = {}
        """Each constant that loses a reader, and whether it goes."""

        lost: Counter[Value] = Counter()

        def is_dead(value: Value) -> bool:
            return value in redirects or (value not in needed and lost[value] == len(value.uses))

        loose = list(redirects)
        while loose:
            value = loose.pop()
            node = value.producer
            if value.const is not None:
                self.released[value] = False
            elif node and node not in self.removed and all(is_dead(output) for output in node.outputs if output):
                self.removed.add(node)
                inner = [reader for body in node.bodies for g in body.walk() for reader in (*g.nodes, g.exit)]
                read = [value for reader in (node, *inner) for value in set(reader.inputs) if value]
                lost.update(read)
                loose += read
        self.released = {value: is_dead(value) for value in self.released}

    @property
    def saved_nodes(self) -> int:
        return len(self.removed) - len(self.added)


def _needed(replacements: Iterable[Value]) -> set[Value]:
    """The replacements, and all that the new nodes among their ancestors read."""
    needed: set[Value] = set()
    pending = list(replacements)
    while pending:
        value = pending.pop()
        if value not in needed:
            needed.add(value)
            if value.id == NEW and value.producer:
                pending += filter(None, value.producer.reads())
    return needed
