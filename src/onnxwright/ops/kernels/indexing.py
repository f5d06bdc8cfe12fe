"""Operators that pick or place elements by index, or find indices."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.registry import along, axis_of, kernel

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    # Unlike `take`, indexing does not first copy a view whole.
    return x[(*along(axis_of(axis, x.ndim), indices), ...)]


def _element_index(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of rank {indices.ndim} do not fit data of rank {x.ndim}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@kernel("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_index(x, indices, axis)]


@kernel("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    index: Any = (*batches, *np.moveaxis(indices, -1, 0), ...)
    return x[index]  # type: ignore[no-any-return]


def _scatter(x: Array, index: Any, updates: Array, reduction: str) -> Array:
    if reduction == "mean":  # of the element and its updates; integers are summed without bound, and round down
        wide = object if x.dtype.kind in "iu" else np.float64
        total = _scatter(x.astype(wide), index, updates.astype(wide), "add")
        count = _scatter(np.ones(x.shape, wide), index, np.ones(updates.shape, wide), "add")
        return np.asarray(total // count if wide is object else total / count).astype(x.dtype)
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    else:
        _REDUCTIONS[reduction].at(result, index, updates)
    return result


@kernel("ScatterElements", "Scatter")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none") -> Array:
    return _scatter(x, _element_index(x, indices, axis), updates, reduction)


@kernel("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scatter(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@kernel("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)


@kernel("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    count, axis = int(depth.item()), axis_of(axis, indices.ndim + 1)
    places = np.expand_dims(indices.astype(np.int64), axis)
    classes = np.arange(count).reshape(count, *[1] * (indices.ndim - axis))
    return np.where(np.where(places < 0, places + count, places) == classes, values[1:], values[:1])


@kernel("TopK", wide=True)
def top_k(x: Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    """Among equals, the lower index comes first."""
    axis, count = axis_of(axis, x.ndim), np.asarray(k).item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis, kind="stable")[along(axis, slice(count))].astype(np.int64)
    return np.take_along_axis(x, order, axis), order


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    source = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    steps = np.arange(len(source))[:, None]
    result = source[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(prod(lengths.shape))]
    return np.moveaxis(result, (0, 1), (time_axis, batch_axis))
