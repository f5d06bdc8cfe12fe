"""Operators that resample images, or pick regions of them."""

from __future__ import annotations

import math
from math import ceil
from typing import Any

import numpy as np

from onnxwright.dim import Dim, float32_div
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.contents import FLOAT, INT64, UINT8, integers
from onnxwright.ops.kernels import along, axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.shuffles import Perm
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import CHANNELS_FIRST, KEEPS_AXES, MOVES_DATA, declare

declare("DepthToSpace SpaceToDepth", MOVES_DATA, CHANNELS_FIRST)
declare("Resize Upsample", KEEPS_AXES)
declare("GridSample", CHANNELS_FIRST)

became_inputs("Upsample", scales=(1, 9))


_ROUNDINGS: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
}


# Shapes and axes


@shape_rule("Resize", "Upsample")
def infer_resize(call: Call) -> Type:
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
def infer_depth_to_space(call: Call) -> Type:
    batch, channels, height, width = call.shape(0, 4)
    block = call.attrs["blocksize"]
    return tensor_type(call.elem_type, (batch, channels // block**2, height * block, width * block))


@shape_rule("SpaceToDepth")
def infer_space_to_depth(call: Call) -> Type:
    batch, channels, height, width = call.shape(0, 4)
    block = call.attrs["blocksize"]
    return tensor_type(call.elem_type, (batch, channels * block**2, height // block, width // block))


@axis_rule("DepthToSpace", "SpaceToDepth", "GridSample")
def resampling_axes(call: Call, output: Shape) -> Axes:
    batch = leading(1, len(output))
    return in_fixed_order(dict.fromkeys(range(len(call.inputs)), batch), rounds=call.op == "GridSample")


@shape_rule("GridSample")
def infer_grid_sample(call: Call) -> Type:
    rank = len(call.shape(1 if call.input().shape is None else 0))
    x, points = call.shape(0, rank), call.shape(1, rank)
    return tensor_type(call.elem_type, (call.require_equal(x[0], points[0]), x[1], *points[1:-1]))


@shape_rule("AffineGrid")
def infer_affine_grid(call: Call) -> Type:
    batch, _, *sizes = call.sizes(1)
    return tensor_type(call.elem_type, (batch, *sizes, len(sizes)))


@shape_rule("CenterCropPad")
def infer_center_crop_pad(call: Call) -> Type:
    shape = list(call.shape())
    for axis, size in zip(call.attrs.get("axes") or range(len(shape)), call.sizes(1)):
        shape[call.axis(axis, len(shape))] = size
    return tensor_type(call.elem_type, tuple(shape))


@shape_rule("RoiAlign", "MaxRoiPool")
def infer_regions(call: Call) -> Type:
    sizes = call.attrs.get("pooled_shape") or (call.attrs.get("output_height", 1), call.attrs.get("output_width", 1))
    return tensor_type(call.elem_type, (call.shape(1, 2)[0], call.shape(0, 4)[1], *sizes))


@shape_rule("NonMaxSuppression")
def infer_non_max_suppression(call: Call) -> Type:
    return tensor_type(INT64, (call.fresh(), 3))


@shape_rule("ImageDecoder")
def infer_image_decoder(call: Call) -> Type:
    return tensor_type(UINT8, (call.fresh(), call.fresh(), 1 if call.attrs.get("pixel_format") == "Grayscale" else 3))


# Kernels


def _source_places(mode: str, old: int, new: int, scale: float, start: float, end: float) -> Any:
    """Where each result lies on the input's axis; in float32 as in onnxruntime, since ties decide the nearest."""
    index = np.arange(new, dtype=np.float32)
    if mode == "asymmetric":
        return index / scale
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "tf_half_pixel_for_nn":
        return (index + 0.5) / scale
    if mode == "tf_crop_and_resize":
        return (start + index * (end - start) / (new - 1) if new > 1 else index + (start + end) / 2) * (old - 1)
    shifts = {"half_pixel": 0, "pytorch_half_pixel": 0, "half_pixel_symmetric": old / 2 * (1 - new / (scale * old))}
    return index if mode == "pytorch_half_pixel" and new == 1 else shifts[mode] + (index + 0.5) / scale - 0.5


def _filter(distance: Array, mode: str, a: float) -> Any:
    if mode != "cubic":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(x: Array, axis: int, places: Array, mode: str, a: float, stretch: float, exclude_outside: int) -> Any:
    radius = ceil((2 if mode == "cubic" else 1) * stretch)
    taps = np.floor(places).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    weights = _filter(np.abs(taps - places) / stretch, mode, a)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < x.shape[axis]))
    weights = (weights / weights.sum(0)).astype(np.result_type(x, np.float32))
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))
    return sum(x.take(tap, axis, mode="clip") * weight for tap, weight in zip(taps, weights))


def _targets(old: list[int], scales: Any, sizes: Any, policy: str) -> tuple[list[int], list[float]]:
    if sizes is None or not sizes.size:
        scales = np.asarray(scales, np.float32)
        return [int(np.float32(size) * scale) for size, scale in zip(old, scales, strict=True)], scales.tolist()
    ratios = [new / size if size else 1.0 for size, new in zip(old, ints(sizes), strict=True)]
    if policy == "stretch":
        return ints(sizes), ratios
    ratio = min(ratios) if policy == "not_larger" else max(ratios)
    return [int(ratio * size + 0.5) for size in old], [ratio] * len(old)


@kernel("Resize", "Upsample", wide=True)
def resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Array | None = None,
    *,
    mode: str,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str | None = None,
) -> Array:
    """The defaults are what `Upsample` and opset 10 do, where the second input is the scales."""
    scales = roi if scales is None and sizes is None else scales
    chosen = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = roi.reshape(2, -1).T.tolist() if cropping else [(0.0, 1.0)] * len(chosen)
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    result, outside = x, []
    for axis, new, scale, region in reversed(list(zip(chosen, *targets, regions))):
        old = x.shape[axis]
        if new == old and scale == 1 and tuple(region) == (0, 1):
            continue
        places = _source_places(coordinate_transformation_mode, old, new, scale, *region)
        if mode == "nearest":
            nearest = _ROUNDINGS[nearest_mode or ("ceil" if scale < 1 else "floor")](places)
            result = result.take(nearest.astype(np.int64), axis, mode="clip")
        else:
            stretch = max(1 / scale, 1) if antialias else 1
            result = _interpolate(result, axis, places, mode, cubic_coeff_a, stretch, exclude_outside)
        if cropping:
            outside.append(along(axis, (places < 0) | (places > old - 1)))
    for index in outside:
        result[index] = extrapolation_value
    if result.dtype != x.dtype:
        result = result.clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)
    return result


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    result = np.empty(blocks.shape, x.dtype)
    for column in range(blocksize):  # NumPy copies slowly when the last axis is short
        result[..., column] = blocks[..., column]
    return result.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * blocksize**2, height, width)
