"""Floor, ceiling and truncating division.

A model that divides by 0 fails, so a quotient has no value there, and every rule may take the divisor to be nonzero.
"""

from __future__ import annotations

from functools import lru_cache
from math import gcd

from onnxwright.dim.choice import extreme, maximum
from onnxwright.dim.evaluation import divide
from onnxwright.dim.expr import MEMO_SIZE, Dim, Expr, Op, as_dim, constant_term, make_atom, terms
from onnxwright.dim.polynomial import common_factor, content, exact_div, leads_negative, long_division, split
from onnxwright.dim.proof import bounds, prove_ge, prove_gt
from onnxwright.errors import ExpressionError


def floor_div(a: Dim, b: Dim) -> Dim:
    """a / b, rounded down."""
    a, b = as_dim(a), as_dim(b)
    if b == 0:
        raise ExpressionError(f"{a} is divided by 0")
    if isinstance(b, Expr):
        return _floor_by_expression(a, b)
    return _floor_by_constant(a, b) if b > 0 else _floor_by_constant(-a, -b)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """a / b, rounded up."""
    a, b = as_dim(a), as_dim(b)
    if b == 0:
        raise ExpressionError(f"{a} is divided by 0")
    return _floor_by_constant(a + (b - 1), b) if isinstance(b, int) and b > 0 else -floor_div(-a, b)


def trunc_div(a: Dim, b: Dim) -> Dim:
    """a / b, rounded towards 0, as ONNX's `Div` does on integers."""
    a, b = as_dim(a), as_dim(b)
    if b != 0 and prove_ge(0, b):
        a, b = -a, -b
    if prove_ge(b, 0):
        if b == 0 or prove_ge(a, 0):
            return floor_div(a, b)
        if prove_ge(0, a):
            return ceil_div(a, b)
    if (quotient := exact_div(a, b)) is not None:
        return quotient
    if prove_ge(b, 0) and prove_gt(a, -b):  # all the negative dividends give 0
        return floor_div(maximum(a, 0), b)
    shared = common_factor(a, b)
    if shared != ((), 1):
        return trunc_div(split(a, shared)[0], split(b, shared)[0])
    return _quotient_atom("trunc", a, b)


def float32_div(a: Dim, b: Dim) -> Dim:
    """a / b, rounded to the nearest float32 and then down. From 2**24 on, a float32 skips whole numbers."""
    a, b = as_dim(a), as_dim(b)
    if b == 0:
        raise ExpressionError(f"{a} is divided by 0")
    if isinstance(a, int) and isinstance(b, int):
        return divide("float32", a, b)
    if max(map(abs, bounds(a))) <= 2**23 or (_is_float32(a) and isinstance(b, int) and b.bit_count() == 1):
        return floor_div(a, b)
    return _quotient_atom("float32", a, b)


def _is_float32(dim: Dim) -> bool:
    """Whether a float32 holds it exactly. Scaling one by a power of two, and rounding that, both give another."""
    if not isinstance(dim, Expr):
        return False
    (factors, scale), *others = terms(dim)
    if others or scale.bit_count() != 1 or len(factors) != 1:
        return False
    if factors[0].op != "floor":
        return factors[0].op == "float32"
    dividend, divisor = factors[0].operands
    is_scaled = isinstance(divisor, int) and divisor.bit_count() == 1
    return is_scaled and (_is_float32(dividend) or _is_float32(dividend - (divisor - 1)))


def _quotient_atom(op: Op, a: Dim, b: Dim) -> Dim:
    low, high = bounds(b)
    # On each side of 0 a quotient is monotonic in both operands, so its extremes lie at the corners.
    divisors = [divisor for divisor in (low, high, -1, 1) if divisor and low <= divisor <= high]
    if not divisors:
        raise ExpressionError(f"{a} is divided by {b}, which is always 0")
    dividends = [min(max(bound, -(2**99)), 2**99) for bound in bounds(a)] if op == "float32" else bounds(a)
    corners = [divide(op, dividend, divisor) for dividend in dividends for divisor in divisors]
    low, high = min(corners), max(corners)
    return low if low == high else make_atom(op, (a, b), low, high)


@lru_cache(MEMO_SIZE)
def _floor_by_constant(a: Dim, b: int) -> Dim:
    """For b > 0. Ceilings have this form too: CeilToInt(x,b) is how (x+b-1)//b prints."""
    if isinstance(a, int):
        return a // b
    carry, constant = divmod(constant_term(a), b)
    whole, rest = split(a - constant_term(a), ((), b))
    if rest == 0:
        return whole + carry
    return whole + carry + _floor_of_remainder(rest, constant, b)


def _floor_of_remainder(rest: Dim, constant: int, b: int) -> Dim:
    """(rest + constant) // b, where b divides no term of `rest` and 0 <= constant < b."""
    if (shared := gcd(content(rest), b)) > 1:  # (2*x+3)//4 == (x+1)//2
        return _floor_by_constant(split(rest, ((), shared))[0] + constant // shared, b // shared)
    if leads_negative(rest):  # (-x)//b == -((x+b-1)//b)
        return -_floor_by_constant(b - 1 - constant - rest, b)
    if (spread := _floor_of_clamp(rest, constant, b)) is not None:
        return spread
    for factors, sign in terms(rest):
        if len(factors) == 1 and abs(sign) == 1 and factors[0].op == "floor":
            dividend, divisor = factors[0].operands
            if isinstance(divisor, int):  # (x//d + y)//b == (x + d*y)//(d*b)
                inner = dividend if sign > 0 else divisor - 1 - dividend
                return _floor_by_constant(inner + divisor * (rest - sign * factors[0] + constant), divisor * b)
    return _quotient_atom("floor", rest + constant, b)


def _floor_of_clamp(rest: Dim, constant: int, b: int) -> Dim | None:
    """max(x,3)//2 == max(x//2,1), as division keeps order. The strides on both sides of a clamp can then merge."""
    ((clamp, *cofactors), scale), *others = terms(rest)
    if cofactors or others or clamp.op not in ("min", "max") or isinstance(clamp.operands[-1], Expr):
        return None
    return extreme(clamp.op, *[_floor_by_constant(scale * operand + constant, b) for operand in clamp.operands])


@lru_cache(MEMO_SIZE)
def _floor_by_expression(a: Dim, b: Expr) -> Dim:
    if leads_negative(b):
        return floor_div(-a, -b)
    if (shared := common_factor(a, b)) != ((), 1):
        return floor_div(split(a, shared)[0], split(b, shared)[0])
    whole, rest = long_division(a, b)
    if whole != 0 and (len(terms(b)) == 1 or isinstance(rest, int)):
        return whole + floor_div(rest, b)
    if a == 0 or (prove_ge(a, 0) and prove_gt(b, a)):
        return 0
    if leads_negative(a):
        return -_quotient_atom("ceil", -a, b)
    if b.low >= 0 and constant_term(a) == -1:  # (x-1)//b == ceil(x/b) - 1, for b > 0
        return ceil_div(a + 1, b) - 1
    return _quotient_atom("floor", a, b)
