"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxwright.ir import Array, dtype_of, elem_type_of
from onnxwright.ops.kernels.registry import kernel

UNARY: dict[str, Callable[..., Any]] = {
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
BINARY: dict[str, Callable[..., Any]] = {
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
VARIADIC: dict[str, Callable[..., Any]] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def _register(op: str, ufunc: Callable[..., Any]) -> None:
    if op in UNARY:
        kernel(op, wide=True)(lambda x: ufunc(x))
    elif op in BINARY:
        kernel(op, wide=True)(lambda a, b: ufunc(a, b))
    else:
        kernel(op, wide=True)(lambda *terms: reduce(ufunc, terms))


for _op, _ufunc in (UNARY | BINARY | VARIADIC).items():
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


_FLOAT8 = {number for name, number in TensorProto.DataType.items() if name.startswith(("FLOAT8E4", "FLOAT8E5"))}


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
