"""Names that any tool can take: identifiers of C, of a length that any compiler tells apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from onnxwright.ir.graph import Node, Value
from onnxwright.ir.model import Model

_LONGEST = 63
_Named = TypeVar("_Named", Node, Value)


def plain_name(name: str) -> str:
    """A long name keeps its end, which tells the most."""
    if len(name) <= _LONGEST and name.isascii() and name.isidentifier():
        return name
    text = re.sub("[^A-Za-z0-9]+", "_", name)[9 - _LONGEST :].strip("_")
    return text if text.isidentifier() else f"_{text}"


def plain_names(model: Model) -> tuple[dict[Value, str], dict[Node, str]]:
    """New names for the inner tensors and the nodes that have no plain one of their own."""
    fixed = {value for graph in model.graph.walk() for value in (*graph.inputs, *graph.outputs)}
    inner = [value for value in model.values.values() if value not in fixed and not model.is_kept(value)]
    nodes = model.graph.all_nodes()
    return _renamed(inner, list(model.values)), _renamed(nodes, [node.name for node in nodes])


def _renamed(items: Iterable[_Named], names: Iterable[str]) -> dict[_Named, str]:
    holders, renamed = Counter(names), {}
    for item in items:
        name = plain_name(item.name or getattr(item, "op_type", ""))
        if name != item.name or holders[name] > 1:
            holders[item.name] -= 1
            while holders[name]:
                name = plain_name(f"{name}_{item.id}")
            holders[name] += 1
            renamed[item] = name
    return renamed
