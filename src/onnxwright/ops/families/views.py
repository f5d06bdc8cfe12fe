"""Operators that show the same elements in another shape or order."""

from __future__ import annotations

from math import prod
from typing import Any, cast

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim, Expr
from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, not_onto_last
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.contents import filled, from_grid, grid, is_small, spread
from onnxwright.ops.kernels import axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.shuffles import common_factors, inverse
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import HOMOGENEOUS, KEEPS_AXES, MOVES_DATA, VIEWS, declare

declare("Flatten Reshape Squeeze Unsqueeze", VIEWS)
declare("Expand Transpose", MOVES_DATA)
declare("Identity", MOVES_DATA, KEEPS_AXES, HOMOGENEOUS)

became_inputs("Squeeze", axes=(1, 13))
became_inputs("Unsqueeze", axes=(1, 13))


_MAX_COPIED = 10
"""The longest expression for a size that a `Reshape` may copy. In a chain, each would double the one before."""


# Shapes and axes


def _view(call: Call, shape: Shape) -> Type:
    x = call.input()
    return filled(x.elem_type, shape, x.values)


@shape_rule("Identity")
def infer_identity(call: Call) -> Type:
    return call.input()


@shape_rule("Reshape")
def infer_reshape(call: Call) -> Type:
    source, target = call.input().shape, call.elements(1)
    call.require(target.count(-1) <= 1, "the target has more than one -1")
    sizes = [_target_size(call, source, axis, entry, -1 in target) for axis, entry in enumerate(target)]
    known = [size for size in sizes if size is not None]
    if -1 in target and call.attrs.get("allowzero"):
        if source is not None and len(known) == len(sizes) - 1 and not all(map(call.is_positive, known)):
            sizes[sizes.index(None)] = _remaining_beside_zeros(call, source, known)
            return _view(call, cast(Shape, tuple(sizes)))
    elif -1 in target:
        for size in known:
            call.require_at_least(size, 1)
    if source is not None and len(known) == len(sizes):
        call.require_equal(dims.product(source), dims.product(known))
    elif source is not None and len(known) == len(sizes) - 1 and all(map(call.is_positive, known)):
        sizes[sizes.index(None)] = _remaining(call, source, known)
    return _view(call, tuple([call.fresh() if size is None else size for size in sizes]))


def _target_size(call: Call, source: Shape | None, axis: int, entry: Dim | None, has_rest: bool) -> Dim | None:
    """What an entry of a `Reshape`'s target stands for, or None if only the element count can tell."""
    if entry is None or entry == -1:
        return None
    if source is not None and source[axis : axis + 1] == (entry,):
        return entry
    if has_rest or isinstance(entry, int):
        call.require_at_least(entry, 0)
    elif not (entry in (source or ()) or call.proves_ge(entry, 0) or call.is_positive(entry + 1)):
        return None
    if call.attrs.get("allowzero") or call.proves_ge(entry, 1):
        return entry
    # A zero copies the input's size.
    if source is None:
        return entry if call.is_positive(entry) else None
    if axis >= len(source):
        return call.require_at_least(entry, 1)
    if entry == 0:
        return source[axis]
    if call.facts.proves_zero_with(entry, source[axis]) or call.is_positive(entry):
        return entry
    copied = source[axis] * (1 - entry)
    return None if isinstance(copied, Expr) and copied.length > _MAX_COPIED else dims.maximum(entry, copied)


def _cancel(source: Shape, divisors: list[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Both without the sizes that they share, which keeps a quotient short."""
    factors, rest = list(source), []
    for divisor in divisors:
        if divisor in factors:
            factors.remove(divisor)
        else:
            rest.append(divisor)
    return factors, rest


def _remaining_beside_zeros(call: Call, source: Shape, divisors: list[Dim]) -> Dim:
    """The specification forbids a -1 beside a literal 0. Exports have it, and onnxruntime then reads each 0 as 1."""
    factors, rest = _cancel(source, divisors)
    has_zero = 1 - dims.product([size for size in divisors if not call.proves_ge(size, 1)])
    return _remaining(
        call, tuple([call.maximum(size, has_zero) for size in factors]), [call.maximum(size, 1) for size in rest]
    )


def _remaining(call: Call, source: Shape, divisors: list[Dim]) -> Dim:
    """The size that a -1 stands for: the element count divided by the other sizes, which are positive."""
    factors, rest = _cancel(source, divisors)
    count, divisor = dims.product(factors), dims.product(rest)
    quotient = dims.exact_div(count, divisor)
    if quotient is None and isinstance(count, int) and isinstance(divisor, int):
        call.require(False, f"{dims.product(source)} elements cannot be split into parts of {dims.product(divisors)}")
    return count // divisor if quotient is None else quotient


@shape_rule("Flatten")
def infer_flatten(call: Call) -> Type:
    axis = call.attrs.get("axis", 1)
    shape = call.input().shape
    if shape is None:
        return tensor_type(call.elem_type, (call.fresh() if axis else 1, call.fresh()))
    axis = axis if axis == len(shape) else call.axis(axis, len(shape))
    return _view(call, (dims.product(shape[:axis]), dims.product(shape[axis:])))


@shape_rule("Squeeze")
def infer_squeeze(call: Call) -> Type:
    shape, listed = call.shape(), call.parameter("axes")
    if not listed:
        if not all(size == 1 or call.facts.proves_ne(size, 1) for size in shape):
            raise Unknown
        if listed is not None and 1 in shape:
            raise Unknown  # Runtimes disagree on whether an empty list means all axes.
        return _view(call, tuple([size for size in shape if size != 1]))
    axes = [call.axis(axis, len(shape)) for axis in listed]
    for axis in axes:
        call.require_equal(shape[axis], 1)
    return _view(call, tuple([size for axis, size in enumerate(shape) if axis not in axes]))


@shape_rule("Unsqueeze")
def infer_unsqueeze(call: Call) -> Type:
    shape, listed = list(call.shape()), call.parameter("axes") or ()
    rank = len(shape) + len(listed)
    if None in listed:
        return tensor_type(call.elem_type, call.fresh_shape(rank))
    axes = {call.axis(axis, rank) for axis in listed}
    call.require(len(axes) == len(listed), "an axis is listed twice")
    for axis in sorted(axes):
        shape.insert(axis, 1)
    return _view(call, tuple(shape))


@axis_rule("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def view_axes(call: Call, output: Shape) -> Axes | None:
    factors = common_factors(call.shape(), output)
    if factors is None:
        return None
    before = [[i for i, factor in enumerate(factors) if factor.before == axis] for axis in range(len(call.shape()))]
    after = [[i for i, factor in enumerate(factors) if factor.after == axis] for axis in range(len(output))]
    return Axes(links=(tuple(map(tuple, before)), tuple(map(tuple, after))), sizes=1 if call.op == "Reshape" else None)


@shape_rule("Transpose")
def infer_transpose(call: Call) -> Type:
    x = call.input()
    perm: Any = call.attrs.get("perm") or range(len(call.shape()))[::-1]
    shape = call.shape(0, len(perm))
    call.require(sorted(perm) == list(range(len(perm))), f"{list(perm)} is no permutation")
    if x.values is not None:
        return from_grid(x.elem_type, grid(x).transpose(perm))
    return tensor_type(x.elem_type, tuple([shape[axis] for axis in perm]))


@axis_rule("Identity", "Transpose")
def transpose_axes(call: Call, output: Shape) -> Axes:
    axes = range(len(output))
    return in_fixed_order({0: axes if call.op == "Identity" else inverse(call.attrs.get("perm") or axes[::-1])})


@shape_rule("Expand")
def infer_expand(call: Call) -> Type:
    x = call.input()
    shape = call.broadcast([call.shape(), call.sizes(1)])
    return filled(x.elem_type, shape, spread(x, shape) if x.values is not None and is_small(shape) else None)


@axis_rule("Expand")
def expand_axes(call: Call, output: Shape) -> Axes:
    sizes = (1,) * (len(output) - len(call.shape())) + call.shape()
    repeated = [axis for axis, size in enumerate(sizes) if size != output[axis]]
    return Axes(listing=[1], accepts=not_onto_last(repeated, output), permutes=call.shape(1) == (len(output),), sizes=1)


# Kernels


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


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
