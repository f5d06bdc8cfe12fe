"""Pools."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Window, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call
from onnxwright.ops.contents import INT64
from onnxwright.ops.families.joining import padded
from onnxwright.ops.families.reductions import extremes
from onnxwright.ops.families.windows import WindowAxis, fixed_windows, pads_to_same, read_windows, windows
from onnxwright.ops.kernels import Ints, along, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import POOLS, declare

declare("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool", POOLS)


# Shapes and axes


def pooled(call: Call, x: Shape) -> Shape:
    sizes = [_pooled(call, size, window) for size, window in zip(x[2:], read_windows(call, call.attrs["kernel_shape"]))]
    return (*x[:2], *sizes)


def _pooled(call: Call, size: Dim, window: Window) -> Dim:
    stride = window.stride
    if pads_to_same(call):
        # onnxruntime leaves the dilation out when it pads, and onnx rounds up twice where windows leave gaps.
        is_disputed = window.dilation != 1 or (call.attrs.get("ceil_mode") and not call.proves_ge(window.reach, stride))
        return call.fresh() if is_disputed else dims.ceil_div(size, stride)
    room = size + window.before + window.after - window.reach
    if call.attrs.get("ceil_mode") == 1:  # onnx and onnxruntime take any other number for 0.
        if call.attrs.get("auto_pad") == "VALID" and stride > 1:
            return call.fresh()  # The specification ignores the mode here, and onnxruntime does not.
        # A last window that would start in the padding is left out.
        return call.size(dims.ceil_div(call.minimum(room + stride, size + window.before), stride))
    if call.proves_ge(room, 0) or stride == 1:
        return call.size((room + stride) // stride)
    # onnxruntime rounds toward zero, so an axis that is a little too short still gives one window.
    if call.proves_ge(room + stride, 1) or call.is_positive(room + stride):
        return call.maximum((room + stride) // stride, 1)
    return call.size(dims.trunc_div(room, stride) + 1)


@shape_rule("AveragePool", "LpPool", "MaxPool")
def infer_pool(call: Call) -> list[Type]:
    x = call.shape(0, len(call.attrs["kernel_shape"]) + 2)
    call.is_contested = any(isinstance(size, int) for size in x[2:])
    shape = pooled(call, x)
    return [tensor_type(call.elem_type, shape), tensor_type(INT64, shape)]


@shape_rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def infer_global_pool(call: Call) -> Type:
    shape = call.shape()
    return tensor_type(call.elem_type, (*shape[:2], *[1] * (len(shape) - 2)))


@axis_rule(*POOLS)
def pool_axes(call: Call, output: Shape) -> Axes | None:
    if call.output_count > 1:  # The indices count through the whole input.
        return None
    found = fixed_windows(call, call.attrs["kernel_shape"]) if "kernel_shape" in call.attrs else {}
    return in_fixed_order({0: leading(2, len(output))}, windows=found, rounds=True)


@shape_rule("MaxUnpool")
def infer_max_unpool(call: Call) -> Type:
    kernel = call.attrs["kernel_shape"]
    x = call.shape(0, len(kernel) + 2)
    if call.has(2):
        return tensor_type(call.elem_type, call.sizes(2))
    sizes = [(size - 1) * w.stride + w.reach - w.before - w.after for size, w in zip(x[2:], read_windows(call, kernel))]
    return tensor_type(call.elem_type, (*x[:2], *sizes))


# Kernels


def _covered(x: Array, axes: list[WindowAxis], fill: Any) -> Array:
    widths = [(axis.before, max(axis.reach - axis.before - length, 0)) for axis, length in zip(axes, x.shape[2:])]
    return padded(x, [(0, 0), (0, 0), *widths], fill)


def _pool(x: Array, axes: list[WindowAxis], combine: np.ufunc, fill: Any) -> Array:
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
        place: Any = (..., *map(WindowAxis.tap, axes, taps))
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
