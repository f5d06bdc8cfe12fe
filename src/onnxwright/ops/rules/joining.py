"""Operators that join, split, pad or repeat tensors along axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.dim.expr import from_terms
from onnxwright.errors import LimitError
from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule
from onnxwright.ops.call import Call, Unknown, replaced
from onnxwright.ops.contents import from_grid, grid, integers, is_small
from onnxwright.ops.facts import Forbidden
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules.elementwise import common_elem_type

_MAX_OPEN_PARTS = 10
"""Where the shapes that differ off the axis have more unknown parts than this, the result is not worth a formula."""


@shape_rule("Concat")
def concat(call: Call) -> Type:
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
    frame = distinct[0] if agree else _frame(call, distinct, axis)
    try:
        result = replaced(frame, axis, from_terms([term for shape in shapes for term in dims.terms(shape[axis])]))
    except LimitError:
        result = replaced(frame, axis, call.fresh())
    has_contents = agree and is_small(result) and any(part.values is not None for part in parts)
    if has_contents and all(is_small(part.shape) for part in parts):
        return from_grid(elem_type, np.concatenate([grid(part) for part in parts], axis))
    return tensor_type(elem_type, result)


def _frame(call: Call, shapes: list[Shape], axis: int) -> Shape:
    """The sizes off the axis. onnxruntime checks only inputs that have elements, and follows the first if none has."""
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
    """That of any input that has elements, or else that of the first."""
    if all(shape[i] == first[i] for shape in live):
        return first[i]
    if sum(size.length for shape in live for size in shape if not isinstance(size, int)) > _MAX_OPEN_PARTS:
        return call.fresh()
    size = reduce(call.maximum, [shape[i] * call.step(dims.product(replaced(shape, i))) for shape in live])
    return size if all(map(call.is_positive, replaced(first, i))) else call.maximum(size, first[i] * (1 - size))


def _empties_all(call: Call, size: Dim, shapes: list[Shape]) -> bool:
    return all(size in shape or call.facts.proves_zero_with(size, dims.product(shape)) for shape in shapes)


@shape_rule("Split")
def split(call: Call) -> list[Type]:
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
def pad(call: Call) -> Type:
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
def tile(call: Call) -> Type:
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
