"""What a check found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxwright.log import Step
from onnxwright.serde import printable


@dataclass(frozen=True)
class Culprit:
    """The record after which a test first fails."""

    step: Step
    """The record, with its `number` and its `pattern`."""
    is_skippable: bool
    runs: int
    problem: str
    """How the test fails after it."""
    files: Sequence[Path] = ()
    """The record's nodes as two models, before and after, if those were saved."""

    @property
    def advice(self) -> str:
        """A sentence on how to do without this change."""
        if self.is_skippable:
            return f"to do without it: --skip {self.step.pattern}"
        return "an option asked for this change; leave that option out to do without it"

    def __str__(self) -> str:
        return f"{self.step}\n{printable(self.advice)}"


@dataclass(frozen=True)
class Verdict:
    """What a check found. It is true if the check passed, and prints as the command shows it."""

    problem: str
    """What differs. It is empty if the check passed."""
    inputs: Sequence[str]
    """The shapes of each set of inputs that was compared, or of the one that fails."""
    values: int
    """How many finite numbers were compared."""
    error: float
    """The largest relative error that was found."""
    tolerance: float
    notes: Sequence[str] = ()
    tensor: str = ""
    """The name of the first tensor that differs."""
    culprit: Culprit | None = None
    """The record with which the difference starts, if that is known."""

    def __bool__(self) -> bool:
        return not self.problem

    def __str__(self) -> str:
        if self:
            sets = "1 set of inputs" if len(self.inputs) == 1 else f"{len(self.inputs)} sets of inputs"
            lines = [
                f"check passed: {self.values:,} values agree to {self.error:.1e} "
                f"(tolerance {self.tolerance:.0e}), on {sets}",
                *[f"  {shapes}" for shapes in self.inputs],
            ]
        else:
            lines = [f"check FAILED: {self.problem}", *[f"  on {shapes}" for shapes in self.inputs]]
            lines += [f"the first tensor that differs is {self.tensor!r}"] if self.tensor else []
        lines = [*map(printable, [*lines, *[f"note: {note}" for note in self.notes]])]
        return "\n".join([*lines, f"it starts with {self.culprit}"] if self.culprit else lines)

    def as_json(self) -> dict[str, Any]:
        step = self.culprit and self.culprit.step
        return {
            "passed": bool(self),
            "problem": self.problem or None,
            "inputs": list(self.inputs),
            "values": self.values,
            "error": self.error if self.error < float("inf") else None,
            "tolerance": self.tolerance,
            "notes": list(self.notes),
            "tensor": self.tensor or None,
            "record": step and step.number,
            "pattern": step and step.pattern,
        }
