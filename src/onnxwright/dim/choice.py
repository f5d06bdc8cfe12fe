"""Minimum, maximum and broadcast: the atoms whose value is one of their operands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from onnxwright.dim.evaluation import evaluate
from onnxwright.dim.expr import MAX_SIZE, MEMO_SIZE, Dim, Expr, Op, as_dim, length, make_atom, order, symbols, terms
from onnxwright.dim.proof import bounds, prove_ge, prove_ne
from onnxwright.errors import ExpressionError, LimitError, ShapeError

MAX_OPERANDS = 32


def minimum(first: Dim, *others: Dim) -> Dim:
    """The least of some values that fit in an int64."""
    return extreme("min", as_dim(first), *map(as_dim, others))


def maximum(first: Dim, *others: Dim) -> Dim:
    """The greatest of some values that fit in an int64."""
    return extreme("max", as_dim(first), *map(as_dim, others))


def _check_count(op: Op, operands: list[Dim]) -> None:
    if len(operands) > MAX_OPERANDS:
        raise LimitError(f"a {op} of dimensions has more than {MAX_OPERANDS} operands")


def _flatten(op: Op, dim: Dim) -> Iterator[Dim]:
    """Operands that can stand for `dim` inside `op`. In a max, x - min(x, 1) is 0 and x - 1."""
    nested = [
        (factors[0], scale)
        for factors, scale in terms(dim)
        if len(factors) == 1 and factors[0].op in ("min", "max") and (factors[0].op == op) == (scale > 0)
    ]
    for atom, scale in sorted(nested, key=lambda pair: -pair[0].depth):
        rest = dim - scale * atom
        parts = [rest + scale * operand for operand in atom.operands]
        if isinstance(rest, int) or sum(map(length, parts)) <= length(dim):
            for part in parts:
                yield from _flatten(op, part)
            return
    yield dim


@lru_cache(MEMO_SIZE)
def extreme(op: Op, *dims: Dim) -> Dim:
    """A min or a max, without the operands that another one provably beats."""

    def beats(a: Dim, b: Dim) -> bool:
        return prove_ge(b, a) if op == "min" else prove_ge(a, b)

    neutral = MAX_SIZE if op == "min" else -MAX_SIZE - 1  # no int64 passes it
    if any(isinstance(dim, Expr) for dim in dims):
        dims = tuple(dim for dim in dims if dim != neutral)
    kept: list[Dim] = []
    for dim in sorted({part for given in dims for part in _flatten(op, given)}, key=order):
        if not any(beats(other, dim) for other in kept):
            kept = [*(other for other in kept if not beats(dim, other)), dim]
            _check_count(op, kept)
    if len(kept) == 1:
        return kept[0]
    low, high = map(min if op == "min" else max, zip(*map(bounds, kept)))
    return low if low == high else make_atom(op, tuple(kept), low, high)


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to: the one that is not 1, if any. It has no value where two of those differ."""
    return _broadcast(*map(as_dim, dims))


def _follows(dim: Dim, leader: Dim) -> bool:
    """Whether `dim` is 1 wherever `leader` is, as min(n, 512) is. It then never decides a broadcast."""
    if isinstance(dim, Expr) and dim.op in ("min", "max") and leader in dim.operands:
        others = [operand for operand in dim.operands if operand != leader]
        return all(prove_ge(other, 1) if dim.op == "min" else prove_ge(1, other) for other in others)
    if dim is leader or symbols(dim) != (leader,):
        return False
    try:
        return evaluate(dim, {leader: 1}) == 1
    except ExpressionError:
        return False


@lru_cache(MEMO_SIZE)
def _broadcast(*dims: Dim) -> Dim:
    parts: set[Dim] = set()
    for dim in dims:
        parts.update(dim.operands if isinstance(dim, Expr) and dim.op == "broadcast" else (dim,))
    kept = sorted(parts - {1}, key=order)
    constants = [dim for dim in kept if isinstance(dim, int)]
    if len(constants) > 1:
        raise ShapeError(f"sizes {constants[0]} and {constants[1]} do not broadcast")
    if constants or not kept:
        return constants[0] if constants else 1
    _check_count("broadcast", kept)
    for dim in kept:
        if len(kept) == 1 or prove_ne(dim, 1):
            return dim
    kept = [dim for dim in kept if not any(_follows(dim, leader) for leader in kept)]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(bounds, kept))
    return make_atom("broadcast", tuple(kept), min(lows), max(highs))
