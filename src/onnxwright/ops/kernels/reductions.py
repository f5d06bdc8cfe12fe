"""Reductions and running sums."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.elementwise import divide
from onnxwright.ops.kernels.registry import along, axis_of, ints, kernel

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Any:
    # NumPy sums pairwise only along the last axis; along the others the error of float32 grows with the length.
    long = x.dtype == np.float32 and any(x.shape[axis] > 4096 for axis in axes if axis != x.ndim - 1)
    return np.add.reduce(x, axes, np.float64 if long else x.dtype, keepdims=True).astype(x.dtype, copy=False)


def mean(x: Array, axes: Axes) -> Any:
    count = prod([x.shape[axis] for axis in axes]) or 1  # The mean of nothing is 0, as in onnxruntime.
    return divide(_sum(x, axes), np.asarray(count, x.dtype))


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _log_sum_exp(x: Array, axes: Axes) -> Any:
    peak = np.where(np.isfinite(x), x, -np.inf).max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Array, Axes], Any]] = {
    "ReduceSum": _sum,
    "ReduceMean": mean,
    "ReduceProd": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True, initial=extremes(x.dtype)[0]),
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=extremes(x.dtype)[1]),
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def reduced_axes(rank: int, axes: Any, noop_with_empty_axes: int | None) -> Axes:
    listed = () if axes is None else tuple([axis_of(axis, rank) for axis in ints(axes)])
    return listed if listed or noop_with_empty_axes else tuple(range(rank))


def _register(op: str, function: Callable[[Array, Axes], Any]) -> None:
    @kernel(op, wide=True)
    def reduction(x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Array:
        axes = reduced_axes(x.ndim, axes, noop_with_empty_axes)
        result = np.asarray(function(x, axes)).astype(x.dtype, copy=False)
        return result if keepdims else result.squeeze(axes)


for _op, _function in _REDUCTIONS.items():
    _register(_op, _function)


def _register_search(op: str, search: Callable[..., Any]) -> None:
    @kernel(op, wide=True)
    def position(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
        found = search(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


_register_search("ArgMax", np.argmax)
_register_search("ArgMin", np.argmin)


@kernel("CumSum", wide=True)
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    place = axis_of(axis.item(), x.ndim)
    x = np.flip(x, place) if reverse else x
    if exclusive:
        sums = np.zeros(x.shape, x.dtype)
        sums[along(place, slice(1, None))] = x[along(place, slice(-1))].cumsum(place, x.dtype)
    else:
        sums = x.cumsum(place, x.dtype)
    return np.flip(sums, place) if reverse else sums
