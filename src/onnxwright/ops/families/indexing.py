"""Operators that read or write elements by position."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim, Expr
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, leading, not_onto_last
from onnxwright.ops.call import Call, replaced, same_shape
from onnxwright.ops.contents import INT64, filled, from_grid, grid, integers, is_small
from onnxwright.ops.kernels import along, axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.scalars import select
from onnxwright.ops.spelling import NO_END, became_inputs
from onnxwright.ops.traits import DISCONTINUOUS, MOVES_DATA, NEVER_ROUNDS, declare

declare("Compress Gather GatherElements GatherND Slice", MOVES_DATA)
declare("Scatter ScatterElements ScatterND TopK Trilu", NEVER_ROUNDS)
declare("NonZero", NEVER_ROUNDS, DISCONTINUOUS)

became_inputs("Slice", starts=(1, 10), ends=(2, 10), axes=(3, 10), steps=(4, 10))
became_inputs("TopK", k=(1, 10))


_BEYOND = 2**62
"""No size is this large."""

_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


# Shapes and axes


@shape_rule("Gather")
def infer_gather(call: Call) -> Type:
    data, indices, shape = call.input(), call.input(1).values, call.shape()
    axis = call.axis(call.attrs.get("axis", 0), len(shape))
    result = replaced(shape, axis, *call.shape(1))
    if indices and integers(indices):
        call.require_at_least(shape[axis], max(max(indices) + 1, -min(indices)))
        if data.values is not None:
            return filled(data.elem_type, result, grid(data).take(indices, axis).ravel().tolist())
    return tensor_type(data.elem_type, result)


@axis_rule("Gather")
def gather_axes(call: Call, output: Shape) -> Axes:
    rank, count = len(call.shape()), len(call.shape(1))
    axis = call.axis(call.attrs.get("axis", 0), rank)
    after = tuple([(label,) for label in range(len(output))])
    before = (*after[:axis], tuple(range(axis, axis + count)), *after[axis + count :])
    return Axes(
        links=(before, after),
        naming={"axis": axis},
        accepts=not_onto_last([axis] if count else [], output),
        is_slow=lambda perm: count > 0 and perm[-1] == axis != rank - 1,
        inputs={0: (*range(axis), None, *range(axis + count, len(output))), 1: before[axis]},
    )


@shape_rule("GatherElements")
def infer_gather_elements(call: Call) -> Type:
    return tensor_type(call.elem_type, call.input(1).shape)


@axis_rule("GatherElements", "ScatterElements")
def indexed_element_axes(call: Call, output: Shape) -> Axes:
    """The indices may cover only the start of the other axes too."""
    axis, count = call.axis(call.attrs.get("axis", 0), len(output)), len(call.inputs)
    mixed = [at for at, sizes in enumerate(zip(*map(call.shape, range(count)))) if at == axis or len(set(sizes)) > 1]
    return Axes(count, naming={"axis": axis}, permutes=False, mixed=mixed)


@shape_rule("GatherND")
def infer_gather_nd(call: Call) -> Type:
    shape, indices = call.shape(), call.shape(1)
    call.require(indices, "the indices are a scalar")
    if not isinstance(indices[-1], int):
        return tensor_type(call.elem_type, None)
    used = call.attrs.get("batch_dims", 0) + indices[-1]
    call.require(used <= len(shape), f"it indexes {used} axes at rank {len(shape)}")
    return tensor_type(call.elem_type, (*indices[:-1], *shape[used:]))


@shape_rule("Slice")
def infer_slice(call: Call) -> Type:
    x, shape = call.input(), list(call.shape())
    starts, ends = call.parameter("starts") or (), call.parameter("ends") or ()
    axes, steps = call.parameter("axes") or range(len(starts)), call.parameter("steps") or (1,) * len(starts)
    call.require(
        len(starts) == len(ends) == len(axes) == len(steps), "its starts, ends, axes and steps differ in number"
    )
    if not integers(axes):
        return tensor_type(x.elem_type, call.fresh_shape(len(shape)))
    elements = None if x.values is None else grid(x)
    for listed, start, end, step in zip(axes, starts, ends, steps):
        axis = call.axis(listed, len(shape))
        first, count = _span(call, shape[axis], start, end, step)
        shape[axis] = count
        if elements is not None and isinstance(first, int) and isinstance(count, int):
            elements = elements.take([first + i * step for i in range(count)], axis)
        else:
            elements = None
    return tensor_type(x.elem_type, tuple(shape)) if elements is None else from_grid(x.elem_type, elements)


@axis_rule("Slice")
def slice_axes(call: Call, output: Shape) -> Axes:
    listed = call.parameter("axes") or range(len(call.parameter("starts") or ()))
    axes = [call.axis(axis, len(output)) for axis in listed]
    return Axes(naming={"axes": axes}, mixed=axes)


def _span(call: Call, size: Dim, start: Dim | None, end: Dim | None, step: Any) -> tuple[Dim | None, Dim]:
    """The first index that a slice takes along an axis, and how many it takes."""
    call.require(step != 0, "a step is 0")
    if start is None or end is None or step is None or not (isinstance(step, int) or call.is_positive(step)):
        return None, call.fresh()
    if isinstance(step, Expr) or step > 0:
        first = call.maximum(_position(call, start, size), 0)
        last = size if end in NO_END else call.minimum(_position(call, end, size), size)
        return first, dims.ceil_div(call.maximum(last - first, 0), step)
    call.is_contested |= isinstance(size, int)
    first = call.minimum(call.maximum(_position(call, start, size), 0), size - 1)
    if end in NO_END:
        # onnxruntime takes everything here, and the specification nothing. Inference then leaves the size open.
        count = dims.ceil_div(first + 1, -step)
        return None, count if isinstance(count, int) and isinstance(size, int) else call.fresh()
    last = call.maximum(_position(call, end, size), -1)
    return first, dims.ceil_div(call.maximum(first - last, 0), -step)


def _position(call: Call, index: Dim, size: Dim) -> Dim:
    """An index counted from the front. It may still lie outside the axis."""
    if isinstance(index, int) and abs(index) >= _BEYOND:
        return size if index > 0 else -1
    if call.proves_ge(index, 0):
        return index
    if call.proves_ge(0, index) and call.is_positive(-index):
        return index + size
    if call.is_positive(index + 1):
        return index
    return select(call.step(-index), index + size, index)  # type: ignore[no-any-return]


@shape_rule("ScatterND")
def infer_scatter_nd(call: Call) -> Type:
    data, indices, updates = call.given
    if not (is_small(data.shape) and integers(indices.values) and updates.values is not None):
        return same_shape(call)
    rows, elements = grid(indices).astype(np.int64), grid(data)
    rows = rows.reshape(-1, rows.shape[-1])
    within = rows.shape[1] <= elements.ndim and ((rows >= 0) & (rows < elements.shape[: rows.shape[1]])).all()
    if call.attrs.get("reduction", "none") != "none" or not within or len(np.unique(rows, axis=0)) < len(rows):
        return same_shape(call)
    elements[tuple(rows.T)] = grid(updates).reshape(len(rows), *elements.shape[rows.shape[1] :])
    return from_grid(data.elem_type, elements)


shape_rule("ReverseSequence", "Scatter", "ScatterElements", "TensorScatter", "Trilu")(same_shape)


@axis_rule("Trilu")
def triangle_axes(call: Call, output: Shape) -> Axes:
    return in_fixed_order({0: leading(len(output) - 2, len(output))})


@axis_rule("TopK")
def top_k_axes(call: Call, output: Shape) -> Axes:
    axis = call.axis(call.attrs.get("axis", -1), len(output))
    return Axes(naming={"axis": axis}, permutes=False, mixed=[axis])


@shape_rule("TopK")
def infer_top_k(call: Call) -> list[Type]:
    shape = call.shape()
    axis = call.axis(call.attrs.get("axis", -1), len(shape))
    result = replaced(shape, axis, call.size((call.parameter("k") or (None,))[0]))
    return [tensor_type(call.elem_type, result), tensor_type(INT64, result)]


@shape_rule("NonZero")
def infer_non_zero(call: Call) -> Type:
    shape = call.input().shape
    # For a scalar, the specification gives no rows and onnxruntime one.
    call.is_contested = shape == ()
    return tensor_type(INT64, (len(shape) if shape else call.fresh(), call.fresh()))


@shape_rule("Compress")
def infer_compress(call: Call) -> Type:
    if "axis" not in call.attrs:
        return tensor_type(call.elem_type, (call.fresh(),))
    shape = call.shape()
    return tensor_type(call.elem_type, replaced(shape, call.axis(call.attrs["axis"], len(shape)), call.fresh()))


@shape_rule("Unique")
def infer_unique(call: Call) -> list[Type]:
    count = call.fresh()
    if "axis" in call.attrs:
        shape = call.shape()
        axis = call.axis(call.attrs["axis"], len(shape))
        result, total = replaced(shape, axis, count), shape[axis]
    else:
        result, total = (count,), call.fresh() if call.input().shape is None else dims.product(call.shape())
    return [tensor_type(call.elem_type, result), *[tensor_type(INT64, (size,)) for size in (count, total, count)]]


# Kernels


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    # Unlike `take`, indexing does not first copy a view whole.
    return x[(*along(axis_of(axis, x.ndim), indices), ...)]


def _element_index(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of rank {indices.ndim} do not fit data of rank {x.ndim}")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


@kernel("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_index(x, indices, axis)]


@kernel("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    index: Any = (*batches, *np.moveaxis(indices, -1, 0), ...)
    return x[index]  # type: ignore[no-any-return]


def _scatter(x: Array, index: Any, updates: Array, reduction: str) -> Array:
    if reduction == "mean":  # of the element and its updates; integers are summed without bound, and round down
        wide = object if x.dtype.kind in "iu" else np.float64
        total = _scatter(x.astype(wide), index, updates.astype(wide), "add")
        count = _scatter(np.ones(x.shape, wide), index, np.ones(updates.shape, wide), "add")
        return np.asarray(total // count if wide is object else total / count).astype(x.dtype)
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    else:
        _REDUCTIONS[reduction].at(result, index, updates)
    return result


@kernel("ScatterElements", "Scatter")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none") -> Array:
    return _scatter(x, _element_index(x, indices, axis), updates, reduction)


@kernel("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return _scatter(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@kernel("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, axis)


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)


@kernel("TopK", wide=True)
def top_k(x: Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    """Among equals, the lower index comes first."""
    axis, count = axis_of(axis, x.ndim), np.asarray(k).item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis, kind="stable")[along(axis, slice(count))].astype(np.int64)
    return np.take_along_axis(x, order, axis), order


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    source = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    steps = np.arange(len(source))[:, None]
    result = source[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(prod(lengths.shape))]
    return np.moveaxis(result, (0, 1), (time_axis, batch_axis))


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


@kernel("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    height, width = x.shape[-2:]
    diagonal = 0 if k is None else max(-height, min(k.item(), width))
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)
