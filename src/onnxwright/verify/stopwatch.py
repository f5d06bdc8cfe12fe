"""Loads models as they would be deployed, with the runtime's own optimizations on, and finds inputs to time them on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from time import process_time

from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError, UsageError
from onnxwright.verify.cases import describe, make_cases
from onnxwright.verify.given import Inputs, read_inputs
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.sizes import Style
from onnxwright.verify.timing import Clock, Timing, Work, clock_for, pooled, time_pair

_STYLE = Style(1, (128,), roomy=True)


def _load_in_onnxruntime(path: Path, threads: int) -> Runner:
    return Runner(path, optimized=True, threads=threads)


@dataclass(frozen=True)
class Stopwatch:
    """How to time. Inputs that are made here meet the `assumptions`."""

    inputs: Inputs
    threads: int
    seconds: float
    assumptions: tuple[str, ...] = ()
    load: Callable[[Path, int], Runner] = _load_in_onnxruntime
    """Opens a model in a runtime, on a number of threads. It may raise `RunFailure`."""
    clock: Clock | None = None
    """A runtime that works in another process must give one, since its time is not this process's."""

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or self.threads < 0:
            raise UsageError(f"threads must be a whole number from 0 on, not {self.threads!r}")
        if not 0 <= self.seconds < inf:
            raise UsageError(f"seconds must be a number from 0 on, not {self.seconds!r}")

    def time(self, before: Path, after: Path, labels: Sequence[str] = ("the source", "the result")) -> Timing:
        """Both get the same inputs if they can. `labels` are what an error calls them."""
        start = process_time()
        first, second = self._open(before, labels[0]), self._open(after, labels[1])
        loads = 2 if process_time() - start < self.seconds else 1
        feeds = others = self.feeds(before, first, labels[0])
        if _failure(second, feeds):  # It may have fixed a size that the first leaves open, or have other inputs.
            others = self.feeds(after, second, labels[1])
            feeds = feeds if _failure(first, others) else others
        timing = self._time(partial(_run, first, feeds), partial(_run, second, others), self.seconds / loads)
        if loads == 2:
            # The model that is loaded first fills the gaps in the heap, and its scattered nodes run a little slower.
            del first, second
            second, first = self._open(after, labels[1]), self._open(before, labels[0])
            again = self._time(partial(_run, first, feeds), partial(_run, second, others), self.seconds / loads)
            timing = pooled(timing, again)
        shapes = " against ".join(dict.fromkeys("; ".join(map(describe, cases)) for cases in (feeds, others)))
        return replace(timing, inputs=shapes, threads=self.threads, feeds=feeds)

    def feeds(self, path: Path, runner: Runner, label: str) -> list[Feeds]:
        """Inputs on which this model runs."""
        builder = GraphBuilder(path)
        builder.model.assumptions = self.assumptions
        try:
            given = read_inputs(self.inputs, builder.graph)
            if failure := _failure(runner, given):
                raise CheckError(f"it does not run on the inputs given ({describe(given[0])}): {failure}")
            return given or [case.feeds for case in make_cases(builder, runner, [_STYLE])]
        except (CheckError, UsageError) as error:
            raise type(error)(f"cannot time {label}: {error}") from None

    def _time(self, before: Work, after: Work, seconds: float) -> Timing:
        try:
            return time_pair(before, after, seconds, self.clock or clock_for(self.threads))
        except RunFailure as error:
            raise CheckError(f"a model that ran at first fails while it is timed: {error}") from None

    def _open(self, path: Path, label: str) -> Runner:
        try:
            return self.load(path, self.threads)
        except RunFailure as error:
            raise CheckError(f"cannot time {label}, which the runtime does not load: {error}") from None


def _run(runner: Runner, cases: Sequence[Feeds]) -> None:
    for feeds in cases:
        runner.run(feeds)


def _failure(runner: Runner, cases: Sequence[Feeds]) -> RunFailure | None:
    try:
        _run(runner, cases)
    except RunFailure as failure:
        return failure
    return None
