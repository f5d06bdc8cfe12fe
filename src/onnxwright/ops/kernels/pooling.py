"""Pooling. Sums and maxima are separable, so a window is reduced one axis at a time."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.movement import padded
from onnxwright.ops.kernels.reductions import extremes
from onnxwright.ops.kernels.registry import Ints, along, kernel
from onnxwright.ops.kernels.windows import Window, windows


def _covered(x: Array, axes: list[Window], fill: Any) -> Array:
    widths = [(axis.before, max(axis.reach - axis.before - length, 0)) for axis, length in zip(axes, x.shape[2:])]
    return padded(x, [(0, 0), (0, 0), *widths], fill)


def _pool(x: Array, axes: list[Window], combine: np.ufunc, fill: Any) -> Array:
    x = _covered(x, axes, fill)
    for index, axis in enumerate(axes, 2):
        result = x[along(index, axis.tap(0))].copy()
        for tap in range(1, axis.size):
            combine(result, x[along(index, axis.tap(tap))], out=result)
        x = result
    return x


@kernel("MaxPool", wide=True)
def max_pool(
    x: Array,
    *,
    auto_pad: str,
    kernel_shape: tuple[int, ...],
    output_count: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Any:
    axes = windows(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    lowest = extremes(x.dtype)[0]
    result = _pool(x, axes, np.maximum, lowest)
    if output_count == 1:
        return result
    area = prod(x.shape[2:])
    planes = np.arange(prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(axes)) * area
    positions = _covered(planes + np.arange(area).reshape(x.shape[2:], order="F" if storage_order else "C"), axes, -1)
    values, indices = _covered(x, axes, lowest), np.full(result.shape, -1, np.int64)
    for taps in np.ndindex(*kernel_shape):
        place: Any = (..., *map(Window.tap, axes, taps))
        np.copyto(indices, positions[place], where=(indices < 0) & (values[place] == result))
    return result, indices


@kernel("AveragePool", wide=True)
def average_pool(
    x: Array,
    *,
    auto_pad: str,
    kernel_shape: tuple[int, ...],
    count_include_pad: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    axes = windows(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    result, counted = _pool(x, axes, np.add, 0), np.ones((1, 1, *x.shape[2:]), x.dtype)
    if count_include_pad:  # but not what `ceil_mode` adds beyond the padding
        counted = padded(counted, [(0, 0), (0, 0), *[(axis.before, axis.after) for axis in axes]], 1)
        axes = [axis._replace(before=0) for axis in axes]
    result /= _pool(counted, axes, np.add, 0)
    return result


@kernel("LpPool", wide=True)
def lp_pool(
    x: Array,
    *,
    auto_pad: str,
    kernel_shape: tuple[int, ...],
    p: int,
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    axes = windows(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return _pool(np.abs(x) ** p, axes, np.add, 0) ** (1 / p)


@kernel("GlobalAveragePool", wide=True)
def global_average_pool(x: Array) -> Any:
    return x.sum(tuple(range(2, x.ndim)), keepdims=True) / prod(x.shape[2:])


@kernel("GlobalMaxPool", wide=True)
def global_max_pool(x: Array) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@kernel("GlobalLpPool", wide=True)
def global_lp_pool(x: Array, *, p: int) -> Any:
    return (np.abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
