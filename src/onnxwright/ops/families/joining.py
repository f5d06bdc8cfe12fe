"""Operators that join, split, pad or repeat tensors along axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.dim.expr import from_terms
from onnxwright.errors import LimitError
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule
from onnxwright.ops.call import Call, Unknown, common_elem_type, replaced
from onnxwright.ops.contents import from_grid, grid, integers, is_small
from onnxwright.ops.facts import Forbidden
from onnxwright.ops.kernels import along, axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import KEEPS_AXES, MOVES_DATA, NEVER_ROUNDS, declare

declare("Concat Split Tile", MOVES_DATA)
declare("Pad", NEVER_ROUNDS, KEEPS_AXES)

became_inputs("Pad", pads=(1, 11), value=(2, 11), axes=(3, 18))
became_inputs("Split", split=(1, 13))


_MAX_OPEN_PARTS = 10
"""If the inputs' sizes on another axis differ by formulas longer than this, the result gets a new symbol."""


# Shapes and axes


@shape_rule("Concat")
def infer_concat(call: Call) -> Type:
    return concatenated(call, call.given, call.attrs["axis"])


def concatenated(call: Call, parts: list[Type], axis: int) -> Type:
    elem_type = common_elem_type(call, parts)
    rank = next((len(part.shape) for part in parts if part.shape is not None), None)
    if rank is None:
        raise Unknown
    axis = call.axis(axis, rank)
    # All parts of unknown shape count as one, in the place of the first.
    shapes = [part.shape for part in parts if part.shape is not None]
    if len(shapes) < len(parts):
        shapes.insert([part.shape for part in parts].index(None), call.fresh_shape(rank))
    for shape in shapes:
        call.require(len(shape) == rank, f"the ranks {rank} and {len(shape)} must be equal")
    distinct = list(dict.fromkeys(shapes))
    agree = len({replaced(shape, axis) for shape in distinct}) == 1
    frame = distinct[0] if agree else _sizes_off_axis(call, distinct, axis)
    try:
        result = replaced(frame, axis, from_terms([term for shape in shapes for term in dims.terms(shape[axis])]))
    except LimitError:
        result = replaced(frame, axis, call.fresh())
    has_contents = agree and is_small(result) and any(part.values is not None for part in parts)
    if has_contents and all(is_small(part.shape) for part in parts):
        return from_grid(elem_type, np.concatenate([grid(part) for part in parts], axis))
    return tensor_type(elem_type, result)


def _sizes_off_axis(call: Call, shapes: list[Shape], axis: int) -> Shape:
    """The sizes on the other axes. onnxruntime checks only inputs that have elements, or else takes the first."""
    first = shapes[0]
    others = [i for i in range(len(first)) if i != axis]
    live = [shape for shape in shapes if 0 not in shape]
    call.is_contested = call.op == "Concat" and len(live) < len(shapes)  # onnx checks empty inputs too.
    for i in others:
        numbers = list(dict.fromkeys([shape[i] for shape in live if isinstance(shape[i], int)]))
        if len(numbers) > 1:
            raise Forbidden(f"the sizes {numbers[0]} and {numbers[1]} must be equal")
    full = [shape for shape in live if all(call.proves_ge(size, 1) for size in shape)]
    if full:
        return tuple(
            reduce(call.require_equal, [shape[i] for shape in full]) if i != axis else 0 for i in range(len(first))
        )
    if all(_empties_all(call, size, live) or call.is_positive(size) for size in first):
        return first  # If it is empty, so are all.
    return tuple([_size_off_axis(call, first, live, i) if i != axis else 0 for i in range(len(first))])


def _size_off_axis(call: Call, first: Shape, live: list[Shape], i: int) -> Dim:
    """The size on axis `i` of any input that has elements, or else that of the first input."""
    if all(shape[i] == first[i] for shape in live):
        return first[i]
    if sum(size.length for shape in live for size in shape if not isinstance(size, int)) > _MAX_OPEN_PARTS:
        return call.fresh()
    size = reduce(call.maximum, [shape[i] * call.step(dims.product(replaced(shape, i))) for shape in live])
    return size if all(map(call.is_positive, replaced(first, i))) else call.maximum(size, first[i] * (1 - size))


def _empties_all(call: Call, size: Dim, shapes: list[Shape]) -> bool:
    return all(size in shape or call.facts.proves_zero_with(size, dims.product(shape)) for shape in shapes)


@shape_rule("Split")
def infer_split(call: Call) -> list[Type]:
    shape, count = call.shape(), call.output_count
    axis = call.axis(call.attrs.get("axis", 0), len(shape))
    total, listed = shape[axis], call.parameter("split")
    if listed:
        call.require(len(listed) == count, f"it has {len(listed)} sizes for {count} outputs")
        sizes = [call.size(size) for size in listed]
        call.require_equal(total, sum(sizes))
    elif "num_outputs" in call.attrs:
        chunk = dims.ceil_div(total, count)
        sizes = [*[chunk] * (count - 1), total - chunk * (count - 1)]
    else:
        call.require(isinstance(total, dims.Expr) or not total % count, f"{total} cannot be split into {count} parts")
        sizes = [total // count] * count
    return pieces(call.input(), axis, sizes)


@axis_rule("Concat", "Split")
def joining_axes(call: Call, output: Shape) -> Axes:
    operands = len(call.inputs) if call.op == "Concat" else 1
    axis = call.axis(call.attrs.get("axis", 0), len(output))
    return Axes(operands, naming={"axis": axis}, mixed=[axis])


def pieces(whole: Type, axis: int, sizes: Sequence[Dim]) -> list[Type]:
    assert whole.shape is not None
    if whole.values is not None and integers(sizes):
        cuts = np.cumsum(np.array(sizes[:-1], int))
        return [from_grid(whole.elem_type, piece) for piece in np.split(grid(whole), cuts, axis)]
    return [tensor_type(whole.elem_type, replaced(whole.shape, axis, size)) for size in sizes]


@shape_rule("Pad")
def infer_pad(call: Call) -> Type:
    x, shape = call.input(), list(call.shape())
    try:
        axes = [call.axis(axis, len(shape)) for axis in call.parameter("axes") or range(len(shape))]
        pads = call.parameter("pads") or ()
    except Unknown:
        return tensor_type(x.elem_type, call.fresh_shape(len(shape)))
    call.require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        shape[axis] = call.size(None if before is None or after is None else shape[axis] + before + after)
    is_plain = call.opset >= 11 and call.attrs.get("mode", "constant") == "constant" and len(shape) == 1
    if is_plain and x.values and is_small(tuple(shape)) and integers(pads) and min(pads) >= 0:
        fill = call.scalar(2) if call.has(2) else 0 if integers(x.values) else None
        return from_grid(x.elem_type, np.array([*[fill] * pads[0], *x.values, *[fill] * pads[1]], object))
    return tensor_type(x.elem_type, tuple(shape))


@axis_rule("Pad")
def pad_axes(call: Call, output: Shape) -> Axes | None:
    if listed := call.parameter("axes"):
        axes = [call.axis(axis, len(output)) for axis in listed]
        return Axes(naming={"axes": axes}, mixed=axes)
    pads = call.parameter("pads") or ()
    padded = {index % len(output) for index, count in enumerate(pads) if count != 0}
    return Axes(listing=["pads"], mixed=padded) if len(pads) == 2 * len(output) else None


@shape_rule("Tile")
def infer_tile(call: Call) -> Type:
    x = call.input()
    repeats = call.sizes(1) if is_small(call.input(1).shape) else call.fresh_shape(len(call.shape()))
    shape = tuple([size * times for size, times in zip(call.shape(0, len(repeats)), repeats)])
    if x.values and is_small(shape):
        return from_grid(x.elem_type, np.tile(grid(x), np.array(repeats, int)))
    return tensor_type(x.elem_type, shape)


@axis_rule("Tile")
def tile_axes(call: Call, output: Shape) -> Axes | None:
    if call.shape(1) != (len(output),):
        return None
    return Axes(listing=[1], mixed=[axis for axis, count in enumerate(call.elements(1)) if count != 1])


# Kernels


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
