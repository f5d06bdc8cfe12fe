"""Plausible contents for inputs, from their names and from what the graph does with them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxwright.dim import evaluate
from onnxwright.errors import CheckError
from onnxwright.ir import Array, Graph, Node, Type, Value, dtype_of
from onnxwright.ops.lattice import VARIES
from onnxwright.ops.traits import MOVES_DATA
from onnxwright.verify.runtime import Feeds
from onnxwright.verify.sizes import Sizes

_INDEXERS = frozenset(("Gather", "GatherElements", "ScatterElements"))
_WORDS = np.array(["a", "the", "cat", "Graph", "42", ""], object)
_FEW = 4
"""A float input with no more elements may be a setting, such as a temperature, and so stays away from 0."""
_OUTLIER = 8.5
"""Past the limits of the usual activations, which normal values never reach."""


class Contents:
    """`turn` varies the choices. `cautious` numbers, which more models take, are positive, or 0 and 1."""

    def __init__(self, graph: Graph, sizes: Sizes, turn: int, cautious: bool) -> None:
        self._graph, self._sizes, self._turn, self._cautious = graph, sizes, turn, cautious
        self._random = np.random.default_rng(turn)

    def feeds(self) -> Feeds:
        feeds = {}
        for value in self._graph.inputs:
            default = self._graph.defaults.get(value)
            if default is None:
                feeds[value.name] = self._make(value, value.type)
            elif self._turn % 2 and not self._cautious and dtype_of(default.elem_type).kind == "f":
                # A model that took the default for a constant must not pass.
                array = default.array()
                feeds[value.name] = np.asarray(array * self._random.uniform(0.5, 1, array.shape), array.dtype)
        return feeds

    def _make(self, value: Value, known: Type) -> Any:
        if known.element is not None:
            items = [self._make(value, known.element) for _ in range(2)]
            return items if known.kind == "sequence" else items[0]
        if not known.elem_type:
            raise CheckError(f"cannot make values for the input {value.name!r}, which is no tensor; give inputs")
        dtype, shape, name = dtype_of(known.elem_type), self._shape(known), value.name.lower()
        if dtype.kind == "O":
            return np.asarray(self._random.choice(_WORDS, shape), object)
        if "mask" in name and shape and (dtype.kind in "biu" or len(shape) == 2):
            return self._mask(shape).astype(dtype)
        if dtype.kind == "b":
            return np.asarray(
                self._random.random(shape) < 0.5 if np.prod(shape) > 1 else np.full(shape, self._turn % 2), dtype
            )
        if dtype.kind in "iu":
            return np.asarray(self._integers(value, shape, dtype)).astype(dtype)
        return np.asarray(self._floats(shape), dtype)

    def _floats(self, shape: tuple[int, ...]) -> Any:
        if self._cautious or np.prod(shape) <= _FEW:
            return self._random.uniform(0.25, 1, shape) * self._signs(shape)
        numbers = self._random.standard_normal(shape)
        if self._turn == 2:
            numbers.flat[[0, -1]] = _OUTLIER, -_OUTLIER
        return numbers

    def _signs(self, shape: tuple[int, ...]) -> Any:
        """All positive at first, and then mixed, so that each element has both signs in turn."""
        places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return 1 if self._cautious or not self._turn else (-1) ** (places + self._turn)

    def _shape(self, known: Type) -> tuple[int, ...]:
        if known.shape is None:
            return (2, 3, 4, 5)[: 1 + self._turn % 4]
        return tuple([3 if size is VARIES else evaluate(size, self._sizes) for size in known.shape])

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """The first row is whole, and each later one ends in more padding."""
        rows = np.arange(shape[0] if len(shape) > 1 else 1).reshape(-1, *[1] * (len(shape) - 1))
        return np.broadcast_to(np.arange(shape[-1]) < np.maximum(shape[-1] - 2 * rows, 1), shape)

    def _integers(self, value: Value, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        readers = list(_readers(value))
        limits = [limit for node, operand in readers if (limit := self._index_limit(node, operand))]
        compared = [array for node, _ in readers if (array := _compared_with(node)) is not None]
        if compared and np.prod(shape) == 1:
            # A switch, such as a sample rate: each value that the model tests for, and one that it does not.
            tested = np.unique(np.concatenate(compared))
            options = [*tested[:_FEW], tested[-1] // 2 if tested[-1] > 1 else 1 - tested[-1]]
            return np.full(shape, options[(self._turn + self._cautious) % len(options)])
        if "len" in value.name.lower() and len(shape) <= 1 and not limits:
            return self._lengths(shape)
        if self._cautious:
            return self._random.integers(0, min([2, *limits]), shape) if np.prod(shape) > 1 else np.ones(shape)
        if limits:
            return self._random.integers(0, min([*limits, np.iinfo(dtype).max + 1]), shape)
        if classes := [array for array in compared if array.size > _FEW]:
            return self._random.choice(classes[0], shape)
        if dtype.itemsize == 1:
            return self._random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        return self._random.integers(1, 10, shape) * (self._signs(shape) if dtype.kind == "i" else 1)

    def _index_limit(self, node: Node, operand: Value) -> int | None:
        data = node.input(0)
        if node.op in _INDEXERS and node.input(1) is operand and data is not None and data.type.shape:
            size = data.type.shape[node.attrs.get("axis", 0)]
            return size if isinstance(size, int) else self._sizes.get(size)
        if node.op == "OneHot" and (depth := node.input(1)) and depth.const is not None:
            return int(depth.const.array().item())
        return None

    def _lengths(self, shape: tuple[int, ...]) -> Any:
        """Those of the rows of another input, whose last open axis is taken to be the one that is padded."""
        others = [value.type.shape or () for value in self._graph.inputs]
        padded = [size for other in others for size in other[1:][::-1] if not isinstance(size, int)]
        padded += [other[1] for other in others if len(other) > 1]  # type: ignore[misc]
        longest = evaluate(padded[0], self._sizes) if padded else 1
        return np.maximum(longest - 2 * np.arange(np.prod(shape, dtype=int)), 1).reshape(shape)


def _readers(value: Value) -> Iterator[tuple[Node, Value]]:
    """The nodes that get this value's elements, each with the operand that holds them."""
    holders, seen = [value], {value}
    for holder in holders:
        for node in holder.uses:
            yield node, holder
            if (node.op in MOVES_DATA or node.op == "Cast") and (node.input(0) is holder or node.op == "Concat"):
                fresh = [output for output in node.outputs if output and output not in seen]
                seen.update(fresh)
                holders += fresh


def _compared_with(node: Node) -> Array | None:
    """The whole numbers that an `Equal` tests for."""
    constants = [value.const for value in node.inputs if value and value.const] if node.op == "Equal" else []
    if not constants or not constants[0].is_small or dtype_of(constants[0].elem_type).kind not in "iuf":
        return None
    numbers = constants[0].array().ravel().astype(np.float64)
    whole = numbers[np.abs(numbers) < 2**31].astype(np.int64)
    return whole if whole.size else None
