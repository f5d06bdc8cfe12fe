"""Replacing atoms, and turning an equality into such a replacement."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnxwright.dim.choice import broadcast, maximum, minimum
from onnxwright.dim.division import ceil_div, float32_div, floor_div, trunc_div
from onnxwright.dim.expr import Dim, Expr, as_dim, contains, from_terms, is_anonymous, product, terms
from onnxwright.dim.polynomial import common_factor, split, top_atoms
from onnxwright.dim.proof import prove_ge

_BUILDERS: dict[str, Callable[..., Dim]] = {
    "floor": floor_div,
    "ceil": ceil_div,
    "trunc": trunc_div,
    "float32": float32_div,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def substitute(dim: Dim, mapping: Mapping[Expr, Dim]) -> Dim:
    """Replace atoms, all at once, and simplify. The replacements are not searched again."""
    if not isinstance(dim, Expr) or not mapping:
        return dim
    if dim in mapping:
        return as_dim(mapping[dim])
    if dim.op == "sum":
        replaced = {atom: substitute(atom, mapping) for atom in top_atoms(dim)}
        if all(new is old for old, new in replaced.items()):
            return dim
        products = [product([scale, *(replaced[atom] for atom in factors)]) for factors, scale in terms(dim)]
        return from_terms(term for part in products for term in terms(part))
    if dim.op == "broadcast" and len(dim.operands) > 2:
        for atom, value in mapping.items():  # broadcast(a,b) is a part of broadcast(a,b,c)
            if atom.op == "broadcast" and set(atom.operands) < set(dim.operands):
                others = [substitute(part, mapping) for part in dim.operands if part not in atom.operands]
                return broadcast(value, *others)
    operands = tuple(substitute(operand, mapping) for operand in dim.operands)
    return dim if operands == dim.operands else _BUILDERS[dim.op](*operands)


def solve(a: Dim, b: Dim) -> tuple[Expr, Dim] | None:
    """Rewrites `a == b` as an atom and a value that does not contain that atom, or returns None.

    Among several solutions it takes the one that keeps most knowledge. It replaces anonymous symbols before named ones,
    solves `total == past + new` for `total`, whose value is then plainly a size, and in a tie solves for `a`.
    """
    difference = as_dim(a) - as_dim(b)
    if isinstance(difference, int):
        return None
    # Only the number is cancelled: x*y == x*z says nothing about y where x is 0.
    difference = split(difference, ((), common_factor(difference, 0)[1]))[0]
    solutions = []
    for factors, sign in terms(difference):
        if len(factors) == 1 and abs(sign) == 1:
            value = factors[0] - sign * difference
            if not contains(value, factors[0]):
                solutions.append((factors[0], value))

    def loss(solution: tuple[Expr, Dim]) -> tuple[bool, ...]:
        atom, value = solution
        loses_sign = atom.low >= 0 and not prove_ge(value, 0)
        return not is_anonymous(atom), loses_sign, atom.op != "broadcast", bool(atom.operands), not contains(a, atom)

    return min(solutions, key=loss, default=None)
