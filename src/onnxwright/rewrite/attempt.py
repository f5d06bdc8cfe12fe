"""What happens once a form has matched: the pattern's function runs, and its outcome is checked and committed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from onnxwright.errors import (
    BuildError,
    Declined,
    ExpressionError,
    LimitError,
    OnnxwrightError,
    PatchError,
    PatternError,
    ShapeError,
    UnsupportedError,
)
from onnxwright.ir import Node, Value
from onnxwright.rewrite.draft import Draft
from onnxwright.rewrite.matcher import NOTHING, Program, Step, outline
from onnxwright.rewrite.pattern import Pattern
from onnxwright.rewrite.validation import as_redirects, check_and_name

_MISFITS = (BuildError, ExpressionError, PatchError, ShapeError)
"""A replacement that does not fit. A user wants to hear of it. A standard pattern meets this in a model that cannot
run, or a branch that never does, and leaves that alone."""


class Attempt:
    """The context of a match. A rejection returns None, so that the matcher goes on to its next choice."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.rejections: Counter[str] = Counter()
        """Where reasons are counted; the engine points it at the pattern being tried."""

    def run(self, program: Program, step: Step, node: Node) -> Any:
        return step([self, self.draft.model.opset, node, *[None] * (program.size - NOTHING)])

    def reject(self, reason: str) -> None:
        self.rejections[reason] += 1

    def fire(self, pattern: Pattern, roots: Sequence[Node], arguments: Sequence[Any]) -> Any:
        draft, root = self.draft, roots[0]
        draft.graph = root.graph
        try:
            outcome = pattern.function(draft, *arguments)
            if outcome is None:
                return None
            redirects = as_redirects(outcome, roots)
            if not any(old.uses for old in redirects):
                raise Declined("nothing reads the result")
            check_and_name(redirects, strict=not pattern.is_standard)
            return self._commit(pattern, redirects)
        except (Declined, UnsupportedError, LimitError) as reason:
            self.reject(str(reason))
        except _MISFITS as error:
            if not pattern.is_standard:
                raise PatternError(f"pattern {pattern.name} on {root}: {error}") from error
            self.reject(f"the replacement does not fit: {error}")
        except Exception as error:
            if pattern.is_standard and isinstance(error, OnnxwrightError):
                raise
            raise PatternError(f"pattern {pattern.name} raised on {root}: {type(error).__name__}: {error}") from error
        return None

    def _commit(self, pattern: Pattern, redirects: dict[Value, Value]) -> Any:
        return self.draft.commit(pattern.name, redirects, pattern.grows)


class _DryRun(Attempt):
    def _commit(self, pattern: Pattern, redirects: dict[Value, Value]) -> Any:
        self.draft.check(redirects, pattern.grows)
        return True


def diagnose(pattern: Pattern, node: Node, draft: Draft) -> str:
    """Match again, without changing anything, and tell how far the best try came."""
    attempt, furthest, failure = _DryRun(draft), -1, f"its root is not {node.op}"
    for program in pattern.programs:
        if not (node.op in program.form[0].ops if isinstance(program.form, tuple) else program.form(outline(node))):
            continue
        reached = [0]
        if attempt.run(program, pattern.link(program, reached.append), node):
            return "it would fire"
        if max(reached) == len(program.checks):
            furthest, failure = 1 << 30, "its function returned None"
        elif max(reached) > furthest:
            furthest, failure = max(reached), program.checks[max(reached)][0]
    return "; ".join(attempt.rejections) or failure
