"""Facts about the sizes of the inputs, which the user states as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, product

from onnxwright.dim import Dim, Expr, parse, substitute, symbol, symbols
from onnxwright.errors import ExpressionError, ShapeError, UsageError
from onnxwright.ir import Graph, Model
from onnxwright.ops.facts import MAX_FACTS, Contradiction, Facts
from onnxwright.serde.types import dimension_names
from onnxwright.shapes.declared import input_types, place

_QUOTED = r""""(?:[^"]|"")*"|'(?:[^']|'')*'"""
_SIGN = r"==|>=|<=|=|>|<"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Vocabulary:
    """What an assumption can speak of: the names of the inputs' dimensions, and their places, as in `image[2]`."""

    def __init__(self, graph: Graph) -> None:
        self._places: dict[str, Dim] = {}
        self._named: dict[Expr, list[Dim]] = {}
        """The sizes that bear each name. There are several where the name is no promise."""
        for value, known in input_types(graph).items():
            names = dimension_names(value.declared.type) if value.declared else []
            for axis, (name, size) in enumerate(zip(names, known.shape or ())):
                self._places[place(value, axis)] = size
                if name and size not in self._named.setdefault(symbol(name), []):
                    self._named[symbol(name)].append(size)
        self._known = {*self._named, *[size for size in self._places.values() if isinstance(size, Expr)]}

    def unknown_names(self, text: str) -> list[Expr]:
        left, _, right = self._relation(text)
        return [name for name in (*symbols(left), *symbols(right)) if name not in self._known]

    def relations(self, text: str) -> Iterator[tuple[Dim, str, Dim]]:
        """What is said of a name holds for each size that bears it."""
        left, sign, right = self._relation(text)
        names = [name for name in dict.fromkeys((*symbols(left), *symbols(right))) if name in self._named]
        for sizes in islice(product(*[self._named[name] for name in names]), MAX_FACTS):
            meaning = dict(zip(names, sizes))
            yield substitute(left, meaning), sign, substitute(right, meaning)

    def _relation(self, text: str) -> tuple[Dim, str, Dim]:
        signs = [match for match in re.finditer(f"{_QUOTED}|({_SIGN})", text) if match[1]]
        if len(signs) != 1:
            raise UsageError(f"the assumption {text!r} must have exactly one of ==, >=, <=, > and <")
        try:
            return self._size(text[: signs[0].start()]), signs[0][1], self._size(text[signs[0].end() :])
        except ExpressionError as error:
            raise UsageError(f"in the assumption {text!r}: {error}") from None

    def _size(self, text: str) -> Dim:
        if places := sorted([each for each in self._places if each in text], key=len, reverse=True):
            pattern = rf"{_QUOTED}|(?<![\w.])({'|'.join(map(re.escape, places))})"
            text = re.sub(pattern, lambda match: f"({self._places[match[1]]})" if match[1] else match[0], text)
        return parse(text, self._known)


def assumed(facts: Facts, model: Model) -> Facts:
    """The facts with the model's assumptions."""
    if not model.assumptions:
        return facts
    vocabulary = Vocabulary(model.graph)
    for text in model.assumptions:
        try:
            for left, sign, right in vocabulary.relations(text):
                if sign in ("=", "=="):
                    facts = facts.with_equal(left, right)
                else:
                    facts = facts.with_at_least(left - right if sign[0] == ">" else right - left, int(len(sign) == 1))
        except (Contradiction, ShapeError) as error:
            raise ShapeError(f"the assumption {text!r} cannot hold: {error}") from None
    return facts
