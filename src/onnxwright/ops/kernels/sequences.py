"""Sequences, which are lists of arrays, and optionals, which are their value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.movement import split_ranges
from onnxwright.ops.kernels.registry import along, axis_of, kernel


@kernel("SequenceEmpty")
def empty(*, dtype: int = 0) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def construct(*items: Array) -> list[Array]:
    return list(items)


@kernel("SequenceLength")
def length(items: list[Array]) -> Array:
    return np.array(len(items), np.int64)


@kernel("SequenceAt")
def at(items: list[Array], position: Array) -> Array:
    return items[int(position.item())]


@kernel("SequenceInsert")
def insert(items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    index = len(items) if position is None else position.item()
    if abs(index) > len(items):
        raise IndexError(f"position {index} is out of range for a sequence of {len(items)}")
    return [*items[:index], item, *items[index:]]


@kernel("SequenceErase")
def erase(items: list[Array], position: Array | None = None) -> list[Array]:
    result = list(items)
    del result[-1 if position is None else position.item()]
    return result


@kernel("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if split is not None and split.ndim:
        parts = split_ranges(size, split, len(split))
    else:
        step = 1 if split is None else split.item()
        parts = [range(start, start + step) for start in range(0, size, step)]
    items = [x[along(axis, slice(part.start, part.stop))] for part in parts]
    return items if keepdims or split is not None else [item.squeeze(axis) for item in items]


@kernel("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@kernel("Optional")
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
