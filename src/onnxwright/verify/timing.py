"""Times two functions against each other, so that the ratio holds on a busy machine. It knows no runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import hypot, sqrt
from statistics import median
from time import perf_counter, process_time
from typing import Any, NamedTuple, TypeAlias

from onnxwright.serde import printable
from onnxwright.units import duration

Clock: TypeAlias = Callable[[], float]
Work: TypeAlias = Callable[[], object]
"""Runs a model once on each set of inputs."""

_LEAST_ROUNDS = 11
_SAMPLE_SECONDS = 0.002
"""A quicker model runs several times for one sample."""
_LEAST_NOISE = 0.02
"""As a part of the ratio. Two loads of one model can differ by this much, through where their memory happens to lie."""
_PATIENCE = 5
"""While the noise is larger, timing goes on for up to this many times as long as was asked."""


@dataclass(frozen=True)
class Timing:
    """The latencies of two models, measured side by side."""

    before: float
    """The median seconds of a run of the first model."""
    after: float
    """The median seconds of a run of the second model."""
    ratio: float
    """The median of after over before, in rounds that ran them back to back. Below 1 is faster."""
    noise: float
    """How far the ratio's 95% confidence interval reaches, on its wider side. It is at least 2% of the ratio."""
    rounds: int
    inputs: str = ""
    threads: int = 1
    feeds: Sequence[Mapping[str, Any]] = field(default=(), repr=False, compare=False)
    """The arrays that `inputs` describes."""
    runtime: str = "onnxruntime"

    @property
    def is_faster(self) -> bool:
        """Whether the second model is faster by more than the noise."""
        return self.ratio + self.noise < 1

    @property
    def is_slower(self) -> bool:
        """Whether the second model is slower by more than the noise."""
        return self.ratio - self.noise > 1

    @property
    def verdict(self) -> str:
        return "faster" if self.is_faster else "slower" if self.is_slower else "no clear difference"

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "feeds"}

    def __str__(self) -> str:
        times = f"latency {duration(self.before)} to {duration(self.after)}"
        ratio = f"ratio {self.ratio:.3f} +/- {self.noise:.3f}"
        times += "" if self.runtime == "onnxruntime" else f" in {self.runtime}"
        return f"{times}, {ratio} ({self.verdict}), in {self.rounds} rounds on {printable(self.inputs)}"


class Trial(NamedTuple):
    group: str
    timing: Timing
    """From without the group to with it."""

    @property
    def is_kept(self) -> bool:
        """A group is part of the default result, so it goes only if it clearly loses."""
        return not self.timing.is_slower

    @property
    def outcome(self) -> str:
        if self.timing.is_faster:
            return "kept"
        return "kept as the default, since the timing cannot tell" if self.is_kept else "left out"

    def __str__(self) -> str:
        return f"{self.group}: {self.outcome}; {self.timing}"


def clock_for(threads: int) -> Clock:
    """For a runtime that works in this process.

    Processor time stands still while other programs run. But it adds up over threads, and some systems count it only
    in steps of several milliseconds, so those cases get the time that passes.
    """
    is_fine = min(_tick(process_time) for _ in range(3)) < _SAMPLE_SECONDS / 20
    return process_time if threads == 1 and is_fine else perf_counter


def _tick(clock: Clock) -> float:
    start = clock()
    while (now := clock()) == start:
        pass
    return now - start


def time_pair(before: Work, after: Work, seconds: float, clock: Clock) -> Timing:
    """Each round runs both, so what slows the machine down for a while slows both. They take turns to go first."""
    works = before, after
    samples: tuple[list[float], list[float]] = [], []
    repeats = int(_SAMPLE_SECONDS / max(_sample(work, 1, clock) for work in works)) + 1
    ratios: list[float] = []
    start = perf_counter()
    while len(ratios) < _LEAST_ROUNDS or perf_counter() - start < seconds * (1 if _is_sure(ratios) else _PATIENCE):
        for side in (0, 1) if len(ratios) % 2 else (1, 0):
            samples[side].append(_sample(works[side], repeats, clock))
        ratios.append(samples[1][-1] / samples[0][-1])
    ratio, noise = median_and_noise(ratios)
    return Timing(median(samples[0]), median(samples[1]), ratio, max(noise, _LEAST_NOISE * ratio), len(ratios))


def pooled(a: Timing, b: Timing) -> Timing:
    """Two timings of one pair as one. What they disagree by counts as noise."""
    ratio = sqrt(a.ratio * b.ratio)
    noise = max(hypot(a.noise, b.noise) / 2, abs(a.ratio - b.ratio) / 2, _LEAST_NOISE * ratio)
    return Timing(sqrt(a.before * b.before), sqrt(a.after * b.after), ratio, noise, a.rounds + b.rounds)


def _sample(work: Work, repeats: int, clock: Clock) -> float:
    work()  # This brings the weights back into the caches.
    start = clock()
    for _ in range(repeats):
        work()
    return (clock() - start) / repeats


def _is_sure(ratios: list[float]) -> bool:
    ratio, noise = median_and_noise(ratios)
    return noise <= _LEAST_NOISE * ratio


def median_and_noise(samples: list[float]) -> tuple[float, float]:
    """By ranks, which assumes no distribution: the count of samples below the true median is binomial."""
    ordered, middle = sorted(samples), median(samples)
    outside = max(int((len(samples) - 1.96 * sqrt(len(samples))) / 2) - 1, 0)
    return middle, max(middle - ordered[outside], ordered[-1 - outside] - middle)
