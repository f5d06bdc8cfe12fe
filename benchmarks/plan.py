"""The NumPy executor, unfused and fused, beside onnxruntime and onnx.reference on one thread.

The error is the largest difference from onnxruntime over the largest magnitude of that output. Memory is the peak that
tracemalloc sees, beside the one that the symbolic shapes predict.
"""

import os
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from measure import feeds_of, row, taking_turns
from onnx.reference import ReferenceEvaluator

from onnxwright import OnnxwrightError
from onnxwright.plan import apply_all_fusions, build_plan

RATIOS = (("fused", "unfused"), ("fused", "onnxruntime"), ("reference", "fused"))


def _peak_mb(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _error(results, expected):
    errors = [
        np.abs(got - want.astype(float)).max() / (np.abs(want).max() or 1) if got.shape == want.shape else np.inf
        for got, want in zip(results, expected, strict=True)
        if isinstance(want, np.ndarray) and want.size and want.dtype != object
    ]
    return float(max(errors, default=0))


def _session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _reference_seconds(path, feeds):
    """Empty where it cannot run the model. It is timed once after a first run, since it can take minutes."""
    try:
        reference = partial(ReferenceEvaluator(onnx.load(path)).run, None, feeds)
        reference()
    except Exception:
        return {}
    return taking_turns({"reference": reference}, 1)


def _measure(path, repeat):
    feeds, plans = feeds_of(path)[0], {"unfused": build_plan(path), "fused": build_plan(path)}
    apply_all_fusions(plans["fused"])
    runs = {name: partial(plan.run, feeds) for name, plan in plans.items()}
    runs["onnxruntime"] = partial(_session(path).run, None, feeds)
    results = {name: function() for name, function in runs.items()}
    times = taking_turns(runs, repeat) | _reference_seconds(path, feeds)
    for name, seconds in times.items():
        figures = []
        if name in plans:
            predicted = plans[name].peak_memory(shapes={key: array.shape for key, array in feeds.items()})
            figures = [_error(results[name], results["onnxruntime"]), _peak_mb(runs[name]), predicted.bytes / 1e6]
        row(path.stem, name, 1000 * seconds, *figures)
    return times


def run(models, folder, options):
    row("model", "runner", "ms", "error", "peak_mb", "predicted")
    measured = []
    # BLAS takes its number of threads when NumPy loads, so that takes a new process.
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"),
        ProcessPoolExecutor(1, get_context("spawn")) as worker,
    ):
        for path in models:
            try:
                measured.append(worker.submit(_measure, path, max(options.repeat, 11)).result())
            except OnnxwrightError as error:
                row(path.stem, error)
    for above, below in RATIOS:
        if ratios := [times[above] / times[below] for times in measured if above in times]:
            row(f"geometric mean of {len(ratios)}", f"{above}/{below}", geometric_mean(ratios))
