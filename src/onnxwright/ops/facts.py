"""What must be true of the sizes for a graph to run at all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxwright.dim import Dim, Expr, evaluate, exact_div, is_anonymous, prove_ge, prove_ne, solve, substitute, symbols
from onnxwright.dim.expr import length
from onnxwright.errors import ExpressionError, ShapeError
from onnxwright.ir import Type, container_type, tensor_type

MAX_FACTS = 256
"""Learning a fact copies all the others, so facts past this many are dropped. That only loses precision."""

_SHORT = 8
_SEARCHED = 2048
"""How many sizes are tried for the least one that meets a condition."""


class Contradiction(Exception):
    """A node cannot run on these inputs. The message says why, without naming the node."""


class Forbidden(Contradiction):
    """The specification forbids the call, but onnxruntime lets it pass at some sizes. So it proves nothing."""


class Facts:
    """Facts about sizes. They are immutable, and learning one returns new `Facts`, so results can be cached on them."""

    __slots__ = ("_refined", "_shift", "holding", "least", "memo", "solved")

    def __init__(
        self,
        solved: dict[Expr, Dim] | None = None,
        least: dict[Expr, int] | None = None,
        holding: tuple[Expr, ...] = (),
    ) -> None:
        self.solved = solved or {}
        """Symbols, or other atoms, that equal an expression over the unsolved ones."""
        self.least = least or {}
        """Lower bounds of symbols."""
        self.holding = holding
        """Other expressions that are not negative."""
        self.memo: dict[Any, Any] = {}
        """Here inference caches the result of each call of an operator under these facts."""
        self._shift: dict[Expr, Dim] = {name: name + low for name, low in self.least.items()}
        self._refined: dict[Type, Type] = {}

    def simplify(self, dim: Any) -> Any:
        return substitute(dim, self.solved) if self.solved and type(dim) is Expr else dim

    def refine(self, known: Type) -> Type:
        """The same type without solved symbols."""
        if not self.solved:
            return known
        found = self._refined.get(known)
        if found is None:
            if known.kind == "tensor":
                shape, values = (part and tuple(map(self.simplify, part)) for part in (known.shape, known.values))
                found = tensor_type(known.elem_type, shape, values)
            else:
                items = known.items and tuple(map(self.refine, known.items))
                found = container_type(known.kind, known.element and self.refine(known.element), items)
            self._refined[known] = found
        return found

    def proves_ge(self, a: Dim, b: Dim) -> bool:
        if isinstance(a, int) and isinstance(b, int):
            return a >= b
        if prove_ge(a, b):
            return True
        if not (self._shift or self.holding):
            return False
        gap = a - b
        if self._shift and prove_ge(substitute(gap, self._shift), 0):
            return True
        names = symbols(gap) if self.holding else ()
        return any(symbols(known) == names and prove_ge(gap, known) for known in self.holding)

    def proves_ne(self, a: Dim, b: Dim) -> bool:
        if length(a) + length(b) > _SHORT and self._agree_when_small(a, b):
            return False
        return prove_ne(a, b) or self.proves_ge(a, b + 1) or self.proves_ge(b, a + 1)

    def _agree_when_small(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes are equal at small values, which spares a futile search for a proof that they differ."""
        point = {name: self.least.get(name, 0) or 1 for name in (*symbols(a), *symbols(b))}
        try:
            return evaluate(a, point) == evaluate(b, point)
        except ExpressionError:
            return False

    def is_positive_above_least(self, size: Dim, names: Iterable[Expr]) -> bool:
        """Whether a size is positive wherever each of these symbols is above its lower bound."""
        shift = self._shift | {name: name + self.least.get(name, 0) + 1 for name in names}
        return prove_ge(substitute(size, shift), 1)

    def proves_zero_with(self, cause: Dim, effect: Dim) -> bool:
        """Whether the size `effect` is 0 wherever the size `cause` is."""
        if exact_div(effect, cause) is not None:
            return True
        names = symbols(cause)
        cases = [{name: self.least.get(name, 0)} for name in names]
        try:
            return self.is_positive_above_least(cause, names) and all(
                self.proves_ge(substitute(cause, case), 1) or substitute(effect, case) == 0 for case in cases
            )
        except (ExpressionError, ShapeError):
            return False

    def with_equal(self, a: Dim, b: Dim) -> Facts:
        a, b = self.simplify(a), self.simplify(b)
        if a == b:
            return self
        if self.proves_ne(a, b):
            raise Contradiction(f"the sizes {a} and {b} must be equal")
        solution = None if self._is_full else solve(a, b)
        if solution is None or (is_anonymous(solution[1]) and not is_anonymous(solution[0])):
            return self
        name, value = solution
        step = {name: value}
        solved = {other: substitute(dim, step) for other, dim in self.solved.items()} | step
        facts = Facts(solved, {other: low for other, low in self.least.items() if other is not name})
        for known in (name - self.least.get(name, name.low), *self.holding):
            facts = facts.with_at_least(known, 0)
        return facts

    def with_at_least(self, dim: Dim, low: int) -> Facts:
        dim = self.simplify(dim)
        if self.proves_ge(dim, low):
            return self
        if isinstance(dim, int) or self.proves_ge(low - 1, dim):
            raise Contradiction(f"the size {dim} must be at least {low}")
        if self._is_full:
            return self
        least = dict(self.least)
        names = symbols(dim)
        for name in names:
            start = least.get(name, 0)
            if len(names) == 1:
                sizes = range(start, start + _SEARCHED)
                start = next((size for size in sizes if not _falls_short(dim, name, size, low)), sizes.stop)
            elif _falls_short(dim, name, start, low):
                start += 1
            if start:
                least[name] = start
        facts = Facts(self.solved, least, self.holding)
        gap = dim - low
        assert isinstance(gap, Expr)
        return facts if facts.proves_ge(dim, low) else Facts(self.solved, least, (*self.holding, gap))

    @property
    def _is_full(self) -> bool:
        return len(self.solved) + len(self.least) + len(self.holding) >= MAX_FACTS


def _falls_short(dim: Dim, name: Expr, size: int, low: int) -> bool:
    try:
        return prove_ge(low - 1, substitute(dim, {name: size}))
    except (ExpressionError, ShapeError):
        return False
