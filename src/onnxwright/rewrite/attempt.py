"""What happens once a form has matched: the pattern's function runs, and its outcome is checked and committed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from onnxwright.errors import (
    BuildError,
    CyclicPatchError,
    Declined,
    ExpressionError,
    LimitError,
    OnnxwrightError,
    PatchError,
    PatternError,
    ShapeError,
    UnsupportedError,
    tolerate,
)
from onnxwright.ir import Change, Node, Value
from onnxwright.rewrite.admission import Effects
from onnxwright.rewrite.checks import ROOT, Slots
from onnxwright.rewrite.draft import Draft
from onnxwright.rewrite.index import Candidate
from onnxwright.rewrite.matcher import Program, outline
from onnxwright.rewrite.pattern import Pattern
from onnxwright.rewrite.report import PatternStatistics
from onnxwright.rewrite.validation import as_redirects, check_and_name

_MISFITS = (BuildError, ExpressionError, PatchError, ShapeError)
"""A replacement that does not fit. A user wants to hear of it. A standard pattern meets this in a model that cannot
run, or a branch that never does, and leaves that alone."""


class Attempt:
    """The context of a match. A rejection returns None, so that the matcher goes on to its next choice."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.rejections: Counter[str] = Counter()
        """Those of the pattern being tried."""
        self._slots: Slots = [self, draft.model.opset, None, None]

    def first(self, candidates: Sequence[Candidate], node: Node) -> Change | None:
        """Try patterns on a node until one fires."""
        # Each step fills its slots before a later one reads them, so all tries can share one list.
        slots, start = self._slots, perf_counter()
        slots[ROOT] = node
        for _, statistics, forms in candidates:
            self.rejections = statistics.rejections
            change: Change | None = None
            for program, step in forms:
                if program.size > len(slots):
                    slots += [None] * program.size
                if (change := step(slots)) is not None:
                    break
            now = perf_counter()
            statistics.attempts += 1
            statistics.seconds += now - start
            if change is not None:
                statistics.matches += 1
                return change
            start = now
        return None

    def reject(self, reason: str) -> None:
        self.rejections[reason] += 1

    def fire(self, pattern: Pattern, program: Program, slots: Slots) -> Any:
        draft, root = self.draft, slots[ROOT]
        draft.graph, draft.same_arithmetic = root.graph, False
        try:
            outcome = pattern.function(draft, *map(slots.__getitem__, program.arguments))
            if outcome is None:
                return None
            redirects = as_redirects(outcome, [slots[slot] for slot in program.roots])
            if not any(old.uses for old in redirects):
                raise Declined("nothing reads the result")
            check_and_name(redirects, strict=not pattern.is_standard)
            return self._commit(pattern, redirects)
        except (Declined, UnsupportedError, LimitError) as reason:
            self.reject(str(reason))
        except _MISFITS as error:
            if not pattern.is_standard:
                raise PatternError(f"pattern {pattern.name} on {root}: {error}") from error
            if root.graph.owner is None and not isinstance(error, CyclicPatchError | ShapeError):
                tolerate(error)
            self.reject(f"the replacement does not fit: {error}")
        except Exception as error:
            message = f"pattern {pattern.name} raised on {root}: {type(error).__name__}: {error}"
            if not pattern.is_standard:
                raise PatternError(message) from error
            if isinstance(error, OnnxwrightError | MemoryError):
                raise
            tolerate(error)
            self.reject(message)
        return None

    def _commit(self, pattern: Pattern, redirects: dict[Value, Value]) -> Any:
        rounds, flips_zero, grows = self._effects(pattern)
        return self.draft.commit(pattern.name, redirects, grows, rounds, flips_zero)

    def _effects(self, pattern: Pattern) -> Effects:
        return Effects(pattern.rounds and not self.draft.same_arithmetic, pattern.flips_zero, pattern.grows)


class _DryRun(Attempt):
    def _commit(self, pattern: Pattern, redirects: dict[Value, Value]) -> Any:
        self.draft.check(redirects, self._effects(pattern))
        return True


def diagnose(pattern: Pattern, node: Node, draft: Draft) -> str:
    """Match again, without changing anything, and tell how far the best try came."""
    attempt, furthest, failure = _DryRun(draft), -1, f"its root is not {node.op}"
    statistics = PatternStatistics()
    for program in pattern.programs:
        if not (node.op in program.form[0].ops if isinstance(program.form, tuple) else program.form(outline(node))):
            continue
        reached = [0]
        if attempt.first([Candidate(pattern, statistics, [(program, pattern.link(program, reached.append))])], node):
            return "it would fire"
        if max(reached) == len(program.checks):
            furthest, failure = 1 << 30, "its function returned None"
        elif max(reached) > furthest:
            furthest, failure = max(reached), program.checks[max(reached)][0]
    return "; ".join(statistics.rejections) or failure
