"""The rules that are at work in one stage, with the patterns looked up by a node's outline."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from onnxwright.ir import Node
from onnxwright.rewrite.checks import Check
from onnxwright.rewrite.matcher import ANYTHING, Outline, Program, outline
from onnxwright.rewrite.pattern import Pattern, Rule, Stage, stage_of
from onnxwright.rewrite.report import PatternStatistics


class Candidate(NamedTuple):
    """A pattern, with those of its forms that an outline admits."""

    pattern: Pattern
    statistics: PatternStatistics
    forms: list[tuple[Program, Check]]


class Index:
    def __init__(
        self,
        stage: Stage,
        rules: Sequence[Rule],
        statistics: Mapping[str, PatternStatistics],
        earlier: Index | None,
    ) -> None:
        self.stage = stage
        self.passes = [rule for rule in rules if not isinstance(rule, Pattern) and stage_of(rule) is stage]
        # A pattern needs shapes, so the main stage is its first.
        self._joining = [rule for rule in rules if isinstance(rule, Pattern) and max(rule.stage, Stage.MAIN) is stage]
        roots = [pattern.roots for pattern in self._joining]
        self.joining_roots: Container[str] = ANYTHING if None in roots else frozenset().union(*filter(None, roots))
        """The operators on which the patterns that join in here can start."""
        self._statistics = statistics
        self._earlier = earlier
        self._by_op: dict[str, list[Pattern]] = {}
        self._by_outline: dict[Outline, tuple[list[Candidate], list[Candidate]]] = {}

    def candidates(self, node: Node) -> tuple[list[Candidate], list[Candidate]]:
        """Those that join in here, and the same behind those of the earlier stages."""
        found = outline(node)
        both = self._by_outline.get(found)
        if both is None:
            joining = [
                Candidate(pattern, self._statistics[pattern.name], forms)
                for pattern in self._rooted_at(node.op)
                if (forms := [form for form in zip(pattern.programs, pattern.checks) if form[0].admits(found)])
            ]
            earlier = self._earlier.candidates(node)[1] if self._earlier else []
            both = self._by_outline[found] = joining, earlier + joining
        return both

    def _rooted_at(self, op: str) -> list[Pattern]:
        if op not in self._by_op:
            self._by_op[op] = [pattern for pattern in self._joining if pattern.roots is None or op in pattern.roots]
        return self._by_op[op]
