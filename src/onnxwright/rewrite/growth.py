"""What a patch would add and remove, found by playing it through without changing anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from onnxwright.errors import Declined
from onnxwright.ir import NEW, SMALL_BYTES, Node, Value

BYTES_PER_NODE = 1024
"""How much the weights may grow for each node that goes."""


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


def check_growth(redirects: Mapping[Value, Value]) -> None:
    """Decline what would bloat the file."""
    forecast = Forecast(redirects)
    growth = _bytes(forecast.added_constants) - _bytes(value for value, goes in forecast.released.items() if goes)
    if growth > SMALL_BYTES:
        if any(_bytes([value]) > SMALL_BYTES for value, goes in forecast.released.items() if not goes):
            raise Declined("it would copy a shared weight")
        if growth > SMALL_BYTES + BYTES_PER_NODE * len(forecast.removed):
            raise Declined("it would bloat the file")


def _bytes(constants: Iterable[Value]) -> int:
    return sum(value.const.nbytes for value in constants if value.const)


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
