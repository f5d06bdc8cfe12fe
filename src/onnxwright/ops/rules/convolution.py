"""Operators that slide a window over the axes after the batch and the channels."""

from __future__ import annotations

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, Window, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call
from onnxwright.ops.contents import INT32, INT64
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import POOLS


def windows(call: Call, kernel: Shape) -> list[Window]:
    attrs, count = call.attrs, len(kernel)
    strides, dilations = attrs.get("strides") or (1,) * count, attrs.get("dilations") or (1,) * count
    pads = (attrs.get("auto_pad") != "VALID" and attrs.get("pads")) or (0,) * 2 * count
    fits = len(strides) == len(dilations) == count and len(pads) == 2 * count
    call.require(fits and min(strides, default=1) > 0, f"its strides, dilations or pads do not fit {count} axes")
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    return list(map(Window, reaches, strides, dilations, pads, pads[count:]))


def _pads_to_same(call: Call) -> bool:
    return call.attrs.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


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
    for size, window in zip(x[2:], windows(call, w[2:])):
        least = 1 if _pads_to_same(call) else window.reach - window.before - window.after
        if isinstance(least, int):
            call.require_at_least(size, least)
        sizes.append((size - least + window.stride) // window.stride)
    return (x[0], w[0], *sizes)


@shape_rule("Conv", "DeformConv")
def conv(call: Call) -> Type:
    return tensor_type(call.elem_type, convolved(call, 1))


@shape_rule("ConvInteger")
def conv_integer(call: Call) -> Type:
    return tensor_type(INT32, convolved(call, 1))


@shape_rule("QLinearConv")
def quantized_conv(call: Call) -> Type:
    return tensor_type(call.input(7).elem_type, convolved(call, 3))


def _plain_windows(call: Call, kernel: Shape) -> dict[int, Window]:
    """By axis, where the attributes alone say where each window lies."""
    is_plain = not (_pads_to_same(call) or call.attrs.get("ceil_mode"))
    return dict(enumerate(windows(call, kernel), 2)) if is_plain else {}


@axis_rule("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
def convolution_axes(call: Call, output: Shape) -> Axes:
    rank, weights = len(output), _operands(call, 3 if call.op == "QLinearConv" else 1)[1]
    inputs: dict[int, Destinations] = {0: leading(1, rank)}
    if call.op == "Conv" and call.attrs.get("group", 1) == 1:  # Each filter makes one channel.
        inputs |= {1: (1, *[None] * (rank - 1))} | ({2: (1,)} if call.has(2) else {})
    found = {} if call.op == "ConvTranspose" else _plain_windows(call, weights[2:])
    return in_fixed_order(inputs, windows=found, rounds=call.op in ("Conv", "ConvTranspose"))


@shape_rule("ConvTranspose")
def conv_transpose(call: Call) -> Type:
    x, w = _operands(call, 1)
    call.require_equal(x[1], w[0])
    count = len(x) - 2
    call.is_contested = _pads_to_same(call) or "output_shape" in call.attrs
    sizes = list(call.attrs.get("output_shape", ())[-count:])
    if not sizes:
        for size, window, extra in zip(x[2:], windows(call, w[2:]), call.attrs.get("output_padding") or (0,) * count):
            full = (size - 1) * window.stride + window.reach + extra
            if not _pads_to_same(call):
                sizes.append(call.require_at_least(full - window.before - window.after, 1))
            else:
                # onnxruntime cannot pad by less than nothing, as the specification would have it.
                sizes.append(size * window.stride if call.proves_ge(full, size * window.stride) else call.fresh())
    return tensor_type(call.elem_type, (x[0], w[1] * call.attrs.get("group", 1), *sizes))


def pooled(call: Call, x: Shape) -> Shape:
    sizes = [_pooled(call, size, window) for size, window in zip(x[2:], windows(call, call.attrs["kernel_shape"]))]
    return (*x[:2], *sizes)


def _pooled(call: Call, size: Dim, window: Window) -> Dim:
    stride = window.stride
    if _pads_to_same(call):
        # onnxruntime leaves the dilation out when it pads, and onnx rounds up twice where windows leave gaps.
        is_disputed = window.dilation != 1 or (call.attrs.get("ceil_mode") and not call.proves_ge(window.reach, stride))
        return call.fresh() if is_disputed else dims.ceil_div(size, stride)
    room = size + window.before + window.after - window.reach
    if call.attrs.get("ceil_mode"):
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
def pool(call: Call) -> list[Type]:
    x = call.shape(0, len(call.attrs["kernel_shape"]) + 2)
    call.is_contested = any(isinstance(size, int) for size in x[2:])
    shape = pooled(call, x)
    return [tensor_type(call.elem_type, shape), tensor_type(INT64, shape)]


@shape_rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def global_pool(call: Call) -> Type:
    shape = call.shape()
    return tensor_type(call.elem_type, (*shape[:2], *[1] * (len(shape) - 2)))


@axis_rule(*POOLS)
def pool_axes(call: Call, output: Shape) -> Axes | None:
    if call.output_count > 1:  # The indices count through the whole input.
        return None
    found = _plain_windows(call, call.attrs["kernel_shape"]) if "kernel_shape" in call.attrs else {}
    return in_fixed_order({0: leading(2, len(output))}, windows=found, rounds=True)


@shape_rule("MaxUnpool")
def max_unpool(call: Call) -> Type:
    kernel = call.attrs["kernel_shape"]
    x = call.shape(0, len(kernel) + 2)
    if call.has(2):
        return tensor_type(call.elem_type, call.sizes(2))
    sizes = [(size - 1) * w.stride + w.reach - w.before - w.after for size, w in zip(x[2:], windows(call, kernel))]
    return tensor_type(call.elem_type, (*x[:2], *sizes))


@shape_rule("Col2Im")
def col2im(call: Call) -> Type:
    batch, columns, _ = call.shape(0, 3)
    block = dims.product(call.sizes(2))
    return tensor_type(call.elem_type, (batch, columns // call.require_at_least(block, 1), *call.sizes(1)))
