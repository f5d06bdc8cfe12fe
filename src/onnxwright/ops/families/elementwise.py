"""Operators that work on each element alone, after broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxwright.ir import Array, Shape, Type, dtype_of, elem_type_of
from onnxwright.ops import scalars
from onnxwright.ops.axes import Axes, axis_rule
from onnxwright.ops.call import Call, common_elem_type, same_shape
from onnxwright.ops.contents import BOOL, filled, is_small, spread
from onnxwright.ops.kernels import cached_blocks, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import (
    ACTIVATIONS,
    BOUNDED,
    BROADCASTING,
    CHOOSES_AMONG_ZEROS,
    COMMUTATIVE,
    COMPARISONS,
    COMPRESSIVE,
    CORRECTLY_ROUNDED,
    DISCONTINUOUS,
    ELEMENTWISE,
    EXPANSIVE,
    HOMOGENEOUS,
    KEEPS_AXES,
    NEVER_ROUNDS,
    NON_EXPANSIVE,
    PARAMETRIC,
    PIECEWISE_LINEAR,
    POSITION_INDEPENDENT,
    TRANSCENDENTAL,
    VARIADIC,
    declare,
)

declare("Abs Neg", ELEMENTWISE, NEVER_ROUNDS, POSITION_INDEPENDENT, PIECEWISE_LINEAR, NON_EXPANSIVE, HOMOGENEOUS)
declare("Ceil Floor Round", ELEMENTWISE, NEVER_ROUNDS, POSITION_INDEPENDENT, DISCONTINUOUS)
declare("IsInf IsNaN", ELEMENTWISE, NEVER_ROUNDS, POSITION_INDEPENDENT)
declare("Sign", ELEMENTWISE, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, DISCONTINUOUS, COMPRESSIVE)
declare("BitwiseNot Not", ELEMENTWISE)
declare("Reciprocal", ELEMENTWISE, EXPANSIVE)
declare("Sqrt", TRANSCENDENTAL, CORRECTLY_ROUNDED, COMPRESSIVE)
declare("Cos Erf Sin", TRANSCENDENTAL, BOUNDED)
declare("Atan Log", TRANSCENDENTAL, COMPRESSIVE)
declare("Cosh Exp Expm1 Sinh Tan", TRANSCENDENTAL, EXPANSIVE)
declare("Acos Acosh Asin Asinh Atanh Log1p", TRANSCENDENTAL)
declare("Cast", ELEMENTWISE, POSITION_INDEPENDENT, PIECEWISE_LINEAR)
declare("CastLike", PARAMETRIC, POSITION_INDEPENDENT)
declare("Add", BROADCASTING, CORRECTLY_ROUNDED, POSITION_INDEPENDENT, PIECEWISE_LINEAR, COMMUTATIVE, HOMOGENEOUS)
declare("Mul", BROADCASTING, CORRECTLY_ROUNDED, POSITION_INDEPENDENT, PIECEWISE_LINEAR, COMMUTATIVE)
declare("Div", BROADCASTING, CORRECTLY_ROUNDED, POSITION_INDEPENDENT, PIECEWISE_LINEAR)
declare("Sub", BROADCASTING, CORRECTLY_ROUNDED, POSITION_INDEPENDENT, PIECEWISE_LINEAR, HOMOGENEOUS)
declare("Mod", BROADCASTING, CORRECTLY_ROUNDED, DISCONTINUOUS)
declare("Pow", BROADCASTING, EXPANSIVE)
declare("And BitwiseAnd BitwiseOr BitwiseXor Or Xor", BROADCASTING, COMMUTATIVE)
declare("BitShift StringConcat", BROADCASTING)
declare("Equal", POSITION_INDEPENDENT, COMPARISONS, COMMUTATIVE)
declare("Greater GreaterOrEqual Less LessOrEqual", POSITION_INDEPENDENT, COMPARISONS)
declare("Max Min", VARIADIC, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR, HOMOGENEOUS)
declare("Sum", VARIADIC, POSITION_INDEPENDENT, PIECEWISE_LINEAR, HOMOGENEOUS)
declare("Mean", VARIADIC, HOMOGENEOUS)
declare("Where", NEVER_ROUNDS, POSITION_INDEPENDENT, BROADCASTING, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR)
declare("Clip", ACTIVATIONS, PARAMETRIC, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS, PIECEWISE_LINEAR)
declare("Tanh", ACTIVATIONS, BOUNDED)
declare("Dropout", NEVER_ROUNDS, KEEPS_AXES)

became_inputs("Clip", min=(1, 11), max=(2, 11))
became_inputs("Dropout", ratio=(1, 12))


_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "IsNaN": np.isnan,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}
_VARIADIC: dict[str, Callable[..., Any]] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


_FLOAT8 = {number for name, number in TensorProto.DataType.items() if name.startswith(("FLOAT8E4", "FLOAT8E5"))}

# erf(x) = tanh(x * p(x * x)): a minimax fit on [0, 4.5], past which float32 rounds erf to 1. Highest power first.
_ERF_POLYNOMIAL = (
    1.09696789e-07,
    -4.98247745e-06,
    8.28183725e-05,
    -0.000605860849,
    -0.000208216637,
    0.102775496,
    1.12837888,
)


# Shapes and axes


def _broadcast(call: Call) -> tuple[Shape, list[tuple[Any, ...]] | None]:
    """The output's shape and, if they are worth following, the operands of each of its elements."""
    shape = call.broadcast([call.shape(index) for index in range(len(call.inputs))])
    if is_small(shape) and any(operand.values is not None for operand in call.given):
        return shape, list(zip(*[spread(operand, shape) for operand in call.given]))
    return shape, None


@shape_rule(ELEMENTWISE)
def infer_unary(call: Call) -> Type:
    x = call.input()
    if x.values is None:
        return x
    return filled(x.elem_type, call.shape(), [scalars.compute(call, call.op, x.elem_type, a) for a in x.values])


@axis_rule(ELEMENTWISE)
def unary_axes(call: Call, output: Shape) -> Axes:
    return Axes(rounds=call.op not in POSITION_INDEPENDENT)


@shape_rule(BROADCASTING, "PRelu")
def infer_broadcasting(call: Call) -> Type:
    elem_type = call.elem_type if call.op == "Pow" else common_elem_type(call, call.given)
    shape, rows = _broadcast(call)
    op = "Add" if call.op == "Sum" else call.op
    values = rows and [reduce(lambda a, b: scalars.compute(call, op, elem_type, a, b), row) for row in rows]
    return filled(BOOL if op in COMPARISONS else elem_type, shape, values or None)


@axis_rule(BROADCASTING, "PRelu")
def broadcasting_axes(call: Call, output: Shape) -> Axes:
    return Axes(len(call.inputs), rounds=call.op not in POSITION_INDEPENDENT)


@shape_rule("Where")
def infer_where(call: Call) -> Type:
    shape, rows = _broadcast(call)
    values = rows and [scalars.select(*row) for row in rows]
    return filled(common_elem_type(call, call.given[1:]), shape, values or None)


@shape_rule("Clip")
def infer_clip(call: Call) -> Type:
    x = call.input()
    if x.values is None or call.opset < 11:
        return same_shape(call)
    values = x.values
    for index, op in ((1, "Max"), (2, "Min")):
        if call.has(index):
            values = tuple([scalars.compute(call, op, x.elem_type, a, call.scalar(index)) for a in values])
    return filled(x.elem_type, call.shape(), values)


@shape_rule("Cast", "CastLike")
def infer_cast(call: Call) -> Type:
    x = call.input()
    target = call.attrs["to"] if call.op == "Cast" else call.input(1).elem_type
    if not x.values:
        return same_shape(call, target)
    return filled(target, call.shape(), [scalars.cast(call, a, x.elem_type, target) for a in x.values])


@shape_rule("BitCast")
def infer_bit_cast(call: Call) -> Type:
    return same_shape(call, call.attrs["to"])


@shape_rule("IsInf", "IsNaN", "RegexFullMatch")
def infer_predicate(call: Call) -> Type:
    return same_shape(call, BOOL)


@shape_rule("Dropout")
def infer_dropout(call: Call) -> list[Type]:
    return [same_shape(call), same_shape(call, BOOL if call.opset >= 10 else None)]


# Kernels


def _register(op: str, ufunc: Callable[..., Any]) -> None:
    if op in _UNARY:
        kernel(op, wide=True)(lambda x: ufunc(x))
    elif op in _BINARY:
        kernel(op, wide=True)(lambda a, b: ufunc(a, b))
    else:
        kernel(op, wide=True)(lambda *terms: reduce(ufunc, terms))


for _op, _ufunc in (_UNARY | _BINARY | _VARIADIC).items():
    _register(_op, _ufunc)


@kernel("Mean", wide=True)
def mean(*terms: Array) -> Any:
    return reduce(np.add, terms) / terms[0].dtype.type(len(terms))


@kernel("Div", wide=True)
def divide(a: Array, b: Array) -> Any:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@kernel("Mod", wide=True)
def modulo(a: Array, b: Array, *, fmod: int) -> Any:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@kernel("Pow", wide=True)
def power(x: Array, y: Array) -> Any:
    if y.size == 1 and y.ndim <= x.ndim and y.item() in (2, 3):
        return x * x if y.item() == 2 else x * x * x
    if x.dtype.kind == "f":
        return np.power(x, y).astype(x.dtype, copy=False)
    if y.dtype.kind in "iu" and not (y < 0).any():
        return np.power(x, y.astype(x.dtype))
    return np.power(x.astype(np.float64), y.astype(np.float64)).astype(x.dtype)


@kernel("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, y)


@kernel("IsInf", wide=True)
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@kernel("Clip", wide=True)
def clip(x: Array, min: Any = None, max: Any = None) -> Any:
    """An omitted bound is the type's last finite value. Where the bounds cross, the upper one wins."""
    limits: Any = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    low = np.asarray(limits.min if min is None else min, x.dtype).reshape(())
    high = np.asarray(limits.max if max is None else max, x.dtype).reshape(())
    return x.clip(low, high)


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@kernel("Cast")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    dtype = dtype_of(to)
    if x.dtype == dtype:
        return x
    if to == TensorProto.STRING:
        return x.astype(str).astype(object)
    if x.dtype == object:
        x = x.astype(str).astype(dtype if dtype.kind in "iu" else np.float64)
    elif x.dtype.isbuiltin != 1 and dtype.isbuiltin != 1:
        x = x.astype(np.float32)  # ml_dtypes does not convert between all of its own types
    if x.dtype.kind == "f" and dtype.isbuiltin != 1 and "int" in dtype.name:
        x = np.rint(x)  # Integers of less than a byte take the nearest, while all others truncate.
    if to == TensorProto.FLOAT8E8M0:
        return numpy_helper.to_float8e8m0(x, bool(saturate), round_mode)
    return numpy_helper.saturate_cast(x, dtype) if saturate and to in _FLOAT8 else x.astype(dtype)


@kernel("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, to=elem_type_of(like.dtype), saturate=saturate, round_mode=round_mode)


@kernel("Erf", wide=True)
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.fromiter(map(math.erf, x.flat), np.float64, x.size).astype(x.dtype).reshape(x.shape)
    result = np.empty(x.shape, x.dtype)
    for block in cached_blocks(x.shape):
        part = x[block].clip(-4.5, 4.5)
        square = part * part
        total = np.multiply(square, _ERF_POLYNOMIAL[0], out=result[block])
        for coefficient in _ERF_POLYNOMIAL[1:-1]:
            total += coefficient
            total *= square
        total += _ERF_POLYNOMIAL[-1]
        total *= part
        np.tanh(total, out=total)
    return result


@kernel("Dropout", wide=True)
def dropout(
    x: Array, ratio: Any = None, training: Any = None, *, generator: Any, output_count: int, seed: Any = None
) -> Any:
    if training is None or not training:
        return (x, np.ones(x.shape, bool)) if output_count > 1 else x
    share = 0.5 if ratio is None else float(ratio)
    mask = generator.random(x.shape) >= share
    return x * mask / x.dtype.type(1 - share), mask
