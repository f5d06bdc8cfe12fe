"""Arithmetic on single elements of small tensors, exactly as the runtime does it. None stands for an unknown element.

An integer or boolean element is a `Dim`. A float element is a `float`, or a `Quotient` where it is symbolic.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxwright import dim as dims
from onnxwright.dim import Dim, Expr, evaluate
from onnxwright.errors import ExpressionError
from onnxwright.ops.call import Call
from onnxwright.ops.contents import BOOL, DOUBLE, FLOAT
from onnxwright.ops.element_types import INTEGER_RANGES

_FLOATS = (FLOAT, DOUBLE)

_LARGE = 2**19 - 1
"""Any one symbol may be this large without making a size overflow its integer type."""


class Quotient:
    """The float that is nearest to `top / bottom`."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: Dim, bottom: Dim) -> None:
        self.top, self.bottom = top, bottom

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quotient) and (self.top, self.bottom) == (other.top, other.bottom)

    def __hash__(self) -> int:
        return hash((self.top, self.bottom))


def compute(call: Call, op: str, elem_type: int, *operands: Any) -> Any:
    """An operator's result on operands of the given type."""
    if None in operands:
        return None
    if elem_type in _FLOATS:
        return _float_result(call, op, elem_type, operands)
    if op in _COMPARISONS:
        return _COMPARISONS[op](call, *operands)
    result = _INTEGER[op](call, *operands) if op in _INTEGER else None
    return None if result is None else stored(call, result, elem_type)


def select(condition: Dim | None, chosen: Any, other: Any) -> Any:
    """`chosen` where the condition is 1, and `other` where it is 0."""
    if isinstance(condition, int):
        return chosen if condition else other
    if chosen == other:
        return chosen
    if condition is not None and isinstance(chosen, int | Expr) and isinstance(other, int | Expr):
        return other + condition * (chosen - other)
    return None


def cast(call: Call, element: Any, source: int, target: int) -> Any:
    if element is None or source == target:
        return element
    if source in INTEGER_RANGES:
        if target == BOOL:
            return 1 - _equal(call, element, 0)
        if target in INTEGER_RANGES:
            return stored(call, element, target)
        return _nearest(element, 1, target) if target in _FLOATS else None
    if target in _FLOATS:
        exact = _exact(call, element, source)
        return exact and _nearest(*exact, target)
    if target == BOOL:
        return int(element != 0) if isinstance(element, float) else None
    if target not in INTEGER_RANGES:
        return None
    low, high = INTEGER_RANGES[target]
    if isinstance(element, float):
        return int(element) if low <= element <= high else None
    down = floor(call, element, source)
    if down is None:
        return None
    if not call.proves_ge(element.top, 0):
        up = floor(call, Quotient(-element.top, element.bottom), source)
        down = None if up is None else call.maximum(down, 0) + call.minimum(-up, 0)
    return None if down is None else stored(call, down, target)


# Integers


def stored(call: Call, value: Dim, elem_type: int) -> Dim | None:
    """The value as an integer type holds it."""
    low, high = INTEGER_RANGES[elem_type]
    if isinstance(value, int):
        return (value - low) % (high - low + 1) + low
    if high >= 2**31 - 1 and (low < 0 or call.proves_ge(value, 0)) and _is_size_like(value, high):
        return value
    return value if call.proves_ge(value, low) and call.proves_ge(high, value) else None


def _is_size_like(value: Expr, high: int) -> bool:
    """Whether the value grows no faster than the element count of a tensor, which is taken to fit its type.

    `batch*height*width*64` does, but `n*n` and `n*1000000` overflow an int32 on inputs of an ordinary size.
    """
    names = dims.symbols(value)
    if value in names:
        return True
    ones: dict[Expr, int] = dict.fromkeys(names, 1)
    try:
        least, *sizes = [evaluate(value, ones | large) for large in ({}, *({name: _LARGE} for name in names))]
    except ExpressionError:
        return False
    return abs(least) < 2**32 and all(abs(size) <= high for size in sizes)


def _equal(call: Call, a: Dim, b: Dim) -> Dim:
    if a == b:
        return 1
    return 0 if call.facts.proves_ne(a, b) else 1 - call.step(call.maximum(a - b, b - a))


def _divide(call: Call, a: Dim, b: Dim) -> Dim | None:
    return None if b == 0 else call.trunc_div(a, b)


def _remainder(call: Call, a: Dim, b: Dim) -> Dim | None:
    if b == 0:
        return None
    if not call.attrs.get("fmod"):
        return a % b
    # onnxruntime takes this remainder in doubles.
    return None if any(isinstance(x, int) and abs(x) > 2**53 for x in (a, b)) else a - b * call.trunc_div(a, b)


def _power(call: Call, base: Dim, exponent: Any) -> Dim | None:
    if not isinstance(exponent, int | float) or exponent not in range(5):
        return None
    result = dims.product([base] * int(exponent))
    return None if isinstance(result, int) and abs(result) >= 2**31 else result


_INTEGER: dict[str, Callable[..., Dim | None]] = {
    "Add": lambda call, a, b: a + b,
    "Sub": lambda call, a, b: a - b,
    "Mul": lambda call, a, b: a * b,
    "Div": _divide,
    "Mod": _remainder,
    "Pow": _power,
    "Min": Call.minimum,
    "Max": Call.maximum,
    "Neg": lambda call, a: -a,
    "Abs": lambda call, a: call.maximum(a, -a),
    "Relu": lambda call, a: call.maximum(a, 0),
    "Sign": lambda call, a: call.step(a) - call.step(-a),
    "Not": lambda call, a: 1 - a,
    "And": Call.minimum,
    "Or": Call.maximum,
    "Xor": lambda call, a, b: call.maximum(a - b, b - a),
}

_COMPARISONS: dict[str, Callable[[Call, Dim, Dim], Dim]] = {
    "Equal": _equal,
    "Greater": lambda call, a, b: call.step(a - b),
    "Less": lambda call, a, b: call.step(b - a),
    "GreaterOrEqual": lambda call, a, b: call.step(a - b + 1),
    "LessOrEqual": lambda call, a, b: call.step(b - a + 1),
}


# Floats. Each operation is the exact one on rationals, rounded once.

_RATIONAL: dict[str, Callable[..., tuple[Dim, Dim]]] = {
    "Add": lambda a, b, c, d: (a * d + c * b, b * d),
    "Sub": lambda a, b, c, d: (a * d - c * b, b * d),
    "Mul": lambda a, b, c, d: (a * c, b * d),
    "Div": lambda a, b, c, d: (a * d, b * c),
    "Neg": lambda a, b: (-a, b),
    "Reciprocal": lambda a, b: (b, a),
}

_PLAIN: dict[str, Callable[..., float]] = {"Min": min, "Max": max, "Abs": operator.abs, "Round": round}


def _float_result(call: Call, op: str, elem_type: int, operands: tuple[Any, ...]) -> Any:
    if op in ("Floor", "Ceil"):
        (x,) = operands
        if isinstance(x, float):
            return float(math.floor(x) if op == "Floor" else math.ceil(x))
        sign = 1 if op == "Floor" else -1
        whole = floor(call, Quotient(sign * x.top, x.bottom), elem_type)
        return None if whole is None else _nearest(sign * whole, 1, elem_type)
    if op == "Pow":
        # `pow` need not round correctly, so only the root of a perfect square is sure.
        base, exponent = operands
        is_root = exponent == 0.5 and isinstance(base, float) and 0 <= base < 2**24
        return math.sqrt(base) if is_root and math.sqrt(base).is_integer() else None
    if all(isinstance(x, float) for x in operands):
        if op in _PLAIN:
            return float(_PLAIN[op](*operands))
        if op == "Sqrt" and operands[0] >= 0:
            return _nearest(*math.sqrt(operands[0]).as_integer_ratio(), elem_type)
    if op not in _RATIONAL and op not in _COMPARISONS and op not in ("Min", "Max"):
        return None
    parts: list[Dim] = []
    for operand in operands:
        exact = _exact(call, operand, elem_type)
        if exact is None:
            return None
        parts += exact
    if op in _RATIONAL:
        top, bottom = _RATIONAL[op](*parts)
        if isinstance(bottom, int) and bottom < 0:
            top, bottom = -top, -bottom
        return _nearest(top, bottom, elem_type) if call.is_positive(bottom) else None
    a, b, c, d = parts
    if op in _COMPARISONS:
        return _COMPARISONS[op](call, a * d, c * b)
    return _nearest((call.minimum if op == "Min" else call.maximum)(a * d, c * b), b * d, elem_type)


def _nearest(top: Dim, bottom: Dim, elem_type: int) -> float | Quotient | None:
    if isinstance(top, int) and isinstance(bottom, int):
        if abs(top) >= bottom << 100:
            return None
        return float(np.float32(top / bottom)) if elem_type == FLOAT else top / bottom
    whole = dims.exact_div(top, bottom)
    return Quotient(top, bottom) if whole is None else Quotient(whole, 1)


def _exact(call: Call, element: float | Quotient, elem_type: int) -> tuple[Dim, int] | None:
    """The exact value of a float as a fraction, which is known if the denominator is a power of two."""
    if isinstance(element, float):
        return element.as_integer_ratio()
    if not isinstance(element.bottom, int) or element.bottom.bit_count() != 1:
        return None
    top = floor(call, Quotient(element.top, 1), elem_type)
    return None if top is None else (top, element.bottom)


def floor(call: Call, element: Quotient, elem_type: int) -> Dim | None:
    """The floor of a rounded quotient. Rounding cannot change that while the numerator is well within the mantissa."""
    top, bottom = element.top, element.bottom
    if elem_type == DOUBLE:
        return top // bottom if (_is_size_like(top, 2**52) if isinstance(top, Expr) else abs(top) < 2**52) else None
    if call.proves_ge(2**23, top) and call.proves_ge(top, -(2**23)):
        return top // bottom
    return dims.float32_div(top, bottom)
