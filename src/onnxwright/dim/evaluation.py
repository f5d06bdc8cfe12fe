"""The value of an expression, given those of its symbols."""

from __future__ import annotations

from collections.abc import Mapping
from math import floor, prod
from operator import index
from struct import pack, unpack
from typing import Any

from onnxwright.dim.expr import Dim, Expr, Op, terms
from onnxwright.errors import ExpressionError


def divide(op: Op, a: int, b: int) -> int:
    """One of the divisions, on plain integers."""
    if op == "float32":
        if abs(a) >> 100 >= abs(b):
            raise ExpressionError(f"{a} over {b} is too large for a float32")
        return floor(float(unpack("f", pack("f", a / b))[0]))
    rounds_up = op == "ceil" or (op == "trunc" and (a < 0) != (b < 0))
    return -(-a // b) if rounds_up else a // b


def evaluate(dim: Dim, values: Mapping[Any, int]) -> int:
    """The value of `dim`, given values by name or by symbol. An anonymous symbol must be given as itself.

    If a value is missing, an `ExpressionError` names its symbol.
    """
    if not isinstance(dim, Expr):
        return index(dim)
    if dim.op == "sum":
        return sum(scale * prod(evaluate(atom, values) for atom in factors) for factors, scale in terms(dim))
    if not dim.operands:
        return _look_up(dim, values)
    operands = [evaluate(operand, values) for operand in dim.operands]
    if dim.op in ("min", "max"):
        return min(operands) if dim.op == "min" else max(operands)
    if dim.op == "broadcast":
        size, *others = sorted(set(operands) - {1}) or [1]
        if others:
            raise ExpressionError(f"{dim} has no value: sizes {size} and {others[0]} do not broadcast")
        return size
    if operands[1] == 0:
        raise ExpressionError(f"{dim} has no value: {dim.operands[1]} is 0")
    return divide(dim.op, *operands)


def _look_up(symbol: Expr, values: Mapping[Any, int]) -> int:
    given = values.get(symbol, values.get(symbol.name) if symbol.op == "symbol" else None)
    if given is None:
        raise ExpressionError(f"no value is given for dimension {str(symbol)!r}")
    try:
        value = index(given)
    except TypeError:
        raise ExpressionError(f"dimension {str(symbol)!r} must be an integer, not {given!r}") from None
    if not symbol.low <= value <= symbol.high:
        raise ExpressionError(f"dimension {str(symbol)!r} must be from {symbol.low} to {symbol.high}, not {value}")
    return value
