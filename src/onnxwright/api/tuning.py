"""Leaves out the optional rewrites that make a model slower on this machine."""

from __future__ import annotations

from typing import Any

from onnxwright.api.checking import time_on_target
from onnxwright.api.optimize import optimize
from onnxwright.api.result import Result
from onnxwright.api.rules import speed_groups
from onnxwright.build.builder import Source
from onnxwright.verify.given import Inputs
from onnxwright.verify.runtime import require_runtime
from onnxwright.verify.scratch import on_disk
from onnxwright.verify.stopwatch import Stopwatch
from onnxwright.verify.timing import Trial


def tune(model: Source, *, inputs: Inputs = None, threads: int = 1, seconds: float = 2.0, **options: Any) -> Result:
    """Optimize a model, and leave out each optional group of rewrites that clearly makes it slower here.

    `result.trials` holds the timings, and `result.options.skip` gives the same result without timing.

    Args:
        inputs: those to time on, as for `check`. Give real ones: what wins depends on their sizes.
        threads: how many threads onnxruntime uses. 0 means all cores.
        seconds: how long to time each group, as for `bench`.
    """
    require_runtime()
    best, trials = optimize(model, **options), []
    for group, names in speed_groups(best.target, bool(best.options.dtype)).items():
        if not any(record.pattern_name in names for record in best.rewrites):
            continue
        without = best.rerun(skip=tuple(dict.fromkeys((*best.options.skip, *names))))
        with on_disk(without.builder) as before, on_disk(best.builder) as after:
            stopwatch = Stopwatch(inputs, threads, seconds, best.history.assumptions)
            trials.append(Trial(group, time_on_target(best, stopwatch, before, after)))
        inputs = trials[-1].timing.feeds
        if not trials[-1].is_kept:
            best = without
    best.trials = trials
    return best
