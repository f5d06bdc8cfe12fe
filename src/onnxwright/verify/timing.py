"""Times two models side by side, as they would be deployed: with the runtime's own optimizations on."""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError
from onnxwright.serde import printable
from onnxwright.verify.cases import describe, make_cases, run_given
from onnxwright.verify.given import Inputs, read_inputs
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.sizes import Style

_STYLE = Style(1, (128,), roomy=True)
_LEAST_ROUNDS = 11
_SAMPLE_SECONDS = 0.002
"""A quicker model runs several times for one sample."""


@dataclass(frozen=True)
class Timing:
    before: float
    """The median seconds of a run."""
    after: float
    ratio: float
    """The median of after over before, in rounds that ran them back to back. Below 1 is faster."""
    noise: float
    """How far the ratio's 95% confidence interval reaches, on its wider side."""
    rounds: int
    inputs: str

    @property
    def is_faster(self) -> bool:
        return self.ratio + self.noise < 1

    def __str__(self) -> str:
        verdict = "faster" if self.is_faster else "slower" if self.ratio - self.noise > 1 else "no clear difference"
        times = f"latency {1000 * self.before:.3g} ms to {1000 * self.after:.3g} ms"
        ratio = f"ratio {self.ratio:.3f} +/- {self.noise:.3f}"
        return f"{times}, {ratio} ({verdict}), in {self.rounds} rounds on {printable(self.inputs)}"


class Stopwatch:
    """Holds one model and its inputs, and times others against it."""

    def __init__(self, path: Path, inputs: Inputs, threads: int, seconds: float, assumptions: tuple[str, ...]) -> None:
        self._threads, self._seconds = threads, seconds
        builder = GraphBuilder(path)
        builder.model.assumptions = assumptions
        given = read_inputs(inputs, builder.graph)
        self._runner = self._open(path)
        cases = run_given(self._runner, given) if given else make_cases(builder, self._runner, [_STYLE])
        self.feeds = [case.feeds for case in cases]

    def time(self, path: Path) -> Timing:
        runners = self._runner, self._open(path)
        try:
            slowest = max(_sample(runner, self.feeds, 1) for runner in runners)
            repeats = int(_SAMPLE_SECONDS / slowest) + 1
            samples: tuple[list[float], list[float]] = [], []
            stop = perf_counter() + self._seconds
            while len(samples[0]) < _LEAST_ROUNDS or perf_counter() < stop:
                for side in (0, 1) if len(samples[0]) % 2 else (1, 0):
                    samples[side].append(_sample(runners[side], self.feeds, repeats))
        except RunFailure as error:
            raise CheckError(f"cannot time a model that does not run: {error}") from None
        ratio, noise = median_and_noise([after / before for before, after in zip(*samples)])
        shapes = "; ".join(map(describe, self.feeds))
        return Timing(median(samples[0]), median(samples[1]), ratio, noise, len(samples[0]), shapes)

    def _open(self, path: Path) -> Runner:
        try:
            return Runner(path, optimized=True, threads=self._threads)
        except RunFailure as error:
            raise CheckError(f"cannot time a model that onnxruntime does not load: {error}") from None


def _sample(runner: Runner, cases: list[Feeds], repeats: int) -> float:
    runner.run(cases[0])  # brings the weights back into the caches
    start = perf_counter()
    for feeds in cases * repeats:
        runner.run(feeds)
    return (perf_counter() - start) / repeats


def median_and_noise(samples: list[float]) -> tuple[float, float]:
    """By ranks, which assumes no distribution: the count of samples below the true median is binomial."""
    ordered, middle = sorted(samples), median(samples)
    outside = max(int((len(samples) - 1.96 * sqrt(len(samples))) / 2) - 1, 0)
    return middle, max(middle - ordered[outside], ordered[-1 - outside] - middle)


class Trial(NamedTuple):
    group: str
    timing: Timing
    """From without the group to with it."""

    @property
    def is_kept(self) -> bool:
        return self.timing.is_faster
