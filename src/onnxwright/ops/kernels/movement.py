"""Operators that make tensors, or move their elements in a way that the shapes decide."""

from __future__ import annotations

from itertools import accumulate
from math import ceil, prod
from typing import Any

import numpy as np

from onnxwright.ir import Array, dtype_of
from onnxwright.ops.kernels.registry import along, axis_of, ints, kernel


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


@kernel("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_string: Any = None,
    value_strings: Any = None,
) -> Array:
    spellings = (value, value_float, value_floats, value_int, value_ints, value_string, value_strings)
    dtypes = (None, np.float32, np.float32, np.int64, np.int64, object, object)
    (result,) = [np.asarray(given, dtype) for given, dtype in zip(spellings, dtypes) if given is not None]
    return result


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


@kernel("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    height, width = x.shape
    return np.eye(height, width, k, dtype_of(dtype) if dtype else x.dtype)


@kernel("Range", wide=True)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    if start.dtype.kind != "f":
        return np.arange(len(range(first, last, step)), dtype=start.dtype) * step + first  # type: ignore[no-any-return]
    # Floats are summed step by step, as in the operator's function body and in onnxruntime.
    steps = np.full(max(ceil((last - first) / step), 0), step, start.dtype)
    steps[:1] = first
    return steps.cumsum()


@kernel("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size")
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)


@kernel("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = ints(shape)
    if min(sizes, default=0) < -1:
        raise ValueError(f"{sizes} is not a shape")
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    elif 0 in sizes and sizes.count(-1) == 1:  # ONNX forbids it, but onnxruntime takes what the other axes leave over.
        sizes[sizes.index(-1)] = prod(filter(None, x.shape)) // -prod(filter(None, sizes))
    return x.reshape(sizes)


@kernel("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))


@kernel("Squeeze")
def squeeze(x: Array, axes: Any = None) -> Array:
    return x.squeeze(None if axes is None else tuple(ints(axes)))


@kernel("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Array:
    places, shape = ints(axes), list(x.shape)
    if len(places) > 1:
        return np.expand_dims(x, places)
    for place in places:
        shape.insert(axis_of(place, x.ndim + 1), 1)
    return x.reshape(shape)


@kernel("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return x.transpose(perm)


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape))))


@kernel("Tile")
def tile(x: Array, repeats: Array) -> Array:
    if repeats.shape != (x.ndim,):
        raise ValueError(f"repeats of shape {repeats.shape} do not fit rank {x.ndim}")
    return np.tile(x, ints(repeats))


@kernel("Concat")
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis, casting="no")


def split_ranges(length: int, sizes: Any, count: int) -> list[range]:
    if sizes is None or not len(sizes):
        each = -(-length // count)
        sizes = [*[each] * (count - 1), length - each * (count - 1)]
    sizes = ints(sizes)
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise ValueError(f"an axis of {length} cannot be split into {count} parts of {sizes}")
    return [range(end - size, end) for size, end in zip(sizes, accumulate(sizes))]


@kernel("Split")
def split_(x: Array, split: Any = None, *, axis: int, output_count: int, num_outputs: int = 0) -> tuple[Array, ...]:
    axis = axis_of(axis, x.ndim)
    parts = split_ranges(x.shape[axis], split, num_outputs or output_count)
    return tuple([x[along(axis, slice(part.start, part.stop))] for part in parts])


def slices(shape: tuple[int, ...], starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> list[slice]:
    """What `Slice` takes of each axis."""
    starts, index = ints(starts), [slice(None)] * len(shape)
    axes = range(len(starts)) if axes is None else ints(axes)
    steps = [1] * len(starts) if steps is None else ints(steps)
    for axis, start, end, step in zip(axes, starts, ints(ends), steps, strict=True):
        if index[axis].step is not None:
            raise ValueError(f"axis {axis} is sliced twice")
        # Going backwards from before the front, ONNX starts at the first element where Python takes nothing.
        index[axis] = slice(max(start, -shape[axis]), end, step)
    return index


@kernel("Slice")
def slice_(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index: Any = (*slices(x.shape, starts, ends, axes, steps), ...)
    return x[index]  # type: ignore[no-any-return]


def pad_widths(rank: int, pads: Any, axes: Any = None) -> list[tuple[int, int]]:
    pads, widths = ints(pads), [(0, 0)] * rank
    axes = range(rank) if axes is None else ints(axes)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = before, after
    return widths


def padded(x: Array, widths: list[tuple[int, int]], value: Any = 0) -> Array:
    """As `np.pad` with a constant, without its overhead."""
    if not any(map(any, widths)):
        return x
    result = np.full([before + size + after for size, (before, after) in zip(x.shape, widths)], value, x.dtype)
    result[tuple([slice(before, before + size) for size, (before, _) in zip(x.shape, widths)])] = x
    return result


@kernel("Pad")
def pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: Any) -> Array:
    widths = pad_widths(x.ndim, pads, axes)
    if min(ints(pads), default=0) < 0:
        lengths = [size + sum(width) for size, width in zip(x.shape, widths)]
        if min(lengths) < 0:
            raise ValueError(f"pads {ints(pads)} remove more than shape {x.shape} has")
        x = x[tuple([slice(max(-before, 0), max(size + after, 0)) for size, (before, after) in zip(x.shape, widths)])]
        # What is removed beyond the data comes off the padding of the other end.
        added = [length - size for length, size in zip(lengths, x.shape)]
        fronts = [min(max(before, 0), count) for (before, _), count in zip(widths, added)]
        widths = [(front, count - front) for front, count in zip(fronts, added)]
    if mode in ("reflect", "edge", "wrap"):
        return np.pad(x, widths, mode)
    if mode != "constant":
        raise ValueError(f"unknown mode {mode!r}")
    return padded(x, widths, ("" if x.dtype == object else 0) if value is None else np.reshape(value, ()))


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


@kernel("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    height, width = x.shape[-2:]
    diagonal = 0 if k is None else max(-height, min(k.item(), width))
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)
