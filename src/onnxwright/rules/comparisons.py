"""`Where`, and the operators that keep a number between bounds."""

from __future__ import annotations

from math import inf

from onnxwright.analysis.clamps import read_clamp
from onnxwright.analysis.parameters import elements
from onnxwright.ops.element_types import INTEGERS, UP_TO_FLOAT32
from onnxwright.rewrite import Const, Draft, Node, Value, pattern, require


@pattern("Where(Not(p), a, b)", flips_zero=True)
def swap_where_branches(op: Draft, root: Node, p: Value, a: Value, b: Value) -> Value:
    """Where(Not(p), a, b) = Where(p, b, a)

    This may change the sign of a zero, since a runtime may keep that sign from only one of the two sides.
    """
    return op.rebuild(root, p, b, a)


@pattern("Where(p, a, b)", flips_zero=True)
def remove_decided_where(op: Draft, root: Node, p: Const, a: Value, b: Value) -> Value | None:
    """Where(true, a, b) = a and Where(false, a, b) = b"""
    choices = set(elements(p) or ())
    if len(choices) != 1:
        return None
    chosen = a if choices.pop() else b
    require(chosen.shape == root.output.shape, "the other operands enlarge the result")
    return chosen


_CLAMP = "(Relu | Clip | Min | Max)"


@pattern(f"{_CLAMP}(inner := {_CLAMP}(_, ...), ...)", opset=7, flips_zero=True)
def merge_clamps(op: Draft, root: Node, inner: Node) -> Value:
    """Two of Clip, Relu, Min and Max in a row, with constant bounds = one of them"""
    first, second = read_clamp(op, inner), read_clamp(op, root)
    low, high = (min(max(bound, second.low), second.high) for bound in (first.low, first.high))
    if (low, high) == (first.low, first.high):
        return inner.output
    if (low, high) == (second.low, second.high):
        return op.rebuild(root, *[first.x if value is second.x else value for value in root.inputs])
    if first.x.elem_type in INTEGERS:
        return op.Clip(first.x, min=None if low == -inf else low, max=None if high == inf else high)
    require(op.opset >= 11 or first.x.elem_type in UP_TO_FLOAT32, "the bounds would be rounded to float32")
    return op.Clip(first.x, min=float(low), max=float(high))


@pattern("Max(x, 0)", opset=7, flips_zero=True)
def max_as_relu(op: Draft, root: Node, x: Value) -> Value:
    """Max(x, 0) = Relu(x)

    Runtimes apply a `Relu` within the operator before it.
    """
    return op.Relu(x)
