"""Interned polynomials over atoms: the normal form, its limits, sums and products."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter, index
from threading import Lock
from typing import Any, Literal, NoReturn, TypeAlias, get_args
from weakref import WeakValueDictionary

from onnxwright.errors import ExpressionError, LimitError

MAX_SIZE = 2**63 - 1
"""The largest size, and the largest int64."""
MAX_LENGTH = 1000
"""How many symbols, terms and operations an expression may have when it is written out."""
MAX_DEPTH = 64
MAX_BITS = 8192
"""How wide the bounds of an expression, and so its coefficients, may be."""
MEMO_SIZE = 2048
"""How many recent results each memoized operation keeps."""

Op: TypeAlias = Literal["symbol", "anonymous", "floor", "ceil", "trunc", "float32", "min", "max", "broadcast", "sum"]
Monomial: TypeAlias = tuple["Expr", ...]
"""A product of atoms, in canonical order. The empty one stands for 1."""
Term: TypeAlias = tuple[Monomial, int]

_RANKS = {op: rank for rank, op in enumerate(get_args(Op))}


class Expr:
    """An integer that is not known before the model runs: an atom, or a polynomial over atoms (`op == "sum"`).

    Expressions are interned and immutable, so `==` is identity. Start from `symbol` or `anonymous`.
    """

    __slots__ = ("__weakref__", "_symbols", "_terms", "depth", "high", "key", "length", "low", "name", "op", "operands")

    op: Op
    """A "ceil" needs a symbolic divisor: with a constant one, CeilToInt(x,2) is the "floor" (x+1)//2."""
    name: str
    """A symbol's name, or an anonymous symbol's label; otherwise empty."""
    operands: tuple[Dim, ...]
    """Dividend and divisor, or what a min, max or broadcast chooses from; empty for symbols and sums."""
    low: int
    high: int
    """Quick bounds. Those of `bounds` may be tighter."""
    key: tuple[Any, ...]
    """The place in the canonical order, which follows from the structure alone."""
    _symbols: tuple[Expr, ...]
    length: int
    depth: int
    _terms: tuple[Term, ...]

    def __add__(self, other: Dim) -> Dim:
        return add(self, as_dim(other), 1) if _is_dim(other) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return add(self, as_dim(other), -1) if _is_dim(other) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return add(as_dim(other), self, -1) if _is_dim(other) else NotImplemented

    def __neg__(self) -> Dim:
        return add(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return multiply(self, as_dim(other)) if _is_dim(other) else NotImplemented

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        from onnxwright.dim.division import floor_div  # division needs the prover, which needs this class

        return floor_div(self, other) if _is_dim(other) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        from onnxwright.dim.division import floor_div

        return floor_div(other, self) if _is_dim(other) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other if _is_dim(other) else NotImplemented

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self if _is_dim(other) else NotImplemented

    def __repr__(self) -> str:
        from onnxwright.dim.printing import show

        return show(self)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("expressions are immutable")

    def __deepcopy__(self, memo: object) -> Expr:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op == "sum":
            return from_terms, (self._terms,)
        return make_atom, (self.op, self.operands, self.low, self.high, self.name)


Dim: TypeAlias = int | Expr


def _is_dim(value: object) -> bool:
    return isinstance(value, (int, Expr)) or (hasattr(value, "__index__") and not hasattr(value, "__len__"))


def as_dim(value: Dim) -> Dim:
    """Turn a NumPy integer, which would overflow, or a bool into a plain int."""
    return value if isinstance(value, Expr) else index(value)


def order(dim: Dim) -> tuple[Any, ...]:
    """A key that sorts dimensions the same way in every process. Constants come last."""
    return dim.key if isinstance(dim, Expr) else (len(_RANKS), dim)


def length(dim: Dim) -> int:
    return dim.length if isinstance(dim, Expr) else 1


def interval(dim: Dim) -> tuple[int, int]:
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def terms(dim: Dim) -> tuple[Term, ...]:
    """The (factors, coefficient) pairs that add up to `dim`. A constant term has no factors, and comes first."""
    if isinstance(dim, Expr):
        return dim._terms or (((dim,), 1),)
    return (((), dim),) if dim else ()


def constant_term(dim: Dim) -> int:
    if not isinstance(dim, Expr):
        return dim
    return dim._terms[0][1] if dim._terms and not dim._terms[0][0] else 0


def symbols(dim: Dim) -> tuple[Expr, ...]:
    """The symbols in `dim`, named and anonymous, in canonical order."""
    return (dim._symbols or (dim,)) if isinstance(dim, Expr) else ()


def inner_atoms(atom: Expr) -> Iterator[Expr]:
    """The atoms in the operands of `atom`, at any depth, with repeats."""
    for operand in atom.operands:
        for factors, _ in terms(operand):
            for factor in factors:
                yield factor
                yield from inner_atoms(factor)


def contains(dim: Dim, atom: Expr) -> bool:
    """Whether `atom` occurs in `dim`, at any depth."""
    return any(factor is atom or atom in inner_atoms(factor) for factors, _ in terms(dim) for factor in factors)


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_interning = Lock()
_key = attrgetter("key")
_set = object.__setattr__


def _create(identity: tuple[Any, ...], parts: list[Expr], own_length: int, **fields: Any) -> Expr:
    depth, found = 0, set[Expr]()
    for part in parts:
        own_length += part.length
        depth = max(depth, part.depth + 1)
        found.update(part._symbols or (part,))
    if own_length > MAX_LENGTH or depth > MAX_DEPTH:
        raise LimitError(f"a dimension expression has more than {MAX_LENGTH} parts or {MAX_DEPTH} levels")
    if (abs(fields["low"]) | abs(fields["high"])).bit_length() > MAX_BITS:
        raise LimitError(f"a dimension expression has values of more than {MAX_BITS} bits")
    expr = Expr()
    _set(expr, "length", own_length)
    _set(expr, "depth", depth)
    _set(expr, "_symbols", tuple(sorted(found, key=_key)))
    for name, value in fields.items():
        _set(expr, name, value)
    with _interning:
        return _interned.setdefault(identity, expr)


def make_atom(op: Op, operands: tuple[Dim, ...], low: int, high: int, name: str = "") -> Expr:
    """Intern an atom as it is given. The caller has simplified it."""
    identity = (op, operands, low, high, name)
    found = _interned.get(identity)
    if found is not None:
        return found
    key = (_RANKS[op], name, tuple(map(order, operands)), low, high)
    parts = [operand for operand in operands if isinstance(operand, Expr)]
    return _create(identity, parts, 1, op=op, name=name, operands=operands, low=low, high=high, key=key, _terms=())


def _term_order(term: Term) -> tuple[Any, ...]:
    return tuple(map(_key, term[0]))


def from_terms(addends: Iterable[Term]) -> Dim:
    """Add up terms, whose factors are in canonical order."""
    totals: dict[Monomial, int] = {}
    for factors, coefficient in addends:
        totals[factors] = totals.get(factors, 0) + coefficient
    kept = tuple(sorted([term for term in totals.items() if term[1]], key=_term_order))
    if not kept or not kept[-1][0]:
        return totals.get((), 0)
    if len(kept) == 1 and len(kept[0][0]) == 1 and kept[0][1] == 1:
        return kept[0][0][0]
    found = _interned.get(kept)
    return _create_sum(kept) if found is None else found


def _create_sum(kept: tuple[Term, ...]) -> Expr:
    low = high = 0
    parts: list[Expr] = []
    for factors, coefficient in kept:
        least = most = coefficient
        for atom in factors:
            corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
        parts += factors
    key = (_RANKS["sum"], tuple([(_term_order(term), term[1]) for term in reversed(kept)]))
    return _create(kept, parts, len(kept), op="sum", name="", operands=(), low=low, high=high, key=key, _terms=kept)


@lru_cache(MEMO_SIZE)
def add(a: Dim, b: Dim, scale: int) -> Dim:
    """a + scale * b"""
    return from_terms([*terms(a), *[(factors, scale * coefficient) for factors, coefficient in terms(b)]])


@lru_cache(MEMO_SIZE)
def multiply(a: Dim, b: Dim) -> Dim:
    left, right = terms(a), terms(b)
    if len(left) * len(right) > MAX_LENGTH:
        raise LimitError(f"a product of dimension expressions has more than {MAX_LENGTH} terms")
    return from_terms([(tuple(sorted(f + g, key=_key)), c * d) for f, c in left for g, d in right])


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements of a shape."""
    constant, unknown = 1, list[Dim]()
    for dim in dims:
        if isinstance(dim, Expr):
            unknown.append(dim)
        else:
            constant *= index(dim)
    result: Dim = constant
    for dim in unknown:
        result = multiply(result, dim)
    return result


def _symbol(op: Op, name: str, low: int | None, high: int | None) -> Expr:
    low, high = -MAX_SIZE - 1 if low is None else index(low), MAX_SIZE if high is None else index(high)
    if low > high:
        raise ExpressionError(f"{name!r} cannot be at least {low} and at most {high}")
    return make_atom(op, (), low, high, name)


def symbol(name: str, low: int | None = 0, high: int | None = MAX_SIZE) -> Expr:
    """A named size. The name is never read as a formula.

    With `low=None` it may be any int64. The same name with other bounds is another symbol.
    """
    return _symbol("symbol", name, low, high)


def anonymous(label: str, low: int | None = 0, high: int | None = MAX_SIZE) -> Expr:
    """A symbol that no name refers to. Equal labels give the same symbol, so give each unknown its own."""
    return _symbol("anonymous", str(label), low, high)


def is_anonymous(dim: Dim) -> bool:
    """Whether `dim` depends on an anonymous symbol."""
    return isinstance(dim, Expr) and symbols(dim)[-1].op == "anonymous"  # they sort after the named ones


def symbol_name(dim: Dim) -> str | None:
    """The name of `dim` if it is a lone named symbol."""
    return dim.name if isinstance(dim, Expr) and dim.op == "symbol" else None
