"""Means and variances, however they are spelled."""

from __future__ import annotations

from math import isclose
from typing import NamedTuple

from onnxwright.dim import product
from onnxwright.patterns.algebra.guards import made_by
from onnxwright.patterns.transformers.reading import operands, padded, unscaled, unviewed
from onnxwright.rewrite import Draft, Value
from onnxwright.rewrite.operands import scalar


class Moment(NamedTuple):
    """The mean of `x` over some axes, or that of its squares."""

    x: Value
    axes: tuple[int, ...]
    is_second: bool

    def lines_up(self, value: Value) -> bool:
        """Whether this value, which holds the moment, broadcasts back onto the elements that it came from."""
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(self.x.shape))
        return padded(value.shape, len(shape)) == shape


def moment_of(op: Draft, value: Value) -> Moment | None:
    total, scale = unscaled(unviewed(value))
    node = made_by(unviewed(total), "ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool")
    if node is None:
        return None
    x = operands(node)[0]
    axes = tuple(range(2, x.rank)) if node.op == "GlobalAveragePool" else op.get(node, "axes")
    if not axes and node.attrs.get("noop_with_empty_axes"):
        return None
    axes = tuple(sorted(set(axes or range(x.rank))))
    count = product([x.shape[axis] for axis in axes]) if "Sum" in node.op else 1
    if not (isinstance(count, int) and isclose(scale * count, 1, rel_tol=2e-7)):
        return None
    if node.op == "ReduceSumSquare":
        return Moment(x, axes, True)
    base = _square_root(x)
    return Moment(base or x, axes, base is not None)


def _square_root(value: Value) -> Value | None:
    if node := made_by(value, "Mul", "Pow"):
        first, second = operands(node)
        if first is second if node.op == "Mul" else scalar(second, node) == 2:
            return first
    return None


def is_mean(op: Draft, value: Value, x: Value, axes: tuple[int, ...]) -> bool:
    found = moment_of(op, value)
    return found is not None and found == (x, axes, False) and found.lines_up(value)


def uncentred(op: Draft, value: Value, axes: tuple[int, ...]) -> Value | None:
    """x, if the value is `x - mean(x)`."""
    if difference := made_by(value, "Sub"):
        x, mean = operands(difference)
        if is_mean(op, mean, x, axes):
            return x
    return None


def variance_of(op: Draft, value: Value) -> tuple[Value, tuple[int, ...]] | None:
    """x and the axes, if the value is `mean((x - mean(x))²)`, or `mean(x²) - mean(x)²` kept from falling below 0."""
    if found := moment_of(op, value):
        x = uncentred(op, found.x, found.axes) if found.is_second else None
        return x and (x, found.axes)
    value = unviewed(value)
    if clamp := made_by(value, "Relu", "Max"):
        varying = [operand for operand in operands(clamp) if scalar(operand, clamp) != 0]
        value = unviewed(varying[0]) if len(varying) == 1 else value
    if difference := made_by(value, "Sub"):
        squares, squared = operands(difference)
        second, mean = moment_of(op, squares), _square_root(squared)
        is_aligned = second and second.is_second and mean and squares.shape == squared.shape
        if second and mean and is_aligned and moment_of(op, mean) == (second.x, second.axes, False):
            return second.x, second.axes
    return None
