"""Examines cases in a second process, since onnxruntime crashes on some, as on an integer division by 0."""

import faulthandler
import signal
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from fuzzing.promises import Outcome, examine
from fuzzing.runtime import Runtime
from fuzzing.trial import Trial
from onnxwright import optimize

_PROCESSOR_SECONDS = 20
"""A case that takes longer is taken to hang."""


class Judge:
    def __init__(self, examine=examine):
        self._examine, self._pool = examine, ProcessPoolExecutor(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def examine(self, case):
        if case is None:
            return Outcome(discard="no valid model came of the seed")
        if outcome := self._call(self._examine, case):
            return outcome
        # The process died. Each step is now taken alone, to see in which.
        if not self._call(_run_source, case):
            return Outcome(discard="the source crashes the runtime")
        if (fired := self._call(_optimize, case)) is None:
            return Outcome("the optimizer crashes or hangs")
        if not self._call(_run_result, case):
            return Outcome("the result crashes the runtime", fired=fired)
        return Outcome(discard="a copy that gives out inner values, or a shaken one, crashes the runtime")

    def _call(self, function, case):
        """None if the process died."""
        try:
            return self._pool.submit(_in_worker, function, case).result()
        except BrokenProcessPool:
            self._pool.shutdown()
            self._pool = ProcessPoolExecutor(1)
            return None


def _in_worker(function, case):
    faulthandler.disable()  # pytest would print a stack for each crash.
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, _PROCESSOR_SECONDS)
    return function(case)


def _optimize(case):
    return frozenset(record.pattern_name for record in optimize(case.model, **case.options).rewrites)


def _run_source(case):
    trial = Trial(case)
    for feeds, _ in trial.runs:
        trial.as_deployed.run(feeds)
    return True


def _run_result(case):
    result, runs = optimize(case.model, **case.options).to_onnx(), Trial(case).runs
    for runtime in (Runtime(result), Runtime(result, deployed=True)):
        for feeds, _ in runs:
            runtime.run(feeds)
    return True


class Tally:
    """What became of a run's cases. A rule counts as fired only in a case that was judged in full."""

    def __init__(self):
        self.cases, self.faults, self.discards, self.fired = 0, Counter(), Counter(), Counter()

    def add(self, outcome):
        self.cases += 1
        if outcome.fault:
            self.faults[outcome.fault] += 1
        elif outcome.discard:
            self.discards[outcome.discard] += 1
        else:
            self.fired.update(outcome.fired)

    @property
    def judged(self):
        return self.cases - self.discards.total()

    def __str__(self):
        lines = [f"{self.judged} graphs judged, {self.faults.total()} faults, {self.discards.total()} more discarded"]
        for label, counts in (("fault", self.faults), ("discarded", self.discards)):
            lines += [f"{count:7} {label}: {reason}" for reason, count in counts.most_common()]
        return "\n".join(lines)
