"""Proves that a tensor holds no NaN and does not overflow, from the constants and the types that it is made of."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from onnxwright.analysis.context import Context
from onnxwright.analysis.moments import axes_reduced_by, moment_of
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.dim import Dim, product
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Value, dtype_of
from onnxwright.ops.element_types import IEEE_FLOATS, float_limits
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.ops.traits import BOUNDED, ELEMENTWISE, MOVES_DATA, NON_EXPANSIVE, TRAILING_NORMALIZATIONS

_DEEPEST = 48
_UNPROVEN = "a NaN or an infinity would be treated differently, and cannot be ruled out"


class Interval(NamedTuple):
    """Bounds on all elements of a tensor. Only the lower one may be infinite, as it is in a mask."""

    low: float
    high: float

    @classmethod
    def around_zero(cls, size: float) -> Interval:
        return cls(-size, size)

    @property
    def size(self) -> float:
        require(isfinite(self.low), _UNPROVEN)
        return max(-self.low, self.high)


class Bounds:
    """Finds an interval for each value, and declines where it can prove none."""

    def __init__(self, context: Context, given: dict[Value, Interval] | None = None, allows_nan: bool = False) -> None:
        """With `allows_nan` a tensor may hold NaN, and its interval bounds the other elements."""
        self._context, self._known, self._allows_nan = context, given or {}, allows_nan

    def of(self, value: Value, depth: int = 0) -> Interval:
        if value not in self._known:
            low, high = self._find(value, depth)
            if value.elem_type in IEEE_FLOATS:
                largest = float(float_limits(value.elem_type).max)
                require(high <= largest, _UNPROVEN)
                low = low if low >= -largest else -inf
            self._known[value] = Interval(low, high)
        return self._known[value]

    def normalized(self, node: Node) -> Interval:
        """Bounds on the results of a normalization that are not NaN. They hold whatever its input."""
        x, *parameters = node.operands
        require(self._context.get(node, "epsilon") > 0, _UNPROVEN)
        scale, *bias = (self.of(value).size for value in parameters)
        return Interval.around_zero(sqrt(_count(x.shape[self._context.get(node, "axis") :])) * scale + sum(bias))

    def _find(self, value: Value, depth: int) -> tuple[float, float]:
        dtype, node = dtype_of(value.elem_type), value.producer
        require(value.elem_type in IEEE_FLOATS or dtype.kind in "biu", _UNPROVEN)
        if value.const is not None:
            if not value.const.is_small and (found := magnitude(value.const)).is_finite:
                return Interval.around_zero(found.largest)
            array = value.const.array()
            return (float(array.min()), float(array.max())) if array.size else (0, 0)
        if dtype.kind in "biu":
            return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if node is None or depth > _DEEPEST or (value is not node.outputs[0] and node.op != "Split"):
            raise Declined(_UNPROVEN)
        inputs = node.operands
        return self._through(node, inputs, lambda index: self.of(inputs[index], depth + 1))

    def _through(self, node: Node, inputs: list[Value], at: Callable[[int], Interval]) -> tuple[float, float]:
        every = map(at, range(len(inputs)))
        match node.op:
            case "Concat" | "Max" | "Min" | "Where":
                lows, highs = zip(*([at(1), at(2)] if node.op == "Where" else every))
                return (max if node.op == "Max" else min)(lows), max(highs)
            case name if name in MOVES_DATA or name == "Cast":
                return at(0)
            case "Pad" if self._context.get(node, "mode") == "constant":
                fill = self._context.get(node, "value") or 0
                return min(fill, at(0).low), max(fill, at(0).high)
            case "Add" | "Sum":
                lows, highs = zip(*every)
                return sum(lows), sum(highs)
            case "Sub":
                return at(0).low - at(1).high, at(0).high - at(1).low
            case "Relu":
                return 0, max(at(0).high, 0)
            case name if name in NON_EXPANSIVE:
                return Interval.around_zero(at(0).size)
            case name if name in BOUNDED and name in ELEMENTWISE and isfinite(at(0).low):
                return -1, 1
            case "Sqrt" if at(0).low >= 0:
                return sqrt(at(0).low), sqrt(at(0).high)
            case "Div" if self._allows_nan and (count := self._normalized_count(*inputs)):
                return Interval.around_zero(sqrt(count))
            case "Div" | "Reciprocal" if at(-1).low > 1e-30:
                return Interval.around_zero((at(0).size if node.op == "Div" else 1) / at(-1).low)
            case "Mul":
                size = at(0).size * at(1).size
                return 0 if inputs[0] is inputs[1] else -size, size
            case "Pow" if at(1) == (2, 2):
                return 0, at(0).size * at(0).size
            case "ReduceMean" | "ReduceSum" | "ReduceSumSquare" | "GlobalAveragePool":
                count = _count([inputs[0].shape[axis] for axis in axes_reduced_by(self._context, node)])
                size = count * at(0).size * (at(0).size if node.op == "ReduceSumSquare" else 1)
                return 0 if at(0).low >= 0 else -size, size
            case "MatMul" | "Gemm" | "Conv":
                count = _count(inputs[1].shape[1:] if node.op == "Conv" else inputs[0].shape[-1:])
                require(not node.attrs.get("transA"), _UNPROVEN)
                factor = max(1, *[abs(node.attrs.get(name, 1)) for name in ("alpha", "beta")])
                x, w, *bias = (interval.size for interval in every)
                return Interval.around_zero(factor * (count * x * w + sum(bias)))
            case "RotaryEmbedding":
                return Interval.around_zero(at(0).size * max(1, at(1).size + at(2).size))
            case name if name in TRAILING_NORMALIZATIONS and (
                self._allows_nan or at(0).size < 1e15
            ):  # Its sum of squares must not overflow.
                return self.normalized(node)
        raise Declined(_UNPROVEN)

    def _normalized_count(self, x: Value, divisor: Value) -> int | None:
        """The number of elements in the mean, if the divisor is `Sqrt(mean(x²) + epsilon)`."""
        total = made_by(root.operand(), "Add") if (root := made_by(divisor, "Sqrt")) else None
        for mean, epsilon in (total.operands, total.operands[::-1]) if total else ():
            found = moment_of(self._context, mean)
            if found and found.x is x and found.is_second and found.lines_up(mean) and (scalar(epsilon) or 0) > 0:
                return _count([x.shape[axis] for axis in found.axes])
        return None


def _count(sizes: list[Dim] | tuple[Dim, ...]) -> int:
    count = product(sizes)
    if not isinstance(count, int) or not count:
        raise Declined(_UNPROVEN)
    return count
