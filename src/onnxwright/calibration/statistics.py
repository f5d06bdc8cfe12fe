"""Statistics of a layer's activations, gathered one item at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.families.convolution import window_view
from onnxwright.ops.families.windows import windows
from onnxwright.ops.recipes.blocks import runs
from onnxwright.rules.quantization.forms import Grid
from onnxwright.rules.quantization.layers import Layer, LayerKind
from onnxwright.rules.quantization.rounding import LEAST_SCALE

_ROWS_OF_ITEM = 512
"""At most this many rows or windows of one item go into a covariance, since neighbouring pixels are much alike."""
_ROWS_AT_ONCE = 1024
_MAX_SPAN = 2048
"""A covariance is kept only within runs of this many terms, which bounds its memory and its cubic time."""
_BINS = 2048
_CLIPPINGS = np.linspace(1, 0.1, 46)
_HEADROOM = 2
"""A range that must not clip is widened by this over the root of the rows seen, since few rows understate it."""


def ordinary(items: Iterable[Array]) -> Iterator[Array]:
    """The items that have elements, in float32, with 0 for what is not finite."""
    for x in items:
        if x.size:
            x = x.astype(np.float32, copy=False)
            yield x if np.isfinite(x).all() else np.nan_to_num(x, posinf=0, neginf=0)


def channel_peaks(layer: Layer, items: Iterable[Array]) -> Array:
    peaks = np.zeros(layer.input_channels, np.float32)
    for x in ordinary(items):
        others = tuple(axis for axis in range(-x.ndim, 0) if axis != layer.channel_axis)
        np.maximum(peaks, np.abs(x).max(others), out=peaks)
    return peaks


def multiplications(layer: Layer, items: Iterable[Array]) -> int:
    places = sum(x.size for x in items) // layer.input_channels // prod(layer.node.attrs.get("strides", ()))
    return int(places * prod(layer.sizes))


def unevenness(items: Iterable[Array]) -> float:
    """How many times larger the largest row is than the median one. One scale for all wastes that many steps."""
    peaks = np.concatenate([[], *[np.abs(x).max(-1).ravel() for x in ordinary(items)]])
    return float(peaks.max() / np.median(peaks[peaks > 0])) if peaks.any() else 1.0


def choose_grid(items: Iterable[Array], is_signed: bool, may_clip: bool = True) -> Grid:
    """The range for which clipping and rounding together have the least squared error. It reads the items twice."""
    low, high, rows = 0.0, 0.0, 0
    for x in ordinary(items):
        low, high, rows = min(low, float(x.min())), max(high, float(x.max())), rows + prod(x.shape[:-1])
    if high - low < 255 * LEAST_SCALE:
        return Grid(1.0, 0)
    counts, width = np.zeros(_BINS + 1), (high - low) / _BINS
    for x in ordinary(items):  # Zeros are on every grid.
        counts += np.bincount(((x[x != 0] - low) / width + 0.5).astype(np.intp), minlength=_BINS + 1)[: _BINS + 1]
    numbers = low + width * np.arange(_BINS + 1)
    low, high = (min(low, -high), max(high, -low)) if is_signed else (low, high)
    lows, highs = np.outer([low, high], _CLIPPINGS if may_clip else [1 + _HEADROOM / sqrt(rows)])
    below = np.maximum(lows[:, None] - numbers, 0) ** 2 @ counts
    above = np.maximum(numbers - highs[:, None], 0) ** 2 @ counts
    scales = (highs - lows[:, None]) / (254 if is_signed else 255)
    errors = below[:, None] + above + scales**2 / 12 * counts.sum()
    if is_signed:
        return Grid(float(scales.diagonal()[errors.diagonal().argmin()]), 0)
    first, last = np.unravel_index(errors.argmin(), errors.shape)
    return Grid(float(scales[first, last]), round(float(-lows[first] / scales[first, last])))


class Moments(NamedTuple):
    """The means and mean products of the rows that a layer multiplies. The first axis counts a convolution's groups."""

    rows: int
    mean: Array
    products: dict[range, Array]
    """For each run of terms, the mean product of each two."""


def moments(layer: Layer, items: Iterable[Array]) -> Moments:
    terms, count = prod(layer.sizes[:-1]), 0
    pieces = -(-terms // _MAX_SPAN)
    spans = list(runs(range(terms), -(-terms // pieces // 64) * 64))
    total = np.zeros((layer.groups, terms))
    products = {span: np.zeros((layer.groups, len(span), len(span)), np.float32) for span in spans}
    for rows in _batches(layer, items):
        count += rows.shape[1]
        total += rows.sum(1, np.float64)
        for span, sums in products.items():
            part = rows[..., span.start : span.stop]
            sums += part.swapaxes(1, 2) @ part
    count_or_one = max(count, 1)
    return Moments(count, total / count_or_one, {span: sums / count_or_one for span, sums in products.items()})


def _batches(layer: Layer, items: Iterable[Array]) -> Iterator[Array]:
    """Rows as [groups, rows, terms], enough at a time for a product to run at full speed."""
    random, pending = np.random.default_rng(0), []
    for x in ordinary(items):
        pending.append(_rows(layer, x, random))
        if sum(rows.shape[1] for rows in pending) >= _ROWS_AT_ONCE:
            yield np.concatenate(pending, 1)
            pending = []
    if pending:
        yield np.concatenate(pending, 1)


def _rows(layer: Layer, x: Array, random: np.random.Generator) -> Array:
    def some_of(count: int) -> Array:
        return np.sort(random.choice(count, min(count, _ROWS_OF_ITEM), replace=False))

    if layer.kind is LayerKind.PRODUCT:
        rows = x.reshape(-1, x.shape[-1])
        return rows[None, some_of(len(rows))]
    attrs, found = layer.node.attrs, []
    geometry = [attrs.get(name) for name in ("pads", "strides", "dilations")]
    axes = windows(x.shape[2:], layer.sizes[:-2], attrs.get("auto_pad", "NOTSET"), *geometry)
    counts = [axis.count for axis in axes]
    for image in x:
        places: Any = (..., *np.unravel_index(some_of(prod(counts)), counts))
        chosen = window_view(image, axes)[places]
        by_group = chosen.reshape(layer.groups, layer.sizes[-2], prod(layer.sizes[:-2]), chosen.shape[-1])
        found.append(by_group.transpose(0, 3, 2, 1).reshape(layer.groups, chosen.shape[-1], prod(layer.sizes[:-1])))
    return np.concatenate(found, 1)
