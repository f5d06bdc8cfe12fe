"""Proposes sizes for a model's open input dimensions. Shape inference rules out what it can; a real run decides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from random import Random
from typing import NamedTuple

from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, Expr, evaluate, is_anonymous, symbols, terms
from onnxwright.dim.expr import inner_atoms
from onnxwright.errors import ExpressionError

Sizes = dict[Expr, int]


class Style(NamedTuple):
    batch: int
    others: tuple[int, ...]
    """Given to the other dimensions in turn. Different sizes show axes that were mixed up."""
    empty_cache: bool = False
    """Whether to try a prompt with no past, where the model has one."""
    roomy: bool = False
    """Whether to grow the sizes until strides leave more than one element, so that each weight has an effect."""
    apart: bool = False
    """Whether each anonymous dimension gets a size of its own, as far as the model takes that."""


STYLES = (
    Style(2, (13, 19, 11, 17)),
    Style(1, (32, 64, 48), roomy=True),
    Style(3, (40, 24, 56), empty_cache=True),
    Style(1, (1,)),
    Style(2, (13, 19, 11, 17), apart=True),
)

_USUAL = (64, 32, 256, 512, 128, 224, 48, 16, 96, 8, 4, 2, 1, 3, 384, 576, 640, 1024, 3000, 4096, 16000)
_REPAIRS = (*range(1, 130), *_USUAL)
_MAX_ELEMENTS = 1 << 25
"""In the inputs, unless they are that large at every size."""
_MAX_PROPOSALS = 300
_GROWTH = (1, 2, 4, 8, 16, 32, 64)


class SizeSearch:
    def __init__(self, builder: GraphBuilder) -> None:
        graph, facts = builder.graph, builder.inference.facts(builder.graph)
        self._least = facts.least
        self._shapes = {value.name: value.type.shape or () for value in graph.inputs}
        open_sizes = [size for shape in self._shapes.values() for size in shape]
        self._symbols = list(dict.fromkeys(name for size in open_sizes for name in symbols(size)))
        self._leading = {shape[0] for shape in self._shapes.values() if len(shape) > 1}
        self._fixed = {name: size for name in self._symbols if isinstance(size := facts.solved.get(name), int)}
        known = set(self._symbols)
        computed = {size: None for node in graph.nodes for v in node.outputs if v for size in v.type.shape or ()}
        self._computed = [size for size in computed if isinstance(size, Expr) and known.issuperset(symbols(size))]
        gaps = [*[name - least for name, least in facts.least.items()], *facts.holding, *self._computed]
        gaps += [gap for left, right in facts.solved.items() for gap in (left - right, right - left)]
        self._gaps = [gap for gap in dict.fromkeys(gaps) if known.issuperset(symbols(gap))]
        """None of these may be negative."""
        self._ties = self._find_ties()
        # Of the lengths that add up to a mask's, that of the cache is in the input of the highest rank.
        ranks = {name: len(shape) for shape in sorted(self._shapes.values(), key=len) for name in _symbols_of(shape)}
        summands = [name for size in self._ties.values() if len(symbols(size)) > 1 for name in symbols(size)]
        self._cache = max(summands, key=ranks.__getitem__, default=None)

    def proposals(self, style: Style, count: int, used: Sequence[Sizes]) -> Iterator[Sizes]:
        """The likeliest first, except that those whose first length is that of a `used` one come last."""
        lengths = [name for name in self._symbols if name not in self._leading][:1]
        repeats = []
        for sizes in islice(self._distinct(style), count):
            if any(sizes[name] == earlier[name] for name in lengths for earlier in used):
                repeats.append(sizes)
            else:
                yield sizes
        yield from repeats

    def _distinct(self, style: Style) -> Iterator[Sizes]:
        if style.apart:
            yield from self._apart(style)
            return
        wished, seen = set(), set()
        for turn, wish in enumerate(self._wishes(style)):
            if (key := tuple(wish.values())) in wished and not self._ties:
                continue
            wished.add(key)
            sizes = self._repaired(wish, tied=turn < len(_USUAL) or turn % 2 == 0)
            if sizes is not None and (key := tuple(sizes.values())) not in seen:
                seen.add(key)
                yield sizes

    def _apart(self, style: Style) -> Iterator[Sizes]:
        """The other styles give all inputs one batch, and tie sizes that meet in a broadcast. Nothing promises that."""
        anonymous = [name for name in self._symbols if is_anonymous(name) and name not in self._fixed]
        if len(anonymous) < 2:
            return
        wish = next(self._wishes(style))
        leading = [name for name in anonymous if name in self._leading]
        wish |= {name: style.others[0] + 2 * index for index, name in enumerate(anonymous)}
        wish |= {name: style.batch + index for index, name in enumerate(leading)}
        # Sizes that meet in a broadcast can differ only if one is 1.
        for wished in (wish | {name: 1 for name in anonymous if name in self._ties}, wish):
            if (sizes := self._repaired(wished, tied=False)) is not None:
                yield sizes

    def _find_ties(self) -> dict[Expr, Dim]:
        """Sizes that should equal others, though the model might run without that."""
        ties: dict[Expr, Dim] = {}
        atoms = [factor for size in self._computed for factors, _ in terms(size) for factor in factors]
        for atom in [*atoms, *[inner for outer in atoms for inner in inner_atoms(outer)]]:
            if atom.op == "broadcast":
                first, *others = sorted(atom.operands, key=lambda operand: -len(terms(operand)))
                ties |= {other: first for other in others if other in self._symbols and isinstance(other, Expr)}
        # A mask with a length of its own covers a cache and the new tokens, whose sum the model computes somewhere.
        sums = [size for size in self._computed if len(symbols(size)) == 2 and size is sum(symbols(size))]
        elsewhere = {size for name, shape in self._shapes.items() if "mask" not in name.lower() for size in shape}
        for shape in self._shapes.values():
            if sums and shape and isinstance(shape[-1], Expr) and shape[-1] not in elsewhere:
                ties.setdefault(shape[-1], sums[0])
        return {name: size for name, size in ties.items() if name in self._symbols and name not in symbols(size)}

    def _wishes(self, style: Style) -> Iterator[Sizes]:
        others = [name for name in self._symbols if name not in self._leading]
        batches = dict.fromkeys(self._symbols, style.batch)
        own = {name: style.others[index % len(style.others)] for index, name in enumerate(others)}
        if style.roomy:
            grown = [batches | {name: size * factor for name, size in own.items()} for factor in _GROWTH]
            yield min(grown, key=lambda sizes: sum(_value(size, sizes) in (None, 0, 1) for size in self._computed))
        if style.empty_cache and self._cache is not None:
            yield batches | own | {self._cache: 0}
        yield batches | own
        for stride in (8, 32):
            yield batches | {name: stride * (-(-size // stride) + style.batch - 1) for name, size in own.items()}
        # An unnamed size that is not first can still be the batch, as in a recurrent state.
        for size in _USUAL:
            yield batches | dict.fromkeys(others, size)
            if len(others) > 1:
                yield batches | {others[0]: size}
        random = Random(style.batch)
        for turn in range(_MAX_PROPOSALS):
            pool = (style.batch, 1, *random.sample(_USUAL, 1 + turn % 3))
            yield {name: random.choice(pool) for name in self._symbols}

    def _repaired(self, wish: Sizes, tied: bool) -> Sizes | None:
        """The wish, with one size after another moved to the nearest that leaves fewer facts broken."""
        least = self._least
        sizes = {name: size if size >= least.get(name, 0) else least[name] + size - 1 for name, size in wish.items()}
        sizes |= self._fixed
        ties = {name: size for name, size in self._ties.items() if name not in self._fixed} if tied else {}
        broken = _broken(self._gaps, sizes, ties)
        for name in [name for name in _symbols_of(broken) if name not in self._fixed][::-1]:
            own = [gap for gap in broken if name in symbols(gap)]
            for size in sorted(_REPAIRS, key=lambda size: abs(size - sizes[name] - 0.4)) if own else ():
                trial = sizes | {name: size}
                if not _broken(own, trial, ties) and len(left := _broken(self._gaps, trial, ties)) < len(broken):
                    sizes, broken = trial, left
                    break
        shapes = [shape for shape in self._shapes.values() if _symbols_of(shape)]
        elements = sum(prod([_value(size, sizes) or 0 for size in shape]) for shape in shapes)
        return None if broken or (elements > _MAX_ELEMENTS and max(wish.values()) > 1) else sizes


def _broken(gaps: Sequence[Dim], sizes: Sizes, ties: Mapping[Expr, Dim]) -> list[Dim]:
    """Applies the ties to the sizes, and returns the gaps that are negative or have no value."""
    for name, size in ties.items():
        sizes[name] = _value(size, sizes) or sizes[name]
    return [gap for gap in gaps if (value := _value(gap, sizes)) is None or value < 0]


def _symbols_of(sizes: tuple[Dim, ...] | list[Dim]) -> list[Expr]:
    return list(dict.fromkeys(name for size in sizes for name in symbols(size)))


def _value(size: Dim, sizes: Sizes) -> int | None:
    try:
        return evaluate(size, sizes)
    except ExpressionError:
        return None
