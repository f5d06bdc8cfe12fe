"""Convolutions by Winograd's minimal filtering: fewer products, for more weights and some moving of data.

Along one axis, a tile of `m` outputs of a kernel with `r` taps reads `n = m + r - 1` inputs. With Vandermonde matrices
over `n` points, `y = Vm' ((Vr w) * (inv(Vn)' x))`, which has `n` products in place of `m * r`. Summed over channels,
each of those is a matrix product. Several axes combine by the Kronecker product.
"""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import NamedTuple, cast

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.bounds import Bounds
from onnxwright.ir import Array
from onnxwright.rewrite import Const, Draft, Ints, Node, Stage, Value, pattern, require

_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)
"""Small ones, which keep rounding low. The last point is always infinity."""

_TILE = 4
"""Outputs along each axis of the kernel that has several taps."""

_MIN_CHANNELS = {(3,): 192, (5,): 128, (3, 3): 128}
"""For each kernel, without its axes of size 1. With fewer, in or out, moving the data costs what the products save."""

_MIN_TILES = 64
"""With fewer, the time goes into reading the larger weights."""

_MAX_ELEMENTS = 2 << 20
"""Of a transformed tensor, for one item of the batch. Past it, each step runs from main memory."""

_LARGEST = 1e30


class _Axis(NamedTuple):
    taps: int
    tile: int
    tiles: int

    @property
    def window(self) -> int:
        return self.tile + self.taps - 1

    @property
    def padded_size(self) -> int:
        return self.tile * self.tiles + self.taps - 1


@pattern('Conv(x, w, bias, ..., pads=pads, group=1, auto_pad="NOTSET")', rounds=True, grows=True, stage=Stage.TARGET)
def winograd_convolution(op: Draft, root: Node, x: Value, w: Const, bias: Value | None, pads: Ints | None) -> Value:
    """Conv(x, w) = matrix products of transformed tiles and weights, for wide convolutions of fixed size

    It takes fewer multiplications, at the price of larger weights and a little more rounding.
    """
    (filters, channels, *kernel), sizes = w.tensor.shape, root.output.shape[2:]
    fewest = _MIN_CHANNELS.get(tuple(taps for taps in kernel if taps > 1))
    steps = (*root.attrs.get("strides", ()), *root.attrs.get("dilations", ()))
    require(len(kernel) <= 2 and set(steps) <= {1}, "it has three axes, or strides, or dilations")
    require(fewest and min(filters, channels) >= fewest, "the kernel has another size, or too few channels")
    require(x.elem_type == TensorProto.FLOAT, "it is not in float32")
    require(all(isinstance(size, int) for size in x.shape[1:]), "the sizes are not fixed")
    axes = [_axis(taps, cast(int, size)) for taps, size in zip(kernel, sizes)]
    points, tiles = prod(axis.window for axis in axes), prod(axis.tiles for axis in axes)
    require(tiles >= _MIN_TILES and points * tiles * min(filters, channels) <= _MAX_ELEMENTS, "too small, or too large")
    # The transforms would spread an infinity or NaN over its whole tile.
    require(Bounds(op).of(root.output).size < _LARGEST, "the transforms may overflow")

    to_points = _kronecker([np.linalg.inv(_vandermonde(axis.window, axis.window)).T for axis in axes])
    from_points = _kronecker([_vandermonde(axis.window, axis.tile).T for axis in axes])
    windows = _windows(op, x, axes, (pads or (0,) * len(axes))[: len(axes)])
    data = op.MatMul(to_points, op.Reshape(windows, [0, points, tiles * channels]))
    # With the weights on the left, the runtime packs the data, which is smaller. It reads that transposed at no cost.
    data = op.Transpose(op.Reshape(data, [0, points, tiles, channels]), perm=[0, 1, 3, 2])
    products = op.Reshape(op.MatMul(_transformed(op, w, axes), data), [0, points, filters * tiles])
    y = _untiled(op, op.MatMul(from_points, products), filters, axes)
    if y.shape[2:] != sizes:
        y = op.Slice(y, starts=[0] * len(axes), ends=list(sizes), axes=list(range(2, x.rank)))
    return y if bias is None else op.Add(y, op.Reshape(bias, [filters, *[1] * len(axes)]))


def _axis(taps: int, outputs: int) -> _Axis:
    tile = _TILE if taps > 1 else 1
    return _Axis(taps, tile, -(-outputs // tile))


def _vandermonde(points: int, powers: int) -> Array:
    """Evaluates a polynomial. Its value at infinity is its leading coefficient."""
    finite = np.vander(np.array(_POINTS[: points - 1], float), powers, increasing=True)
    return np.vstack([finite, np.eye(powers)[-1]])


def _kronecker(matrices: list[Array]) -> Array:
    return reduce(np.kron, matrices).astype(np.float32)


def _transformed(op: Draft, w: Value, axes: list[_Axis]) -> Value:
    """[points, filters, channels]"""
    filters, channels = w.shape[:2]
    to_points = _kronecker([_vandermonde(axis.window, axis.taps) for axis in axes])
    taps = op.Transpose(op.Reshape(w, [filters * channels, -1]), perm=[1, 0])
    return op.Reshape(op.MatMul(to_points, taps), [-1, filters, channels])


def _windows(op: Draft, x: Value, axes: list[_Axis], before: Ints) -> Value:
    """[batch, points, tiles, channels]. With the channels last, `Gather` copies whole rows."""
    padded = [axis.padded_size for axis in axes]
    after = [total - start - size for total, start, size in zip(padded, before, x.shape[2:])]
    rows = op.Transpose(x, perm=[0, *range(2, x.rank), 1])
    if any(before) or any(after):
        rows = op.Pad(rows, pads=[0, *before, 0, 0, *after, 0])
    within = np.indices([axis.window for axis in axes]).reshape(len(axes), -1)
    corners = np.indices([axis.tiles for axis in axes]).reshape(len(axes), -1) * [[axis.tile] for axis in axes]
    offsets, starts = (np.ravel_multi_index(tuple(at), padded).astype(np.int32) for at in (within, corners))
    places = op.Add(offsets[:, None], starts)
    return op.Gather(op.Reshape(rows, [0, prod(padded), x.shape[1]]), places, axis=1)


def _untiled(op: Draft, tiles: Value, filters: int, axes: list[_Axis]) -> Value:
    """From [batch, place in the tile, filters * tiles] to [batch, filters, *sizes]."""
    first, last = axes[0], axes[-1]
    shape = [0, filters, *[axis.tile * axis.tiles for axis in axes]]
    if len(axes) == 1 or last.tile == 1:
        split = [0, first.tile, filters * first.tiles, prod(shape[3:])]
        return op.Reshape(op.Transpose(op.Reshape(tiles, split), perm=[0, 2, 1, 3]), shape)
    # Moving one axis and then whole rows takes a third of the time of one `Transpose` that moves both.
    split = [0, first.tile, last.tile, filters * first.tiles * last.tiles]
    rows = op.Transpose(op.Reshape(tiles, split), perm=[0, 1, 3, 2])
    if first.tile > 1:
        tile, place = np.divmod(np.arange(shape[2], dtype=np.int32), first.tile)
        order = op.Add(np.arange(filters, dtype=np.int32)[:, None] * first.tiles, place * filters * first.tiles + tile)
        return op.Gather(op.Reshape(rows, [0, filters * shape[2], shape[3]]), order, axis=1)
    return op.Reshape(rows, shape)
