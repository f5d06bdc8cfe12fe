"""Expands a few arithmetic nodes into a polynomial, so that a formula is recognized in any order and spelling."""

from __future__ import annotations

from collections import defaultdict
from math import isclose
from typing import TypeAlias

from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.ir import Node, Value

Polynomial: TypeAlias = dict[tuple[int, int], float]
"""A polynomial in two variables, as the coefficient for each pair of exponents."""

POLYNOMIAL_OPS = ("Add", "Div", "Mul", "Neg", "Pow", "Sub")


def expand(
    value: Value | None, variables: dict[Value, Polynomial], nodes: set[Node], depth: int = 6
) -> Polynomial | None:
    """The value as a polynomial in the variables, or None if it is not one. The nodes passed are added to `nodes`."""
    if value is None or value in variables:
        return value and variables[value]
    if value.const is not None:
        number = scalar(value)
        return None if number is None else {(0, 0): number}
    node = made_by(value, *POLYNOMIAL_OPS)
    if node is None or not depth or (a := expand(node.inputs[0], variables, nodes, depth - 1)) is None:
        return None
    b = {(0, 0): -1.0} if node.op == "Neg" else expand(node.inputs[1], variables, nodes, depth - 1)
    if b is None:
        return None
    nodes.add(node)
    if node.op in ("Mul", "Neg"):
        return _product(a, b)
    if node.op in ("Add", "Sub"):
        sign = 1 if node.op == "Add" else -1
        return {powers: a.get(powers, 0) + sign * b.get(powers, 0) for powers in a | b}
    number = b.get((0, 0)) if len(b) == 1 else None
    if node.op == "Div":
        return _product(a, {(0, 0): 1 / number}) if number else None
    return _product(a, a) if number == 2 else _product(a, _product(a, a)) if number == 3 else None


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for (i, j), left in a.items():
        for (k, m), right in b.items():
            result[i + k, j + m] += left * right
    return result


def ratio(found: Polynomial | None, wanted: Polynomial, tolerance: float) -> float | None:
    """The number by which `wanted` must be multiplied to give `found`."""
    if found is None or found.keys() != wanted.keys():
        return None
    first, *others = (found[powers] / coefficient for powers, coefficient in wanted.items())
    return first if all(isclose(first, other, rel_tol=tolerance) for other in others) else None
