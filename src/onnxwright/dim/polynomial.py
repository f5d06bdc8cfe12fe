"""Taking polynomials apart: common factors, exact quotients, and the part that is linear in one atom."""

from __future__ import annotations

from functools import lru_cache
from math import gcd
from typing import Any

from onnxwright.dim.expr import MEMO_SIZE, Dim, Expr, Monomial, Term, as_dim, from_terms, terms
from onnxwright.errors import LimitError


def top_atoms(dim: Dim) -> list[Expr]:
    """The distinct factors of the terms of `dim`."""
    return list(dict.fromkeys(atom for factors, _ in terms(dim) for atom in factors))


def content(dim: Dim) -> int:
    """The greatest common divisor of the coefficients, leaving out the constant term."""
    return gcd(*[coefficient for factors, coefficient in terms(dim) if factors])


def leads_negative(dim: Dim) -> bool:
    """Whether the leading coefficient is negative. That holds for just one of `dim` and `-dim`, unless they are 0."""
    return next((coefficient < 0 for factors, coefficient in terms(dim) if factors), isinstance(dim, int) and dim < 0)


def _without(factors: Monomial, removed: Monomial) -> Monomial | None:
    rest = list(factors)
    for atom in removed:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def split(dim: Dim, divisor: Term) -> tuple[Dim, Dim]:
    """(q, r) with dim == q * divisor + r, where r has the terms that `divisor` does not divide."""
    quotient: list[Term] = []
    rest: list[Term] = []
    for factors, coefficient in terms(dim):
        others = None if coefficient % divisor[1] else _without(factors, divisor[0])
        if others is None:
            rest.append((factors, coefficient))
        else:
            quotient.append((others, coefficient // divisor[1]))
    return (from_terms(quotient), from_terms(rest)) if quotient else (0, dim)


def common_factor(a: Dim, b: Dim) -> Term:
    """The largest term that divides every term of both, which are not both 0."""
    (shared, divisor), *others = terms(a) + terms(b)
    for factors, coefficient in others:
        divisor = gcd(divisor, coefficient)
        shared = tuple(atom for at, atom in enumerate(shared) if shared[: at + 1].count(atom) <= factors.count(atom))
    return shared, abs(divisor)


def _graded(term: Term) -> tuple[Any, ...]:
    return len(term[0]), [atom.key for atom in term[0]]


@lru_cache(MEMO_SIZE)
def long_division(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """(q, r) with a == q * b + r, where the leading term of b, which is not 0, divides no term of r."""
    leading = max(terms(b), key=_graded)
    quotient: Dim = 0
    rest = a
    try:
        while (step := split(rest, leading)[0]) != 0:
            quotient, rest = quotient + step, rest - step * b
    except LimitError:
        return 0, a
    return quotient, rest


def exact_div(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with q * b == a, or None if there is none or b is the constant 0."""
    a, b = as_dim(a), as_dim(b)
    if b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    quotient, rest = long_division(a, b)
    return quotient if rest == 0 else None
