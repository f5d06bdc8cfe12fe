"""Where the axes of a tensor go in a view of it, and in broadcasting."""

from __future__ import annotations

from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import Node, Shape, Value


def computed_target(node: Node) -> Value | None:
    """A `Reshape`'s target, if it spells out each size."""
    target = node.input(1) if node.op == "Reshape" else None
    return target if target is not None and target.type.values == node.output.shape else None


def fixed_size(size: Dim | None, what: str) -> int:
    """Returns the size, and declines unless it is a fixed number above 0."""
    if not isinstance(size, int) or size < 1:
        raise Declined(f"{what} cannot be counted")
    return size


def with_rank(shape: Shape, rank: int) -> Shape:
    """The shape as broadcasting sees it: with leading axes of size 1, up to that rank."""
    return (1,) * (rank - len(shape)) + shape


def added_axes(short: Shape, long: Shape) -> list[int] | None:
    """The places at which axes of size 1 turn `short` into `long`, or None if they cannot."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        kept = axis - len(axes)
        if kept == len(short) or short[kept] != size:
            if size != 1:
                return None
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def broadcast_in_view(shape: Shape, before: Shape, after: Shape) -> Shape:
    """Given an operand of `shape` that broadcasts to `before`, the shape that it needs for the view `after`."""
    if shape == before:
        return after
    tail = shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]
    if not tail or before[-len(tail) :] == after[-len(tail) :]:
        return shape if len(shape) <= len(after) else tail
    aligned = list(with_rank(shape, len(before)))
    if (axes := added_axes(before, after)) is not None:
        for axis in axes:
            aligned.insert(axis, 1)
        return tuple(aligned)
    if (axes := added_axes(after, before)) is not None:
        return tuple([size for axis, size in enumerate(aligned) if axis not in axes])
    raise Declined("an operand broadcasts along axes that the view regroups")
