"""The user's inputs, checked and divided into those to calibrate on and those to measure on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from onnxwright.dim import symbol_name
from onnxwright.errors import UsageError
from onnxwright.ir import Graph
from onnxwright.plan.array_store import ArrayStore, Column
from onnxwright.plan.feeds import arguments
from onnxwright.plan.weights import Weights
from onnxwright.shapes.declared import input_types
from onnxwright.verify.given import Inputs, labelled_inputs
from onnxwright.verify.runtime import Feeds

_ONE_IN = 4
_MAX_HELD_OUT = 32


class Items:
    """Sets of inputs, as a column for each input."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row)) for row in zip(*self.columns.values()))

    def select(self, indices: Iterable[int]) -> Items:
        indices = list(indices)
        return Items({name: column.select(indices) for name, column in self.columns.items()})

    def split(self) -> tuple[Items, Items]:
        """The items to calibrate on, and those held out. The latter are spread evenly, as data is often sorted."""
        count = len(self)
        held = min(max(count // _ONE_IN, 1), _MAX_HELD_OUT, count - 1)
        held_out = [(2 * index + 1) * count // (2 * held) for index in range(held)]
        return self.select(sorted({*range(count)} - {*held_out})), self.select(held_out)


def read_items(given: Inputs, graph: Graph, store: ArrayStore) -> Items:
    sets = (_checked(label, feeds, graph) for label, feeds in labelled_inputs(given, graph, "calibration data"))
    first = list(islice(sets, _ONE_IN))
    if not first:
        raise UsageError("the calibration data is empty")
    if len(first) < _ONE_IN:
        first = [part for feeds in first for part in _unbatched(feeds, graph)]
    columns = {name: Column(store) for name in first[0]}
    for feeds in chain(first, sets):
        if names := feeds.keys() ^ columns.keys():
            raise UsageError(f"the calibration data gives the input {min(names)!r} in some items and not in others")
        for name, column in columns.items():
            column.append(feeds[name])
    return Items(columns)


def _checked(label: str, feeds: Feeds, graph: Graph) -> Feeds:
    try:
        found = dict(zip(graph.inputs, arguments(graph, feeds, Weights())))
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from None
    for name, array in feeds.items():
        if isinstance(array, np.ndarray) and array.dtype.kind in "fV" and not np.isfinite(array).all():
            raise UsageError(f"{label}: input {name!r} has numbers that are not finite")
    if not any(np.size(array) if isinstance(array, np.ndarray) else array for array in feeds.values()):
        raise UsageError(f"{label}: no input has any elements")
    return {value.name: array for value, array in found.items() if value.name in feeds or value not in graph.defaults}


def _unbatched(feeds: Feeds, graph: Graph) -> list[Feeds]:
    """A few large batches are cut into smaller ones, so that some can be held out."""
    shapes = [known.shape or (0,) for value, known in input_types(graph).items() if value.name in feeds]
    batch = shapes[0][0]
    if not symbol_name(batch) or any(shape[0] != batch or batch in shape[1:] for shape in shapes):
        return [feeds]
    count = min(len(next(iter(feeds.values()))), _ONE_IN * _MAX_HELD_OUT)
    return [dict(zip(feeds, parts)) for parts in zip(*[np.array_split(array, count) for array in feeds.values()])]
