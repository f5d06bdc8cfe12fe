"""Timing, and the inputs and tables that all benchmarks share."""

import gc
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np

_CHILD = """
import sys, time
{imports}
source, out = sys.argv[1:3]
start = time.{clock}()
{work}
spent = time.{clock}() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print("\\n", spent, int(peak.split()[1]) / 1024)
"""


class Cost(NamedTuple):
    work_s: float
    """Without the imports."""
    wall_s: float
    peak_mb: float


def in_fresh_process(imports, work, source, out, repeat, clock="perf_counter"):
    """The median cost of a piece of code, which sees the paths `source` and `out`."""
    command, costs = [sys.executable, "-c", _CHILD.format(imports=imports, work=work, clock=clock), source, out], []
    for _ in range(repeat):
        for stale in out.parent.glob(f"{out.name}*"):
            stale.unlink()
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=out.parent, timeout=1800)
        work_s, peak_mb = map(float, done.stdout.split()[-2:])
        costs.append((work_s, time.perf_counter() - start, peak_mb))
    return Cost(*map(statistics.median, zip(*costs)))


def taking_turns(functions, repeat):
    """The median seconds of each function, by name. Turns share a noisy machine fairly."""
    times = {name: [] for name in functions}
    for _ in range(repeat):
        for name, function in functions.items():
            gc.collect()
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(spent) for name, spent in times.items()}


def feeds_of(path):
    return [dict(np.load(file)) for file in sorted(path.parent.glob(f"{path.stem}.feeds*.npz"))]


def row(*cells):
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print("".join(text.ljust(22 if index < 2 else 10) for index, text in enumerate(texts)).rstrip(), flush=True)
