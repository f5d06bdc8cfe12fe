"""Comparisons, choices and clamps."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import dtype_of
from onnxwright.patterns.algebra.guards import FLOATS, NARROW_FLOATS, require_no_pole
from onnxwright.rewrite import Const, Declined, Draft, Node, Value, pattern, require
from onnxwright.rewrite.operands import elements, scalar

_INDICES = frozenset({TensorProto.INT32, TensorProto.INT64})
_OPPOSITE = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual", "LessOrEqual": "Greater", "GreaterOrEqual": "Less"}


def _require_free_zero_sign(op: Draft, where: Node) -> None:
    """onnxruntime's `Where` keeps the sign of a zero from its last input only."""
    require(not op.exact or where.output.elem_type not in FLOATS, "onnxruntime's Where loses the sign of a zero")
    require_no_pole(where.output)


@pattern("Where(Not(p), a, b)")
def swap_where_branches(op: Draft, root: Node, p: Value, a: Value, b: Value) -> Value:
    """Where(Not(p), a, b) = Where(p, b, a)"""
    _require_free_zero_sign(op, root)
    return op.rebuild(root, p, b, a)  # type: ignore[no-any-return]


@pattern("Where(p, a, b)")
def remove_decided_where(op: Draft, root: Node, p: Const, a: Value, b: Value) -> Value | None:
    """Where(true, a, b) = a and Where(false, a, b) = b"""
    choices = set(elements(p) or ())
    if len(choices) != 1:
        return None
    chosen = a if choices.pop() else b
    require(chosen.shape == root.output.shape, "the other operands enlarge the result")
    _require_free_zero_sign(op, root)
    return chosen


@pattern(f"Not(test := ({' | '.join(_OPPOSITE)})(a, b))", opset=12)
def invert_comparison(op: Draft, test: Node, a: Value, b: Value) -> Value:
    """Not(a < b) = a >= b, on integers"""
    require(a.elem_type in _INDICES, "NaN fails both comparisons")
    return op.call(_OPPOSITE[test.op], a, b)  # type: ignore[no-any-return]


@pattern("Or(test := (Less | Greater)(a, b), Equal(a, b))", opset=12)
def merge_comparisons(op: Draft, test: Node, a: Value, b: Value) -> Value:
    """a < b or a == b = a <= b"""
    require(a.elem_type in _INDICES | {TensorProto.FLOAT}, "runtimes may lack the kernel")
    return op.call(f"{test.op}OrEqual", a, b)  # type: ignore[no-any-return]


class Clamp(NamedTuple):
    x: Value
    low: float
    high: float


def read_clamp(op: Draft, node: Node) -> Clamp:
    """A `Relu`, `Clip`, `Min` or `Max` with constant scalar bounds."""
    x, *bounds = sorted(filter(None, node.inputs), key=lambda value: value.const is not None)
    if node.op == "Relu":
        return Clamp(x, 0, inf)
    if node.op == "Clip":
        require(x is node.inputs[0], "a bound is not constant")
        # An omitted bound is the type's largest number, to which infinity is clipped.
        largest = float(np.finfo(dtype_of(x.elem_type)).max) if x.elem_type in FLOATS else inf
        low, high = op.get(node, "min"), op.get(node, "max")
        low, high = -largest if low is None else low, largest if high is None else high
    else:
        bound = scalar(bounds[0], node) if len(bounds) == 1 else None
        if bound is None:
            raise Declined("a bound is not a constant scalar")
        low, high = (bound, inf) if node.op == "Max" else (-inf, bound)
    require(low <= high, "the bounds cross, or are NaN")
    return Clamp(x, low, high)


_CLAMP = "(Relu | Clip | Min | Max)"


@pattern(f"{_CLAMP}(inner := {_CLAMP}(_, ...), ...)", opset=7, rounds=True)
def merge_clamps(op: Draft, root: Node, inner: Node) -> Value:
    """Clip(Clip(x, a, b), c, d) = Clip(x, Clip(a, c, d), Clip(b, c, d)), and likewise with Relu, Min and Max"""
    first, second = read_clamp(op, inner), read_clamp(op, root)
    require_no_pole(root.output)
    low, high = (min(max(bound, second.low), second.high) for bound in (first.low, first.high))
    if (low, high) == (first.low, first.high):
        return inner.output
    if (low, high) == (second.low, second.high):
        return op.rebuild(root, *[first.x if value is second.x else value for value in root.inputs])  # type: ignore[no-any-return]
    elem_type = first.x.elem_type
    if elem_type in _INDICES and op.opset >= 12:
        return op.Clip(first.x, min=None if low == -inf else low, max=None if high == inf else high)  # type: ignore[no-any-return]
    require(elem_type in (FLOATS if op.opset >= 12 else NARROW_FLOATS), "runtimes may lack the kernel")
    return op.Clip(first.x, min=float(low), max=float(high))  # type: ignore[no-any-return]


@pattern("Max(x, 0)", opset=7, rounds=True)
def max_as_relu(op: Draft, root: Node, x: Value) -> Value:
    """Max(x, 0) = Relu(x), which runtimes fuse with the operator before it"""
    require(x.elem_type in FLOATS, "runtimes may lack the kernel")
    require_no_pole(root.output)
    return op.Relu(x)  # type: ignore[no-any-return]
