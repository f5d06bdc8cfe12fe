"""The simplest node that shows a tensor's elements in another shape, or a part of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from onnxwright.analysis.slices import Cut
from onnxwright.analysis.views import added_axes
from onnxwright.dim import Dim, exact_div, product
from onnxwright.errors import Declined
from onnxwright.ir import Shape, Value

if TYPE_CHECKING:
    from onnxwright.rewrite.draft import Draft


def constant_view(op: Draft, x: Value, shape: Shape) -> Value | None:
    """`x` in that shape, which must hold as many elements, if that needs no sizes at run time."""
    source, result = x.type.shape, None
    if source == shape:
        return x
    if x.const is None and not op.supports("Reshape", x.type.elem_type):
        return None
    if source is not None and (axes := added_axes(source, shape)):
        result = op.Unsqueeze(x, axes=axes)
        is_avoided = result.producer and op.target.avoids.objection_to(result.producer, op.opset)
        if is_avoided and (target := constant_target(op, source, shape)) is not None:
            result = op.Reshape(x, target)
    elif source is not None and (axes := added_axes(shape, source)):
        result = op.Squeeze(x, axes=axes)
    elif (target := constant_target(op, source or (), shape)) is not None:
        result = op.Reshape(x, target)
    elif source is not None and len(shape) == 2:
        halves = ((product(source[:axis]), product(source[axis:])) for axis in range(len(source) + 1))
        axis = next((axis for axis, found in enumerate(halves) if found == shape), None)
        result = None if axis is None else op.Flatten(x, axis=axis)
    return result


def require_view(op: Draft, x: Value, shape: Shape) -> Value:
    """Like `constant_view`, but it declines."""
    if result := constant_view(op, x, shape):
        return result
    raise Declined("it would need sizes at run time")


def runtime_view(op: Draft, x: Value, shape: Shape, sizes: Value) -> Value:
    """`x` in the shape that the vector `sizes` holds."""
    source = x.type.shape or ()
    # A size of 0 would copy the input's, which is harmless only where that is 0 too.
    if 0 not in shape and all(
        (axis < len(source) and exact_div(source[axis], size) is not None) or op.proves_ge(size, 1)
        for axis, size in enumerate(shape)
    ):
        return op.Reshape(x, sizes)
    if op.opset < 14:
        raise Declined("a size may be 0, which this opset's Reshape reads as a copy")
    return op.Reshape(x, sizes, allowzero=1)


def constant_target(op: Draft, source: Shape, shape: Shape) -> list[int] | None:
    """A `Reshape` target in which 0 copies a size and -1 stands for the rest, which is only defined beside no zeros."""
    target = [_entry(source, axis, size) for axis, size in enumerate(shape)]
    if -1 not in target:
        return target
    others = [size for size, entry in zip(shape, target) if entry != -1]
    return target if len(others) == len(shape) - 1 and all(op.proves_ge(size, 1) for size in others) else None


def _entry(source: Shape, axis: int, size: Dim) -> int:
    if isinstance(size, int) and size > 0:
        return size
    return 0 if source[axis : axis + 1] == (size,) else -1


def sliced(op: Draft, x: Value, cuts: Mapping[int, Cut]) -> Value:
    """`x` within constant bounds."""
    if not cuts:
        return x
    axes = sorted(cuts)
    starts, ends, steps = map(list, zip(*map(cuts.__getitem__, axes)))
    return op.Slice(x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)
