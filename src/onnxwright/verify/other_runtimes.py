"""A target's own runtime, for checking and timing. It works in a process of its own, since a model may crash it."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from onnxwright import serde
from onnxwright.verify.adapters import ADAPTERS
from onnxwright.verify.cases import describe
from onnxwright.verify.closeness import NO_GAP, Gap, measure
from onnxwright.verify.reference import Reference
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.verdict import Verdict

_TOLERANCE = 1e-3
"""Runtimes approximate functions such as `Erf` and `Exp` each in their own way."""
_FAILS = "the result does not run"
_ANY = sys.float_info.max
"""The tolerance that only a failure to run exceeds."""
_LOSS_MARGIN = 2

_Outputs: TypeAlias = list[Feeds] | None
"""What a quantized model gives in onnxruntime, for each set of inputs."""


class OtherRuntime:
    def __init__(self, name: str) -> None:
        self.name = name
        self.seconds = 0.0
        """The time that its models have run so far."""

    @property
    def is_installed(self) -> bool:
        return self.name in ADAPTERS and find_spec(ADAPTERS[self.name].module) is not None

    def load(self, path: Path, threads: int = 1) -> Runner:
        return _OtherRunner(self, path, threads)

    def checker(
        self, reference: Reference, compare: Callable[[Path, bool], Verdict], tolerance: float | None, is_lossy: bool
    ) -> Callable[[Path, bool], Verdict]:
        """`compare`, and then the same inputs here. A random model only has to run."""

        def check(path: Path, locate: bool) -> Verdict:
            verdict = compare(path, locate)
            if not verdict:
                return verdict
            if not self.is_installed:
                how = f": pip install 'onnxwright[{self.name}]'" if self.name in ADAPTERS else ""
                return replace(verdict, notes=[*verdict.notes, f"it ran in onnxruntime, and not in {self.name}{how}"])
            allowed = max(verdict.tolerance, _TOLERANCE) if tolerance is None else tolerance
            if reference.is_random:
                allowed = _ANY
            own = [found for _, found in reference.run_beside(path, serde.load(path), False)] if is_lossy else None
            return self._compare(reference, path, verdict, allowed, own)

        return check

    def _compare(self, reference: Reference, path: Path, verdict: Verdict, tolerance: float, own: _Outputs) -> Verdict:
        """Inputs that were made here may be too small for the runtime, so the result must run on only some."""
        gaps, notes = self._gaps(reference, path, tolerance, own), list(verdict.notes)
        is_lenient = not reference.is_given and not all(gap.exceeds(tolerance) for gap in gaps)
        for feeds, gap in zip(reference.feeds, gaps):
            if not gap.exceeds(tolerance):
                continue
            if not (is_lenient and (gap.text.startswith(_FAILS) or not all(map(np.size, feeds.values())))):
                return Verdict(f"in {self.name}, {gap.text}", [describe(feeds)], 0, gap.error, tolerance)
            notes.append(f"in {self.name}, on {describe(feeds)}, {gap.text}")
        errors = [gap.error for gap in gaps if not gap.exceeds(tolerance)]
        outcome = f"agrees to {max(errors):.1e}" if tolerance < _ANY else "runs, but its values were not compared"
        return replace(verdict, notes=[*notes, f"in {self.name}, on {len(errors)} of them, it {outcome}"])

    def _gaps(self, reference: Reference, path: Path, tolerance: float, own: _Outputs) -> list[Gap]:
        """The worst for each set of inputs."""
        runner, gaps = None, []
        for index, (feeds, wanted) in enumerate(zip(reference.feeds, reference.outputs)):
            try:
                runner = runner or self.load(path)
                found = runner.run(feeds)
            except RunFailure as error:
                runner = None
                gaps.append(Gap(inf, f"{_FAILS}: {error}"))
                continue
            compared = [
                _loss(name, want, found[name], own[index][name], tolerance)
                if own
                else _gap(name, want, found[name], tolerance)
                for name, want in wanted.items()
                if tolerance < _ANY
            ]
            gaps.append(max(compared, key=lambda gap: (gap.exceeds(tolerance), gap.error), default=NO_GAP))
        return gaps


def _gap(name: str, want: Any, got: Any, tolerance: float) -> Gap:
    gap = measure(want, _shaped_like(want, got))
    return gap._replace(text=f"the output {name!r} {gap.describe(tolerance)}")


def _loss(name: str, want: Any, got: Any, own: Any, tolerance: float) -> Gap:
    """Runtimes round differently, so one label may flip, and a sensitive output may lose more than in onnxruntime."""
    from onnxwright.verify.loss import distance, relative_error

    error, usual = (relative_error([distance(want, found)]) for found in (_shaped_like(want, got), own))
    if getattr(want, "dtype", np.dtype(int)).kind != "f" or tolerance < error <= _LOSS_MARGIN * usual:
        return NO_GAP
    return Gap(error, f"the output {name!r} has an error of {error:.2g}, and of {usual:.2g} in onnxruntime")


def _shaped_like(want: Any, got: Any) -> Any:
    """Runtimes add and drop axes of size 1."""
    return np.reshape(got, np.shape(want)) if np.squeeze(got).shape == np.squeeze(want).shape else got


class _OtherRunner(Runner):
    def __init__(self, runtime: OtherRuntime, path: Path, threads: int) -> None:
        graph, self._runtime = serde.load(path).graph, runtime
        self._inputs = [value.name for value in graph.inputs]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "onnxwright.verify.adapters"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=Path(serde.__file__).parents[2],  # There it finds this package, and none of the user's files.
            env=os.environ | {"RUST_BACKTRACE": "0"},
        )
        weakref.finalize(self, _end, self._process)
        self._ask((runtime.name, str(path.resolve()), [value.name for value in graph.outputs], threads))

    def run(self, feeds: Feeds) -> dict[str, Any]:
        outputs, seconds = self._ask({name: feeds[name] for name in self._inputs if name in feeds})
        self._runtime.seconds += seconds
        return dict(outputs)

    def _ask(self, question: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(question, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer = f"it crashed, with the status {process.wait()}"
        if isinstance(answer, str):
            raise RunFailure(RuntimeError(answer))
        return answer


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(OSError), process:  # This closes its pipes, and waits for it.
        pass
