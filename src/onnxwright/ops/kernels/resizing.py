"""Resize and Upsample. Every mode is separable, so the axes are resampled one at a time."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.registry import along, axis_of, ints, kernel

_ROUNDINGS: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
}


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
