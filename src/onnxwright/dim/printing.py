"""Expressions as text that `parse` reads back."""

from __future__ import annotations

from onnxwright.dim.expr import Dim, Expr, Monomial, constant_term, terms
from onnxwright.dim.polynomial import top_atoms

FUNCTION_NAMES = {
    "float32": "Float32ToInt",
    "ceil": "CeilToInt",
    "trunc": "TruncToInt",
    "min": "min",
    "max": "max",
    "broadcast": "broadcast",
}


def show(expr: Expr) -> str:
    """A lone symbol is its bare name, so that an input's dimension keeps the name that it came with."""
    return expr.name if expr.op == "symbol" else _formula(expr)[0]


def _name(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else '"' + name.replace('"', '""') + '"'


def _operand(dim: Dim) -> str:
    text, is_closed = _formula(dim)
    return text if is_closed else f"({text})"


def _formula(dim: Dim) -> tuple[str, bool]:
    """The text, and whether it can be an operand with no parentheses around it."""
    if not isinstance(dim, Expr):
        return str(dim), dim >= 0
    if dim.op == "sum":
        return _remainder(dim) or _sum(dim), False
    if not dim.operands:
        return ("?" if dim.op == "anonymous" else "") + _name(dim.name), True
    op, operands = dim.op, dim.operands
    if op == "floor":
        dividend, divisor = operands
        if isinstance(divisor, Expr) or constant_term(dividend) != divisor - 1:
            return f"{_operand(dividend)}//{_operand(divisor)}", False
        op, operands = "ceil", (dividend - (divisor - 1), divisor)
    return f"{FUNCTION_NAMES[op]}({','.join(_formula(operand)[0] for operand in operands)})", True


def _remainder(dim: Expr) -> str | None:
    """Recognizes `x - n * (x // n)`, which is how `x % n` is stored."""
    for atom in top_atoms(dim):
        if atom.op == "floor":
            dividend, divisor = atom.operands
            multiple = {(tuple(sorted((*f, atom), key=lambda factor: factor.key)), -c) for f, c in terms(divisor)}
            if set(terms(dim)) == multiple.union(terms(dividend)):
                return f"{_operand(dividend)}%{_operand(divisor)}"
    return None


def _sum(dim: Expr) -> str:
    ordered = sorted(terms(dim), key=lambda term: (term[1] < 0, not term[0]))
    texts = [_term(factors, scale, at == 0) for at, (factors, scale) in enumerate(ordered)]
    return "".join(texts).removeprefix("+")


def _term(factors: Monomial, scale: int, is_first: bool) -> str:
    sign = "-" if scale < 0 else "+"
    if len(factors) == 1 and (scale == 1 or (scale == -1 and not is_first)):  # a leading -x//2 would be (-x)//2
        return sign + _formula(factors[0])[0]
    number = [] if factors and abs(scale) == 1 else [str(abs(scale))]
    return sign + "*".join([*number, *map(_operand, factors)])
