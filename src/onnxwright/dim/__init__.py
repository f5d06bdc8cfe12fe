"""Symbolic integers: a canonical form, with bounds, proof, printing, parsing and evaluation.

docs/expressions.md states the rules, the assumptions and the limits.
"""

from onnxwright.dim.choice import broadcast, maximum, minimum
from onnxwright.dim.division import ceil_div, float32_div, floor_div, trunc_div
from onnxwright.dim.evaluation import evaluate
from onnxwright.dim.expr import (
    MAX_SIZE,
    Dim,
    Expr,
    anonymous,
    contains,
    is_anonymous,
    product,
    symbol,
    symbol_name,
    symbols,
    terms,
)
from onnxwright.dim.parsing import parse
from onnxwright.dim.polynomial import exact_div
from onnxwright.dim.proof import bounds, prove_eq, prove_ge, prove_gt, prove_ne
from onnxwright.dim.substitution import solve, substitute

__all__ = [
    "MAX_SIZE",
    "Dim",
    "Expr",
    "anonymous",
    "bounds",
    "broadcast",
    "ceil_div",
    "contains",
    "evaluate",
    "exact_div",
    "float32_div",
    "floor_div",
    "is_anonymous",
    "maximum",
    "minimum",
    "parse",
    "product",
    "prove_eq",
    "prove_ge",
    "prove_gt",
    "prove_ne",
    "solve",
    "substitute",
    "symbol",
    "symbol_name",
    "symbols",
    "terms",
    "trunc_div",
]
