"""Whether a patch would bloat the file, found by playing its removals through."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnxwright.errors import Declined
from onnxwright.ir import NEW, SMALL_BYTES, Node, Value

BYTES_PER_NODE = 1024
"""How much the weights may grow for each node that goes."""


def check_growth(redirects: Mapping[Value, Value]) -> None:
    needed = _needed(redirects.values())
    growth = sum(value.const.nbytes for value in needed if value.id == NEW and value.const)
    gone: set[Node] = set()
    weights: dict[Value, bool] = {}

    def is_dead(value: Value) -> bool:
        return value in redirects or (value not in needed and all(reader in gone for reader in value.uses))

    loose = list(redirects)
    while loose:
        value = loose.pop()
        if value.const is not None:
            weights[value] = is_dead(value)
        elif (
            (node := value.producer) and node not in gone and all(is_dead(output) for output in node.outputs if output)
        ):
            gone.add(node)
            loose += filter(None, node.reads())
    growth -= sum(value.const.nbytes for value, dies in weights.items() if dies and value.const)
    if growth > SMALL_BYTES:
        if any(value.const and not value.const.is_small for value, dies in weights.items() if not dies):
            raise Declined("it would copy a shared weight")
        if growth > SMALL_BYTES + BYTES_PER_NODE * len(gone):
            raise Declined("it would bloat the file")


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
