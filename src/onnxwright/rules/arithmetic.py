"""Removes operands and signs that do nothing, and brings quotients and means to one spelling."""

from __future__ import annotations

from math import inf, isclose, prod

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.affine import MAX_CHANNELS
from onnxwright.analysis.neighbours import read_by
from onnxwright.analysis.parameters import scalar
from onnxwright.ir import dtype_of
from onnxwright.ops.element_types import IEEE_FLOATS, epsilon
from onnxwright.rewrite import Const, Draft, Ints, Node, Value, pattern, require
from onnxwright.target import Idiom

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "Max": -inf, "Min": inf, "And": 1, "Or": 0, "Xor": 0}


def _is_neutral(op: Draft, root: Node, x: Value, c: Value) -> bool:
    tensor = c.const
    if tensor is None or not 0 < prod(tensor.shape) <= MAX_CHANNELS:
        return False
    values = tensor.array()
    if values.flat[0] != _NEUTRAL[root.op] or (values != values.flat[0]).any():
        return False
    require(not tensor.shape or x.shape == root.output.shape, "the constant enlarges the result")
    require(values.size == 1 or not op.target.fuses(root), "the target fuses the formula that it ends")
    return True


@pattern("(Sub | Mul | Div | Max | Min | And | Or | Xor)(x, c)", opset=7)
def remove_neutral_operand(op: Draft, root: Node, x: Value, c: Const) -> Value | None:
    """x * 1 = x, and likewise x / 1, x - 0, Max(x, -inf), x and true, x or false"""
    if not _is_neutral(op, root, x, c):
        return None
    require(root.op != "Sub" or not np.signbit(c.tensor.array()).any(), "subtracting -0 changes the sign of a zero")
    return x


@pattern("(Add | Pow)(x, c)", opset=7, flips_zero=True)
def remove_added_zero(op: Draft, root: Node, x: Value, c: Const) -> Value | None:
    """x + 0 = x and Pow(x, 1) = x, except that the sign of a zero may change"""
    if not _is_neutral(op, root, x, c):
        return None
    require(root.op == "Add" or x.elem_type in IEEE_FLOATS, "a power of integers is computed in floats")
    return x


@pattern("-(-x) | Not(Not(x))")
def remove_double_negation(op: Draft, x: Value) -> Value:
    """-(-x) = x and Not(Not(p)) = p"""
    return x


@pattern("(Add | Sub)(a, -b)", opset=7)
def absorb_negation(op: Draft, root: Node, a: Value, b: Value) -> Value:
    """a + (-b) = a - b and a - (-b) = a + b"""
    return op.Sub(a, b) if root.op == "Add" else op.Add(a, b)


@pattern(
    *(f"{f}(inner := {f}(_))" for f in ("Abs", "Sign")),
    "(Ceil | Floor | Round)(inner := (Ceil | Floor | Round)(_))",
    shared=True,
)
def remove_repeated_function(op: Draft, inner: Value) -> Value:
    """f(f(x)) = f(x) for Abs and Sign, and for any two of Ceil, Floor and Round"""
    return inner


@pattern("(x + a) + b | (x * a) * b", opset=7)
def merge_integer_steps(op: Draft, root: Node, x: Value, a: Const, b: Const) -> Value | None:
    """(x + a) + b = x + (a + b) and (x * a) * b = x * (a * b) on integers, where both sides overflow alike"""
    if dtype_of(x.elem_type).kind not in "iu" or root.output.type.values is not None:
        return None
    merged = op.operator(root.op)(a, b)
    require(merged.const is not None and merged.const.is_small, "the constants do not merge into a small one")
    return op.rebuild(root, x, merged)


@pattern("(masked := _ * (mask := Cast(p, ...))) * mask", opset=7, shared=True)
def remove_repeated_mask(op: Draft, masked: Value, p: Value) -> Value:
    """(x * m) * m = x * m, where m holds only 0 and 1"""
    require(p.elem_type == TensorProto.BOOL, "the mask may hold other numbers")
    return masked


@pattern("a * (Reciprocal(b) | 1 / b)", opset=7, rounds=True)
def divide_by_reciprocal(op: Draft, root: Node, a: Value, b: Value) -> Value:
    """a * (1 / b) = a / b"""
    require(b.elem_type in IEEE_FLOATS, "integer division truncates")
    return op.Div(a, b)


@pattern("(Mul | Div)(ReduceSum(x, ..., axes=axes, keepdims=keep), c)", opset=7, rounds=True)
def scaled_sum_as_mean(op: Draft, root: Node, x: Value, axes: Ints, keep: int, c: float) -> Value:
    """ReduceSum(x) / n = ReduceMean(x), where the sum has n terms"""
    sizes = [x.shape[axis] for axis in set(axes)]
    require(
        x.elem_type in IEEE_FLOATS and sizes and all(isinstance(size, int) and size for size in sizes), "n is not known"
    )
    count = prod(size for size in sizes if isinstance(size, int))
    is_mean = isclose(c * count if root.op == "Mul" else c / count, 1, rel_tol=epsilon(x.elem_type))
    require(is_mean, "the factor is not 1 / n")
    return op.ReduceMean(x, axes=axes, keepdims=keep)


@pattern("ReduceMean(x * x, ...)", opset=7, rounds=True)
def square_as_power(op: Draft, root: Node, x: Value) -> Value:
    """ReduceMean(x * x) = ReduceMean(Pow(x, 2)), where the target looks for that spelling in a normalization

    The target then runs the whole normalization as one kernel.
    """
    require(Idiom.SQUARE_AS_POWER in op.target.prefers, "the target does not prefer it")
    # A runtime that finds this spelling may take any division nearby for that of a normalization.
    shifted = read_by(root.output, "Add")
    deviation = shifted and read_by(shifted.output, "Sqrt")
    quotient = deviation and read_by(deviation.output, "Div")
    require(deviation and quotient and quotient.inputs == [x, deviation.output], "x is not divided by its deviation")
    has_epsilon = shifted is not None and x.elem_type == TensorProto.FLOAT and scalar(shifted.operand(1)) is not None
    require(has_epsilon, "the epsilon is no float32 constant in second place, and might be overlooked")
    return op.rebuild(root, op.Pow(x, op.constant(2, x.elem_type)), *root.inputs[1:])
