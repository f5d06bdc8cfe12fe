"""Reads any part of a large tensor in bounded memory.

A part is a *box*, which is a range of each axis. A computed tensor turns a box of its own into boxes of its inputs,
down to the stored tensors, which can only be read by rows. A tensor's *grain* is the axis that counts those stored
rows. A box is filled in thin pieces along the grain, so that each stored row is read once.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from onnxwright.ir import Array, Tensor, dtype_of

Box: TypeAlias = tuple[range, ...]

PIECE_BYTES = 1 << 20
"""The size that is computed at once. It stays in the processor's cache from one operator to the next."""

BLOCK_BYTES = 4 << 20
"""The size that is returned to a caller at once."""

PASS_BYTES = 80 << 20
"""The size that is gathered in one pass over the stored rows, when each row of the result needs all of them."""


class Computed(Tensor):
    """A tensor that can compute any box of itself."""

    __slots__ = ("grain",)
    grain: int

    def compute(self, box: Box, reader: BoxReader) -> Array:
        raise NotImplementedError


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(map(range, shape))


def extents(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def replaced(box: Box, axis: int, part: range) -> Box:
    return (*box[:axis], part, *box[axis + 1 :])


def within(array: Array, outer: Box, inner: Box) -> Array:
    """The view of `inner`, in an array that holds `outer`."""
    index = [slice(part.start - held.start, part.stop - held.start) for held, part in zip(outer, inner)]
    return array[(*index, ...)]  # type: ignore[arg-type,no-any-return,unused-ignore]


def leading_axis(shape: tuple[int, ...]) -> int:
    return next((axis for axis, size in enumerate(shape) if size > 1), 0)


def grain(tensor: Tensor) -> int:
    return tensor.grain if isinstance(tensor, Computed) else leading_axis(tensor.shape)


def item_size(tensor: Tensor) -> int:
    return dtype_of(tensor.elem_type).itemsize


def runs(part: range, length: int) -> Iterator[range]:
    length = max(length, 1)
    return (part[start : start + length] for start in range(0, len(part), length))


def cut(box: Box, limit: int, first: int = 0) -> Iterator[Box]:
    """Boxes of at most `limit` elements that fill `box`. Axis `first` is cut first, and then the others in order."""
    order = sorted(range(len(box)), key=lambda axis: axis != first)
    lengths, room = [1] * len(box), limit
    for axis in reversed(order):
        lengths[axis] = max(min(len(box[axis]), room), 1)
        room //= max(len(box[axis]), 1)
    for parts in product(*[runs(box[axis], lengths[axis]) for axis in order]):
        yield tuple([parts[order.index(axis)] for axis in range(len(box))])


class BoxReader:
    """Reads boxes, and keeps the last box of each tensor for as long as each new piece uses it.

    So an input that several operators share is computed once for a piece, and one that all pieces share only once.
    A stored tensor of up to `whole_up_to` bytes is read whole, for the boxes that are to follow.
    """

    def __init__(self, whole_up_to: int | None = None) -> None:
        self._whole_up_to = PIECE_BYTES if whole_up_to is None else whole_up_to
        self._current: dict[Tensor, tuple[Box, Array]] = {}
        self._previous: dict[Tensor, tuple[Box, Array]] = {}

    def fill(self, tensor: Tensor, box: Box) -> Array:
        """A box of any size, as a new contiguous array."""
        result = np.empty(extents(box), dtype_of(tensor.elem_type))
        for piece in cut(box, PIECE_BYTES // max(result.itemsize, 4), grain(tensor)):
            self._previous, self._current = self._current, {}
            _copy(self.read(tensor, piece), within(result, box, piece))
        return result

    def read(self, tensor: Tensor, box: Box, ahead: bool = False) -> Array:
        """With `ahead`, the following boxes are loaded too, for a caller whose boxes each need all stored rows."""
        if not all(box):
            return np.empty(extents(box), dtype_of(tensor.elem_type))
        held = self._current.pop(tensor, None) or self._previous.pop(tensor, None)
        if held is None or any(part.start < has.start or part.stop > has.stop for has, part in zip(held[0], box)):
            held = None  # released before its successor is made
            held = _load_ahead(tensor, box) if ahead else self._load(tensor, box)
        self._current[tensor] = held
        return within(held[1], held[0], box)

    def _load(self, tensor: Tensor, box: Box) -> tuple[Box, Array]:
        if isinstance(tensor, Computed):
            return box, tensor.compute(box, self)
        everything = whole(tensor.shape)
        if box == everything or tensor.nbytes <= self._whole_up_to:
            return everything, tensor.array()
        return _load_rows(tensor, box)


def _load_rows(tensor: Tensor, box: Box) -> tuple[Box, Array]:
    """Reads whole rows of the outermost axis that the box spans, or whose rows are short."""
    sizes = [prod(tensor.shape[axis + 1 :]) * item_size(tensor) for axis in range(len(box))]
    axis = next(axis for axis, size in enumerate(sizes) if len(box[axis]) > 1 or size <= PIECE_BYTES)
    rows, held = box[axis], (*box[: axis + 1], *whole(tensor.shape[axis + 1 :]))
    if held == box or len(rows) * sizes[axis] <= BLOCK_BYTES:
        under = tuple([part.start for part in box[:axis]])
        return held, tensor.rows(rows.start, rows.stop, under)[(*[None] * axis, ...)]
    result = np.empty(extents(box), dtype_of(tensor.elem_type))
    for run in runs(rows, PIECE_BYTES // sizes[axis]):
        part = replaced(box, axis, run)
        outer, array = _load_rows(tensor, part)
        within(result, box, part)[...] = within(array, outer, part)
    return box, result


def _load_ahead(tensor: Tensor, box: Box) -> tuple[Box, Array]:
    limit = PASS_BYTES // 2 // item_size(tensor)
    for axis, size in reversed(list(enumerate(tensor.shape))):
        part = box[axis]
        room = max(limit * len(part) // prod(extents(box)), len(part))
        box = replaced(box, axis, range(size) if room >= size else range(size)[part.start :][:room])
        if room < size:
            break
    return box, BoxReader().fill(tensor, box)


def _copy(source: Array, target: Array) -> None:
    """A transposing copy is several times quicker in strips, whose cache lines are all used before they are evicted."""
    if source.ndim < 2 or abs(source.strides[-1]) <= 64 or source.shape[-1] <= 64:
        target[...] = source
        return
    strip = max(32, (1 << 13) * source.shape[-1] // source.size)
    for start in range(0, source.shape[-1], strip):
        target[..., start : start + strip] = source[..., start : start + strip]
