"""Convolutions. The kernels choose among several ways to make one matrix product of them."""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from onnxwright import dim as dims
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call
from onnxwright.ops.contents import INT32
from onnxwright.ops.families.joining import padded
from onnxwright.ops.families.products import centred, for_blas, matmul
from onnxwright.ops.families.quantization import requantize
from onnxwright.ops.families.windows import (
    WindowAxis,
    fixed_windows,
    pads_to_same,
    read_windows,
    shared_padding,
    windows,
)
from onnxwright.ops.kernels import Ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import CHANNELS_FIRST, PRODUCTS, QUANTIZED, declare

declare("Conv ConvTranspose", PRODUCTS, CHANNELS_FIRST)
declare("ConvInteger QLinearConv", CHANNELS_FIRST, QUANTIZED)
declare("DeformConv", CHANNELS_FIRST)


BUFFER_ELEMENTS = 1 << 17
"""So many elements are unfolded at once, which keeps them in the cache until the product reads them."""

MIN_COLUMNS = 512
"""BLAS repacks the weights for each product, so a product should cover at least this many positions."""

_MAX_BAND = 128
"""In a larger band matrix, multiplying the zeros costs more than unfolding the image does."""

_MAX_NARROW = 32
"""Up to this many output channels, unfolding takes about as long as the product."""


# Shapes and axes


def _operands(call: Call, weight: int) -> tuple[Shape, Shape]:
    """The shapes of the data and the weights, of which one gives the rank of both."""
    rank = len(call.shape(weight if call.input().shape is None else 0))
    call.require(rank >= 3, f"the input has rank {rank} but needs at least 3")
    x, w = call.shape(0, rank), call.shape(weight, rank)
    return x, (*w[:2], *(call.attrs.get("kernel_shape") or w[2:]))


def convolved(call: Call, weight: int) -> Shape:
    x, w = _operands(call, weight)
    call.require_equal(x[1], w[1] * call.attrs.get("group", 1))
    sizes = []
    for size, window in zip(x[2:], read_windows(call, w[2:])):
        least = 1 if pads_to_same(call) else window.reach - window.before - window.after
        if isinstance(least, int):
            call.require_at_least(size, least)
        sizes.append((size - least + window.stride) // window.stride)
    return (x[0], w[0], *sizes)


@shape_rule("Conv", "DeformConv")
def infer_conv(call: Call) -> Type:
    return tensor_type(call.elem_type, convolved(call, 1))


@shape_rule("ConvInteger")
def infer_conv_integer(call: Call) -> Type:
    return tensor_type(INT32, convolved(call, 1))


@shape_rule("QLinearConv")
def infer_quantized_conv(call: Call) -> Type:
    return tensor_type(call.input(7).elem_type, convolved(call, 3))


@axis_rule("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
def convolution_axes(call: Call, output: Shape) -> Axes:
    rank, weights = len(output), _operands(call, 3 if call.op == "QLinearConv" else 1)[1]
    inputs: dict[int, Destinations] = {0: leading(1, rank)}
    if call.op == "Conv" and call.attrs.get("group", 1) == 1:  # Each filter makes one channel.
        inputs |= {1: (1, *[None] * (rank - 1))} | ({2: (1,)} if call.has(2) else {})
    found = {} if call.op == "ConvTranspose" else fixed_windows(call, weights[2:])
    return in_fixed_order(inputs, windows=found, rounds=call.op in ("Conv", "ConvTranspose"))


@shape_rule("ConvTranspose")
def infer_conv_transpose(call: Call) -> Type:
    x, w = _operands(call, 1)
    call.require_equal(x[1], w[0])
    count = len(x) - 2
    call.is_contested = pads_to_same(call) or "output_shape" in call.attrs
    sizes = list(call.attrs.get("output_shape", ())[-count:])
    if not sizes:
        for size, window, extra in zip(
            x[2:], read_windows(call, w[2:]), call.attrs.get("output_padding") or (0,) * count
        ):
            full = (size - 1) * window.stride + window.reach + extra
            if not pads_to_same(call):
                sizes.append(call.require_at_least(full - window.before - window.after, 1))
            else:
                # onnxruntime cannot pad by less than nothing, as the specification would have it.
                sizes.append(size * window.stride if call.proves_ge(full, size * window.stride) else call.fresh())
    return tensor_type(call.elem_type, (x[0], w[1] * call.attrs.get("group", 1), *sizes))


@shape_rule("Col2Im")
def infer_col2im(call: Call) -> Type:
    batch, columns, _ = call.shape(0, 3)
    block = dims.product(call.sizes(2))
    return tensor_type(call.elem_type, (batch, columns // call.require_at_least(block, 1), *call.sizes(1)))


# Kernels


@kernel("Conv", wide=True)
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    out: Array | None = None,
) -> Array:
    """`out` may be a slice of a larger array."""
    axes = windows(x.shape[2:], w.shape[2:], auto_pad, pads, strides, dilations)
    shape = (len(x), len(w), *[axis.count for axis in axes])
    if x.shape[1] != w.shape[1] * group or len(w) % group:
        raise ValueError(f"weights of shape {w.shape} in {group} groups do not fit an input of shape {x.shape}")
    if out is None:
        out = np.empty(shape, x.dtype)
    elif out.shape != shape:
        raise ValueError(f"a result of shape {shape} does not fit a buffer of shape {out.shape}")
    if not out.size or not w.size:
        out[...] = 0 if bias is None else bias.reshape(-1, *[1] * len(axes))
        return out
    first = axes[0]
    banded = w.shape[:2] == (group, 1) and len(axes) == 2 and first.reach * axes[1].size <= _MAX_BAND
    narrow = group == first.stride == 1 < first.size and len(w) <= min(_MAX_NARROW, w[0, :, 0].size // 3)
    pointwise = group == 1 and all(axis == (1, 1, 1, 0, 0, axis.count) for axis in axes)
    general = _pointwise if pointwise and out[0, 0].flags.c_contiguous else _stacked if narrow else _unfolded
    for image, result in zip(x, out):
        # Zeros in a band matrix would spread an infinity or NaN beyond its windows.
        (_banded if banded and np.isfinite(image).all() else general)(image, w, axes, result)
    if bias is not None:
        out += bias.reshape(-1, *[1] * len(axes))
    return out


def _pointwise(image: Array, w: Array, axes: list[WindowAxis], result: Array) -> None:
    columns = for_blas(image.reshape(len(image), result[0].size))
    np.matmul(w.reshape(w.shape[:2]), columns, out=result.reshape(len(w), -1))


def _unfolded(image: Array, w: Array, axes: list[WindowAxis], result: Array) -> None:
    groups, depth = len(image) // w.shape[1], prod(w.shape[1:])
    weights = w.reshape(groups, -1, depth)
    first, line = axes[0], prod(result.shape[2:])
    rows = min(max(BUFFER_ELEMENTS // (depth * line), -(-MIN_COLUMNS // line)), first.count)
    together = max(BUFFER_ELEMENTS // (depth * line * rows), 1)
    for start in range(0, first.count, rows):
        strip = first._replace(count=min(rows, first.count - start), before=first.before - start * first.stride)
        view = window_view(image, [strip, *axes[1:]])
        view = view.reshape(groups, -1, *view.shape[1:])
        target = result[:, start : start + rows]
        direct = target[0].flags.c_contiguous
        sums = (target if direct else np.empty(target.shape, target.dtype)).reshape(groups, weights.shape[1], -1)
        for group in range(0, groups, together):
            part = slice(group, group + together)
            columns = np.ascontiguousarray(view[part]).reshape(-1, depth, sums.shape[2])
            np.matmul(weights[part], columns, out=sums[part])
        if not direct:
            target[...] = sums.reshape(target.shape)


def _stacked(image: Array, w: Array, axes: list[WindowAxis], result: Array) -> None:
    """A convolution with few output channels, which does not unfold the first spatial axis.

    Each row of the window is treated as a convolution of its own, whose result is added at that row's offset.
    """
    first, line = axes[0], prod(result.shape[2:])
    weights = np.moveaxis(w, 2, 0).reshape(first.size * len(w), -1)
    rows = -(-max(2 * BUFFER_ELEMENTS // max(weights.shape), MIN_COLUMNS) // line)
    result[...] = 0
    for start in range(0, image.shape[1], rows):
        height = min(rows, image.shape[1] - start)
        view = window_view(image, [WindowAxis(1, 1, 1, -start, 0, height), *axes[1:]])
        products = matmul(weights, view.reshape(weights.shape[1], -1))
        for tap, part in enumerate(products.reshape(first.size, len(w), height, *result.shape[2:])):
            top = start + first.before - tap * first.dilation
            target = result[:, max(top, 0) : max(top + height, 0)]
            target += part[:, max(-top, 0) :][:, : target.shape[1]]


def _reached(image: Array, axes: list[WindowAxis]) -> Array:
    """As much of the padded image as the windows cover. A negative `before` skips that much."""
    index, widths = _coverage(image.shape[1:], *axes)
    return padded(image[index], widths)


@lru_cache(maxsize=1024)
def _coverage(lengths: tuple[int, ...], *axes: WindowAxis) -> tuple[tuple[slice, ...], list[tuple[int, int]]]:
    index, widths = [slice(None)], [(0, 0)]
    for axis, length in zip(axes, lengths):
        inside = range(length)[max(-axis.before, 0) : max(axis.reach - axis.before, 0)]
        before = min(max(axis.before, 0), axis.reach)
        index.append(slice(inside.start, inside.stop))
        widths.append((before, axis.reach - before - len(inside)))
    return tuple(index), widths


def window_view(image: Array, axes: list[WindowAxis]) -> Array:
    """Indexed by channel, then the element of the window, then its place."""
    source = _reached(image, axes)
    steps = list(zip(source.strides[1:], axes))
    shape = (len(source), *[axis.size for axis in axes], *[axis.count for axis in axes])
    strides = [step * axis.dilation for step, axis in steps] + [step * axis.stride for step, axis in steps]
    return as_strided(source, shape, (source.strides[0], *strides), writeable=False)


def _banded(image: Array, w: Array, axes: list[WindowAxis], result: Array) -> None:
    """A depthwise convolution of a low image: only the width is unfolded, and a band matrix slides down the height.

    That copies the image once for each column of the window, not for each element, and makes a product of matrices
    where there would be a vector.
    """
    down, across = axes
    band: Array = np.zeros((len(w), down.count, down.reach, across.size), w.dtype)
    places = np.arange(down.count)[:, None]
    band[:, places, places * down.stride + np.arange(down.size) * down.dilation] = w
    height = min(image.shape[1], max(down.reach - down.before, 0))
    band = band[:, :, down.before : down.before + height].reshape(len(w), down.count, height * across.size)
    view = window_view(image, [WindowAxis(height, 1, 1, 0, 0, 1), across])[:, :, :, 0]
    together = max(BUFFER_ELEMENTS // max(view[0].size, 1), 1)
    for start in range(0, len(w), together):
        part = slice(start, start + together)
        columns = np.ascontiguousarray(view[part])
        np.matmul(band[part], columns.reshape(len(columns), -1, across.count), out=result[part])


@kernel("ConvInteger")
def conv_integer(x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **window: Any) -> Array:
    """Computes in float64, in which these sums are exact."""
    w_zero = None if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
    x, w = centred(x, x_zero, np.float64), centred(w, w_zero, np.float64)
    return conv(x, w, **window).astype(np.int32)


@kernel("QLinearConv")
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    **window: Any,
) -> Any:
    per_channel = (-1, *[1] * (x.ndim - 2))
    sums = conv_integer(x, w, x_zero, w_zero, **window)
    if bias is not None:
        sums += bias.reshape(per_channel)
    return requantize(sums, (x_scale * w_scale / y_scale).reshape(per_channel), y_zero)


@kernel("ConvTranspose", wide=True)
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    """Each input position adds its window to the result, from which the padding is then cut."""
    rank, channels = x.ndim - 2, w.shape[1] * group
    axes, lengths = [], []
    for index, (count, size) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        axis = WindowAxis(size, strides[index] if strides else 1, dilations[index] if dilations else 1, 0, 0, count)
        full = axis.reach + (output_padding[index] if output_padding else 0)
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[index - rank] if output_shape else count * axis.stride
            before, after = shared_padding(max(full - wanted, 0), auto_pad)
            full = max(full, wanted)
        else:
            before, after = (pads[index], pads[rank + index]) if pads and auto_pad != "VALID" else (0, 0)
        axes.append(axis._replace(before=before, after=after))
        lengths.append(full)
    result = np.zeros((len(x), channels, *lengths), x.dtype)
    weights = w.reshape(group, len(w) // group, -1).transpose(0, 2, 1)
    line = max(prod(x.shape[3:]), 1)
    rows = max(8 * BUFFER_ELEMENTS // (channels * prod(w.shape[2:]) * line), -(-MIN_COLUMNS // line))
    for item, start in product(range(len(x)), range(0, x.shape[2], rows)):
        strip = x[item, :, start : start + rows]
        spread = matmul(weights, strip.reshape(group, len(w) // group, -1))
        spread = spread.reshape(channels, *w.shape[2:], *strip.shape[1:])
        target = result[item, :, start * axes[0].stride :]
        moved = [axes[0]._replace(count=strip.shape[1]), *axes[1:]]
        for taps in np.ndindex(*w.shape[2:]):
            place: Any = (slice(None), *map(WindowAxis.tap, moved, taps))
            target[place] += spread[(slice(None), *taps)]
    kept: Any = (..., *[slice(axis.before, length - axis.after) for axis, length in zip(axes, lengths)])
    return result[kept] if bias is None else result[kept] + bias.reshape(-1, *[1] * rank)  # type: ignore[no-any-return]
