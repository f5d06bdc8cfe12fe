"""Recognizes means and variances in the spellings that exporters use."""

from __future__ import annotations

from math import isclose
from typing import NamedTuple

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by, squared, unscaled, unviewed
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.views import with_rank
from onnxwright.dim import product
from onnxwright.ir import Node, Value
from onnxwright.ops.traits import ARG_REDUCTIONS, POOLS


class Moment(NamedTuple):
    """The mean of `x` over some axes, or that of its squares."""

    x: Value
    axes: tuple[int, ...]
    is_second: bool

    def lines_up(self, value: Value) -> bool:
        """Whether this value, which holds the moment, broadcasts back onto the elements that it came from."""
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.x.shape))
        return with_rank(value.shape, len(shape)) == shape


def axes_reduced_by(context: Context, node: Node) -> tuple[int, ...]:
    """The axes over which a reduction or a global pool combines elements, in ascending order."""
    if node.op in ARG_REDUCTIONS:
        return (context.get(node, "axis"),)
    if node.op in POOLS:
        return tuple(range(2, node.operand().rank))
    if listed := context.get(node, "axes"):
        return tuple(sorted(set(listed)))
    return () if node.attrs.get("noop_with_empty_axes") else tuple(range(node.operand().rank))


def moment_of(context: Context, value: Value) -> Moment | None:
    total, scale = unscaled(unviewed(value))
    node = made_by(unviewed(total), "ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool")
    if node is None:
        return None
    x, axes = node.operand(), axes_reduced_by(context, node)
    if not axes:
        return None
    count = product([x.shape[axis] for axis in axes]) if "Sum" in node.op else 1
    if not (isinstance(count, int) and isclose(scale * count, 1, rel_tol=2e-7)):
        return None
    if node.op == "ReduceSumSquare":
        return Moment(x, axes, True)
    base = squared(x.producer)
    return Moment(base or x, axes, base is not None)


def is_mean(context: Context, value: Value, x: Value, axes: tuple[int, ...]) -> bool:
    found = moment_of(context, value)
    return found is not None and found == (x, axes, False) and found.lines_up(value)


def uncentred(context: Context, value: Value, axes: tuple[int, ...]) -> Value | None:
    """Returns x if the value is `x - mean(x)`."""
    if difference := made_by(value, "Sub"):
        x, mean = difference.operands
        if is_mean(context, mean, x, axes):
            return x
    return None


def variance_of(context: Context, value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """Returns x and the axes if the value is `mean((x - mean(x))²)` or `mean(x²) - mean(x)²`, perhaps clamped at 0."""
    if found := moment_of(context, value):
        x = uncentred(context, found.x, found.axes) if found.is_second else None
        return x and (x, found.axes)
    value = unviewed(value)
    if clamp := made_by(value, "Relu", "Max"):
        varying = [operand for operand in clamp.operands if scalar(operand, clamp) != 0]
        value = unviewed(varying[0]) if len(varying) == 1 else value
    if difference := made_by(value, "Sub"):
        squares, mean_squared = difference.operands
        second, mean = moment_of(context, squares), squared(mean_squared.producer)
        is_aligned = second and second.is_second and mean and squares.shape == mean_squared.shape
        if second and mean and is_aligned and moment_of(context, mean) == (second.x, second.axes, False):
            return second.x, second.axes
    return None
