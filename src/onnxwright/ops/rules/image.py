"""Operators that resample or rearrange images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxwright.dim import Dim, float32_div
from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.contents import FLOAT, INT64, UINT8, integers
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.shuffles import Perm


@shape_rule("Resize", "Upsample")
def resize(call: Call) -> Type:
    shape = list(call.shape())
    axes = [call.axis(axis, len(shape)) for axis in call.attrs.get("axes") or range(len(shape))]
    old = [shape[axis] for axis in axes]
    call.is_contested = any(isinstance(size, int) for size in old)
    try:
        sizes = _resized(call, old)
    except Unknown:
        sizes = list(call.fresh_shape(len(axes)))
    call.require(len(sizes) == len(axes), f"it has {len(sizes)} sizes or scales for {len(axes)} axes")
    for axis, size in zip(axes, sizes):
        shape[axis] = size
    return tensor_type(call.elem_type, tuple(shape))


@axis_rule("Resize", "Upsample")
def resize_axes(call: Call, output: Shape) -> Axes | None:
    rank, mode = len(output), call.attrs.get("mode", "nearest")
    if call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    # The kernels of the other modes differ too much by order.
    permutes = (mode == "nearest" or (mode == "linear" and call.elem_type == FLOAT)) and not call.attrs.get("antialias")
    by_sizes = call.has(3) and bool(call.elements(3))
    vector: str | int = "scales" if call.op == "Upsample" else 3 if by_sizes else 1 if call.opset < 11 else 2
    entries = call.parameter(vector) if isinstance(vector, str) else call.elements(vector)
    axes = [call.axis(axis, rank) for axis in call.attrs.get("axes") or range(rank)]
    if entries is None or len(entries) != len(axes):
        return None
    resized = {axis for axis, entry in zip(axes, entries) if entry != (call.shape()[axis] if by_sizes else 1)}

    def accepts(perm: Perm) -> bool:
        # Runtimes interpolate images with their channels first or last, and in no other order.
        images = (perm[2:], perm[1:3]) if rank == 4 and call.opset >= 11 else (perm[2:],)
        return mode == "nearest" or (rank in (4, 5) and resized in map(set, images))

    keeps_ratio = call.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    return Axes(
        naming={"axes": axes} if "axes" in call.attrs else {},
        listing=() if "axes" in call.attrs else [vector],
        accepts=accepts,
        rounds=mode != "nearest",
        permutes=permutes,
        mixed=axes if by_sizes and keeps_ratio else resized,
        sizes=3 if by_sizes else None,
    )


def _resized(call: Call, old: list[Dim]) -> list[Dim]:
    if call.has(3) and call.elements(3):
        sizes: Any = call.sizes(3)
        policy = call.attrs.get("keep_aspect_ratio_policy", "stretch")
        if policy == "stretch":
            return list(sizes)
        if not (integers(old) and integers(sizes) and all(old)):
            raise Unknown
        lengths = np.array(old, np.float32)
        ratios = np.array(sizes, np.float32) / lengths
        return [math.floor(x + 0.5) for x in (lengths * (ratios.min() if policy == "not_larger" else ratios.max()))]
    if call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unknown  # The specification scales the region, and onnxruntime the whole axis.
    scales = call.parameter("scales") if call.op == "Upsample" else call.elements(1 if call.opset < 11 else 2)
    call.require(scales and len(scales) == len(old), f"it has {len(scales or ())} scales for {len(old)} axes")
    return [_scaled(call, size, scale) for size, scale in zip(old, scales or ())]


def _scaled(call: Call, size: Dim, scale: Any) -> Dim:
    """`floor(size * scale)`, with the product in float32. Scaling by a power of two does not round."""
    if not isinstance(scale, float) or scale <= 0:
        return call.fresh()
    top, bottom = scale.as_integer_ratio()
    return size * top // bottom if top.bit_count() == 1 else float32_div(size * top, bottom)


@shape_rule("DepthToSpace")
def depth_to_space(call: Call) -> Type:
    batch, channels, height, width = call.shape(0, 4)
    block = call.attrs["blocksize"]
    return tensor_type(call.elem_type, (batch, channels // block**2, height * block, width * block))


@shape_rule("SpaceToDepth")
def space_to_depth(call: Call) -> Type:
    batch, channels, height, width = call.shape(0, 4)
    block = call.attrs["blocksize"]
    return tensor_type(call.elem_type, (batch, channels * block**2, height // block, width // block))


@axis_rule("DepthToSpace", "SpaceToDepth", "GridSample")
def resampling_axes(call: Call, output: Shape) -> Axes:
    batch = leading(1, len(output))
    return in_fixed_order(dict.fromkeys(range(len(call.inputs)), batch), rounds=call.op == "GridSample")


@shape_rule("GridSample")
def grid_sample(call: Call) -> Type:
    rank = len(call.shape(1 if call.input().shape is None else 0))
    x, points = call.shape(0, rank), call.shape(1, rank)
    return tensor_type(call.elem_type, (call.require_equal(x[0], points[0]), x[1], *points[1:-1]))


@shape_rule("AffineGrid")
def affine_grid(call: Call) -> Type:
    batch, _, *sizes = call.sizes(1)
    return tensor_type(call.elem_type, (batch, *sizes, len(sizes)))


@shape_rule("CenterCropPad")
def center_crop_pad(call: Call) -> Type:
    shape = list(call.shape())
    for axis, size in zip(call.attrs.get("axes") or range(len(shape)), call.sizes(1)):
        shape[call.axis(axis, len(shape))] = size
    return tensor_type(call.elem_type, tuple(shape))


@shape_rule("RoiAlign", "MaxRoiPool")
def regions(call: Call) -> Type:
    sizes = call.attrs.get("pooled_shape") or (call.attrs.get("output_height", 1), call.attrs.get("output_width", 1))
    return tensor_type(call.elem_type, (call.shape(1, 2)[0], call.shape(0, 4)[1], *sizes))


@shape_rule("NonMaxSuppression")
def non_max_suppression(call: Call) -> Type:
    return tensor_type(INT64, (call.fresh(), 3))


@shape_rule("ImageDecoder")
def image_decoder(call: Call) -> Type:
    return tensor_type(UINT8, (call.fresh(), call.fresh(), 1 if call.attrs.get("pixel_format") == "Grayscale" else 3))
