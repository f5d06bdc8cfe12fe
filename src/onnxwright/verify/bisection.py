"""Finds the first record after which a test fails. Each record leaves a valid model, so any prefix can be tested."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from onnxwright.errors import UsageError
from onnxwright.log import History
from onnxwright.verify.scratch import on_disk
from onnxwright.verify.verdict import Culprit

Test: TypeAlias = Callable[[Path], str]
"""Says what is wrong with a model, or nothing."""
Observer: TypeAlias = Callable[[int, str], object]
"""Is told how many records a model had, and what its test said."""

_SHOWN_LINES = 5


class Bisection:
    def __init__(self, history: History, test: Test, observer: Observer | None = None) -> None:
        self._history, self._test, self._observer = history, test, observer
        self._runs = 0

    def problem_after(self, count: int) -> str:
        with on_disk(self._history.replayer(count).builder) as path:
            problem = self._test(path)
        self._runs += 1
        if self._observer:
            self._observer(count, problem)
        return problem

    def narrow(self, good: int, problem: str, suspect: int = 0) -> Culprit:
        """The model passes after `good` records, and has the `problem` after all. A `suspect` is tried first."""
        history, bad = self._history, len(self._history.records)
        guesses = [suspect - 1, suspect]
        while bad - good > 1:
            count = next((guess for guess in guesses if good < guess < bad), (good + bad) // 2)
            if found := self.problem_after(count):
                bad, problem = count, found
            else:
                good = count
        step = next(history.steps(history.replayer(bad - 1)))
        return Culprit(step, step.pattern in history.skippable, self._runs, problem)


def command_test(command: str | Sequence[str]) -> Test:
    """The path takes the place of each `{}`, or comes last. No shell is involved."""
    try:
        words = _split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise UsageError(f"cannot read the command {command!r}: {error}") from None
    if not words:
        raise UsageError("the command to run is empty")
    if not any("{}" in word for word in words):
        words.append("{}")

    def test(path: Path) -> str:
        arguments = [word.replace("{}", str(path)) for word in words]
        try:
            done = subprocess.run(arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        except OSError as error:
            raise UsageError(f"cannot run {words[0]!r}: {error.strerror}") from None
        last = done.stdout.decode(errors="replace").strip().splitlines()[-_SHOWN_LINES:]
        return "\n".join([f"{words[0]} exits with {done.returncode}", *last]) if done.returncode else ""

    return test


def _split(command: str) -> list[str]:
    """On Windows a backslash is part of a path."""
    return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
