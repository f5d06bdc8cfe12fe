"""Operators that work on each element alone, after broadcasting."""

from __future__ import annotations

from functools import reduce
from typing import Any

from onnxwright.ir import Shape, Type, tensor_type, type_name
from onnxwright.ops.axes import Axes, axis_rule
from onnxwright.ops.call import Call
from onnxwright.ops.contents import BOOL, filled, is_small, spread
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules import scalars

UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh", "Elu"),
    *("Erf", "Exp", "Expm1", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Log1p", "Mish", "Neg"),
    *("Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
)
BINARY = (
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "Mul", "Or", "Pow", "PRelu"),
    *("StringConcat", "Sub", "Xor"),
)
VARIADIC = ("Max", "Mean", "Min", "Sum")
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")

_SAME_IN_EVERY_LANE = frozenset({
    "Abs", "Add", "Cast", "CastLike", "Ceil", "Div", "Floor", "IsInf", "IsNaN", "LeakyRelu", "Mul", "Neg", "PRelu",
    "Relu", "Round", "Sub", "Sum", "Where", *COMPARISONS,
})  # fmt: skip
"""For the others, a runtime's vector loop and its scalar remainder may give different bits."""


def same_shape(call: Call, elem_type: int | None = None) -> Type:
    """The first input without its contents."""
    return tensor_type(call.elem_type if elem_type is None else elem_type, call.input().shape)


def common_elem_type(call: Call, operands: list[Type]) -> int:
    found = list(dict.fromkeys([operand.elem_type for operand in operands if operand.elem_type]))
    if len(found) > 1:
        first, second = (type_name(elem_type) for elem_type in found[:2])
        call.require(False, f"the element types {first} and {second} must be equal")
    return found[0] if found else 0


def _broadcast(call: Call) -> tuple[Shape, list[tuple[Any, ...]] | None]:
    """The output's shape and, if they are worth following, the operands of each of its elements."""
    shape = call.broadcast([call.shape(index) for index in range(len(call.inputs))])
    if is_small(shape) and any(operand.values is not None for operand in call.given):
        return shape, list(zip(*[spread(operand, shape) for operand in call.given]))
    return shape, None


@shape_rule(*UNARY)
def unary(call: Call) -> Type:
    x = call.input()
    if x.values is None:
        return x
    return filled(x.elem_type, call.shape(), [scalars.compute(call, call.op, x.elem_type, a) for a in x.values])


@axis_rule(*UNARY, "Cast", "CastLike", "Clip", "IsInf", "IsNaN")
def unary_axes(call: Call, output: Shape) -> Axes:
    return Axes(rounds=call.op not in _SAME_IN_EVERY_LANE)


@shape_rule(*BINARY, *VARIADIC, *COMPARISONS)
def broadcasting(call: Call) -> Type:
    elem_type = call.elem_type if call.op == "Pow" else common_elem_type(call, call.given)
    shape, rows = _broadcast(call)
    op = "Add" if call.op == "Sum" else call.op
    values = rows and [reduce(lambda a, b: scalars.compute(call, op, elem_type, a, b), row) for row in rows]
    return filled(BOOL if op in COMPARISONS else elem_type, shape, values or None)


@axis_rule(*BINARY, *VARIADIC, *COMPARISONS, "Where")
def broadcasting_axes(call: Call, output: Shape) -> Axes:
    return Axes(len(call.inputs), rounds=call.op not in _SAME_IN_EVERY_LANE)


@shape_rule("Where")
def where(call: Call) -> Type:
    shape, rows = _broadcast(call)
    values = rows and [scalars.select(*row) for row in rows]
    return filled(common_elem_type(call, call.given[1:]), shape, values or None)


@shape_rule("Clip")
def clip(call: Call) -> Type:
    x = call.input()
    if x.values is None or call.opset < 11:
        return same_shape(call)
    values = x.values
    for index, op in ((1, "Max"), (2, "Min")):
        if call.has(index):
            values = tuple([scalars.compute(call, op, x.elem_type, a, call.scalar(index)) for a in values])
    return filled(x.elem_type, call.shape(), values)


@shape_rule("Cast", "CastLike")
def cast(call: Call) -> Type:
    x = call.input()
    target = call.attrs["to"] if call.op == "Cast" else call.input(1).elem_type
    if not x.values:
        return same_shape(call, target)
    return filled(target, call.shape(), [scalars.cast(call, a, x.elem_type, target) for a in x.values])


@shape_rule("BitCast")
def bit_cast(call: Call) -> Type:
    return same_shape(call, call.attrs["to"])


@shape_rule("IsInf", "IsNaN", "RegexFullMatch")
def predicate(call: Call) -> Type:
    return same_shape(call, BOOL)


@shape_rule("Dropout")
def dropout(call: Call) -> list[Type]:
    return [same_shape(call), same_shape(call, BOOL if call.opset >= 10 else None)]
