"""Bounds and proofs. All of them come down to one search: for a lower bound of a polynomial."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from onnxwright.dim.expr import (
    MEMO_SIZE,
    Dim,
    Expr,
    as_dim,
    constant_term,
    inner_atoms,
    interval,
    terms,
)
from onnxwright.dim.polynomial import content, exact_div, split, top_atoms
from onnxwright.errors import LimitError

_WORK = 200
"""How many parts of expressions one search may go through. Past that it settles for the bound that it has.

Each step takes time in proportion to the length of its expression, so this bounds the time of any proof.
"""
_TRIES = 4
"""How many atoms one step may look at, to find one whose slope has a known sign."""
_ENDLESS = 2**63 - 2**32
"""Exporters write "no end" as a constant near ±2**63. No sum or product of real sizes comes that close."""

_Estimate = tuple[list[Dim], int]
"""(cases, scale): scale times the estimated expression is at least one of the cases."""


class _Search:
    """Bounds a polynomial from below by replacing its atoms, outermost first, with what their operands say."""

    def __init__(self) -> None:
        self.work = _WORK

    def lowest(self, dim: Dim, goal: int) -> int:
        """A lower bound of `dim`. The search ends early at one that reaches `goal`."""
        if not isinstance(dim, Expr):
            return dim
        best = dim.low
        if best >= goal or self.work < dim.length or _has_exact_interval(dim):
            return best
        self.work -= dim.length
        for cases, scale in self._estimates(dim):
            reached = goal * scale - scale + 1
            for case in cases:
                reached = min(reached, self.lowest(case, reached))
                if reached <= best * scale:
                    break
            best = max(best, -(-reached // scale))
            if best >= goal:
                break
        return best

    def _sign(self, dim: Dim) -> int:
        return 1 if self.lowest(dim, 0) >= 0 else -1 if self.lowest(-dim, 0) >= 0 else 0

    def _next_atom(self, dim: Expr) -> tuple[Expr, Dim, int, Dim] | None:
        """(atom, slope, sign of the slope, rest) with dim == slope * atom + rest, for the best atom to replace."""
        atoms = top_atoms(dim)
        inner = {part for atom in atoms for part in inner_atoms(atom)}
        picking = {atom for factors, scale in terms(dim) for atom in factors if atom.op == _picks(scale)}
        # Splitting into cases loses nothing, so it goes before an estimate that must pick one operand.
        for atom in sorted(atoms, key=lambda atom: (atom in inner, not atom.operands, atom in picking))[:_TRIES]:
            slope, rest = split(dim, ((atom,), 1))
            if sign := self._sign(slope):
                return atom, slope, sign, rest
        return None

    def _estimates(self, dim: Expr) -> Iterator[_Estimate]:
        if (found := self._next_atom(dim)) is None:
            return
        atom, slope, sign, rest = found
        if atom.op in ("floor", "ceil"):
            yield from _quotient_estimates(atom, slope, sign, rest)
        elif atom.op in ("min", "max", "broadcast"):
            yield from _choice_estimates(atom, slope, sign, rest)
        elif atom.op == "trunc" and isinstance(divisor := atom.operands[1], int):
            yield [slope * (atom.operands[0] - sign * (divisor - 1)) + divisor * rest], divisor
        limit = atom.low if sign > 0 else atom.high
        if abs(limit) < 2**32:
            yield [slope * limit + rest], 1


def _picks(sign: int) -> str:
    """The kind of atom that, times a number of this sign, is bounded from below by any one of its operands."""
    return "max" if sign > 0 else "min"


def _has_exact_interval(dim: Expr) -> bool:
    """Whether interval arithmetic is exact, as it is for one atom or a linear sum of symbols, where nothing cancels."""
    if dim.op != "sum":
        return True
    return all(not factors or (len(factors) == 1 and not factors[0].operands) for factors, _ in terms(dim))


def _quotient_estimates(atom: Expr, slope: Dim, sign: int, rest: Dim) -> Iterator[_Estimate]:
    """For d > 0: n-d+1 <= d*floor(n/d) <= n <= d*ceil(n/d) <= n+d-1."""
    dividend, divisor = atom.operands
    if interval(divisor)[0] < 0:
        return
    rounds_against = (atom.op == "floor") == (sign > 0)
    multiple = dividend - sign * (divisor - 1) if rounds_against else dividend
    if isinstance(divisor, int):
        yield [slope * multiple + divisor * rest], divisor
    elif (cofactor := exact_div(slope, divisor)) is not None:
        yield [cofactor * multiple + rest], 1
    elif sign < 0 and interval(dividend)[0] >= 0:
        yield [slope * dividend + rest], 1


def _choice_estimates(atom: Expr, slope: Dim, sign: int, rest: Dim) -> Iterator[_Estimate]:
    """A min, max or broadcast is one of its operands; in one direction, any single operand bounds it."""
    cases = [slope * operand + rest for operand in atom.operands]
    op = "max" if atom.op == "broadcast" and atom.low >= 1 else atom.op
    if op == _picks(sign):
        yield from (([case], 1) for case in cases)
    else:
        yield cases, 1


@lru_cache(MEMO_SIZE)
def _lowest(dim: Dim, goal: int) -> int:
    try:
        return _Search().lowest(dim, goal)
    except LimitError:
        return interval(dim)[0]


def bounds(dim: Dim) -> tuple[int, int]:
    """(low, high) with low <= dim <= high wherever `dim` has a value."""
    if not isinstance(dim, Expr):
        return interval(as_dim(dim))
    if _has_exact_interval(dim):
        return dim.low, dim.high
    return _lowest(dim, dim.high), -_lowest(-dim, -dim.low)


def _is_made_of_sizes(dim: Dim) -> bool:
    """Whether `dim` has neither a huge number nor a symbol that stands for arbitrary data."""
    if not isinstance(dim, Expr):
        return abs(dim) < 2**31
    if dim.op == "sum":
        return all(_is_made_of_sizes(scale) and all(map(_is_made_of_sizes, factors)) for factors, scale in terms(dim))
    return all(map(_is_made_of_sizes, dim.operands)) if dim.operands else dim.low >= 0


@lru_cache(MEMO_SIZE)
def _exceeds_by(a: Dim, b: Dim, margin: int) -> bool:
    if interval(a)[0] - interval(b)[1] >= margin:
        return True
    if interval(a)[1] - interval(b)[0] < margin:
        return False
    constant = constant_term(a) - constant_term(b)
    try:
        if constant >= _ENDLESS and _is_made_of_sizes(a - b - constant):
            return True
        if isinstance(a, int):
            return bounds(b)[1] <= a - margin
        if isinstance(b, int):
            return _lowest(a, b + margin) >= b + margin
        return _lowest(a - b, margin) >= margin
    except LimitError:
        return False


def prove_ge(a: Dim, b: Dim) -> bool:
    """True only if a >= b wherever both have a value. False means false or unknown."""
    return _exceeds_by(as_dim(a), as_dim(b), 0)


def prove_gt(a: Dim, b: Dim) -> bool:
    """True only if a > b wherever both have a value."""
    return _exceeds_by(as_dim(a), as_dim(b), 1)


def prove_eq(a: Dim, b: Dim) -> bool:
    """True only if a == b wherever both have a value."""
    return bool(a == b) or (prove_ge(a, b) and prove_ge(b, a))


def prove_ne(a: Dim, b: Dim) -> bool:
    """True only if a != b wherever both have a value: by order, or by divisibility, as for 2*n and 1."""
    try:
        difference = as_dim(a) - as_dim(b)
    except LimitError:
        return False
    if isinstance(difference, int):
        return difference != 0
    return constant_term(difference) % content(difference) != 0 or prove_gt(a, b) or prove_gt(b, a)
