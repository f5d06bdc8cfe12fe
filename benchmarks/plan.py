"""Runs models with the NumPy executor, unfused and fused, beside onnxruntime and onnx.reference on one thread.

    python benchmarks/plan.py models/*.onnx
    python benchmarks/plan.py superres.onnx --shape pixel_values=1,3,256,256 --no-reference

NAME.onnx is fed NAME.feeds0.npz. Times are medians of CPU time over interleaved runs. The error is the largest
difference from onnxruntime over the largest magnitude of that output. Memory is the peak that tracemalloc sees.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # before NumPy loads

import tracemalloc
from pathlib import Path
from statistics import geometric_mean, median
from time import process_time

import click
import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from onnxwright.cli.parameters import shape_option
from onnxwright.cli.terminal import echo_table
from onnxwright.plan import apply_all_fusions, build_plan


def seconds(function):
    start = process_time()
    function()
    return process_time() - start


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def error(results, expected):
    return max(
        np.abs(got - want.astype(float)).max() / (np.abs(want).max() or 1) if got.shape == want.shape else np.inf
        for got, want in zip(results, expected, strict=True)
    )


def onnxruntime_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def reference_seconds(path, feeds):
    """The better of two runs, or None where it cannot run the model."""
    try:
        evaluator = ReferenceEvaluator(onnx.load(path))
        return min(seconds(lambda: evaluator.run(None, feeds)) for _ in range(2))
    except Exception as failure:
        click.echo(f"onnx.reference fails on {path.name}: {str(failure)[:100]}", err=True)
        return None


def measure(path, shapes, repeats, with_reference):
    feeds = dict(np.load(path.with_suffix(".feeds0.npz")))
    feeds |= {name: np.resize(feeds[name], shape) for name, shape in shapes.items()}
    session, unfused, fused = onnxruntime_session(path), build_plan(path), build_plan(path)
    count = sum(apply_all_fusions(fused).values())
    runs = [lambda: session.run(None, feeds), lambda: unfused.run(feeds), lambda: fused.run(feeds)]
    expected, *results = [run() for run in runs]
    rounds = [[seconds(run) for run in runs] for _ in range(repeats)]
    times = [*map(median, zip(*rounds)), reference_seconds(path, feeds) if with_reference else None]
    sizes = {name: array.shape for name, array in feeds.items()}
    peaks = [(peak_bytes(run), plan.peak_memory(shapes=sizes)) for run, plan in zip(runs[1:], (unfused, fused))]
    return times, [
        path.stem,
        count,
        *[f"{error(result, expected):.0e}" for result in results],
        *["-" if time is None else f"{1000 * time:.2f}" for time in times],
        *[f"{measured / 1e6:.2f} ({'>' * bool(peak.unknown)}{peak.bytes / 1e6:.2f})" for measured, peak in peaks],
    ]


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@shape_option
@click.option("--repeats", default=11, type=click.IntRange(1))
@click.option("--reference/--no-reference", default=True, help="Time onnx.reference too, which can take minutes.")
def main(paths, shapes, repeats, reference):
    times, rows = zip(*[measure(path, shapes, repeats, reference) for path in paths])
    errors, clocks = ("error unfused", "fused"), ("ms onnxruntime", "unfused", "fused", "reference")
    echo_table(("model", "fusions", *errors, *clocks, "MB unfused (predicted)", "fused (predicted)"), rows)
    for label, ratios in {
        "fused / unfused": [fused / unfused for _, unfused, fused, _ in times],
        "fused / onnxruntime": [fused / runtime for runtime, _, fused, _ in times],
        "onnx.reference / fused": [slow / fused for _, _, fused, slow in times if slow],
    }.items():
        if ratios:
            click.echo(f"{label}: {geometric_mean(ratios):.2f} (geometric mean of {len(ratios)})")


if __name__ == "__main__":
    main()
