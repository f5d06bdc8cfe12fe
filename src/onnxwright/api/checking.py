"""Checks, bisects and times models and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import TensorProto

from onnxwright import serde
from onnxwright.api.on_demand import OnDemand
from onnxwright.api.run import Run
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import CheckError, UsageError
from onnxwright.log import History, read_log
from onnxwright.rules.lowering import LowerUnsupported
from onnxwright.serde.sources import as_source
from onnxwright.serde.transaction import check_output
from onnxwright.targets import NAMES
from onnxwright.verify import probes
from onnxwright.verify.bisection import Bisection, Observer, Test, command_test
from onnxwright.verify.closeness import TOLERANCES
from onnxwright.verify.excerpt import excerpts
from onnxwright.verify.given import Inputs
from onnxwright.verify.interface import interface_difference, narrowed_input
from onnxwright.verify.other_runtimes import OtherRuntime
from onnxwright.verify.profile import Profile
from onnxwright.verify.profiler import profile_file
from onnxwright.verify.reference import Reference
from onnxwright.verify.runtime import Runner, require_runtime
from onnxwright.verify.scratch import Subject, on_disk
from onnxwright.verify.stopwatch import Stopwatch
from onnxwright.verify.timing import Timing
from onnxwright.verify.verdict import Culprit, Verdict

if TYPE_CHECKING:
    from onnxwright.verify import changes, lossy
else:
    changes, lossy = map(OnDemand, ("verify.changes", "verify.lossy"))

_SAMPLING_MARGIN = 1.25
"""By how much the error on other inputs may exceed the `max_error` that was met on the held-out ones."""


def check(source: Source, result: Source, *, inputs: Inputs = None, tolerance: float | None = None) -> Verdict:
    """Run two models in onnxruntime, and compare their interfaces and outputs. The verdict is true if they agree.

    Raises `CheckError` where nothing can be said, as when the source does not run.

    Args:
        inputs: arrays by name, an .npz file or a `test_data_set` folder, or a list of those. By default they are made.
        tolerance: the relative error to allow, in place of the one that suits the models' element types.
    """
    require_runtime()
    source, result = as_source(source)[0], as_source(result)[0]
    before, after = serde.load(source), serde.load(result)
    problem = interface_difference(before.graph, after.graph)
    if not problem and not inputs and (narrowed := narrowed_input(before.graph, after.graph)):
        problem = f"{narrowed}; if that is meant, give --inputs of that size"
    if problem:
        return Verdict(problem, (), 0, float("inf"), tolerance or 0)
    with on_disk(_subject(source)) as source_path, on_disk(_subject(result)) as result_path:
        reference = Reference(source_path, inputs, tolerance, narrowed_to=_coarsest_cast(after))
        return lossy.Lossy(reference, tolerance).compare(result_path)


def bench(before: Source, after: Source, *, inputs: Inputs = None, threads: int = 1, seconds: float = 2.0) -> Timing:
    """Time two models side by side in onnxruntime, with its optimizations on. A `ratio` below 1 favours `after`.

    Args:
        inputs: as for `check`. By default the batch is 1, and other open sizes are 128 where the models take that.
        threads: how many threads onnxruntime uses. 0 means all cores.
        seconds: how long to time. While the noise is large, timing goes on for up to five times as long.
    """
    require_runtime()
    stopwatch = Stopwatch(inputs, threads, seconds)
    before, after = as_source(before)[0], as_source(after)[0]
    for model in (before, after):
        serde.load(model)  # This names what is wrong with a file more clearly than the runtime does.
    with on_disk(_subject(before)) as first, on_disk(_subject(after)) as second:
        return stopwatch.time(first, second, (_label(before, "the first model"), _label(after, "the second model")))


def profile(model: Source, *, inputs: Inputs = None, threads: int = 1, seconds: float = 1.0) -> Profile:
    """Time each node of a model in onnxruntime, with its optimizations on. Printing the profile gives its tables.

    The arguments are those of `bench`.
    """
    require_runtime()
    stopwatch = Stopwatch(inputs, threads, seconds)
    serde.load(model := as_source(model)[0])
    with on_disk(_subject(model)) as path:
        return profile_file(path, stopwatch, _label(model, "the model"))


def bisect(
    source: Source,
    log: str | PathLike[str],
    *,
    run: str | Sequence[str] | Callable[[Path], bool] | None = None,
    inputs: Inputs = None,
    tolerance: float | None = None,
    save_as: str | PathLike[str] | None = None,
    observer: Observer | None = None,
    base_dir: str | PathLike[str] | None = None,
) -> Culprit | None:
    """Find the first record of a log after which the check fails. Return None if the whole log passes.

    Args:
        run: a test in place of the check: a command with `{}` for the model's path, or a function that takes the
            path and returns whether the model is good.
        save_as: where to write the record's nodes, as `<save_as>.before.onnx` and `<save_as>.after.onnx`.
        observer: is called for each model that is tried, with its number of records and what was wrong with it.
    """
    if run is not None and (inputs or tolerance is not None):
        raise UsageError("inputs and a tolerance are for the check, and cannot go to a test of your own")
    history = read_log(serde.load(source, base_dir), log)
    start = history.interface_records
    with _test(history, source if base_dir is None else None, run, inputs, tolerance) as test:
        for stage in _stages(history) if run is None else [history]:
            bisection = Bisection(stage, test, observer)
            if problem := bisection.problem_after(len(stage.records)):
                break
        else:
            return None
        if start == len(history.records) or ((run or "target" in history.options) and bisection.problem_after(start)):
            raise CheckError(f"the test fails before any rewrite, so none is to blame: {' '.join(problem.split())}")
        culprit = bisection.narrow(start, problem)
    if save_as is None or (pair := excerpts(history, culprit.step.number)) is None:
        return culprit
    paths = [Path(f"{save_as}.{side}.onnx") for side in ("before", "after")]
    with serde.Transaction() as files:
        for model, path in zip(pair, paths):
            check_output(path, history.files)
            serde.save(model, path, transaction=files)
    return replace(culprit, files=paths)


def check_result(result: Run, inputs: Inputs, tolerance: float | None) -> Verdict:
    require_runtime()
    history = result.history
    if not inputs and result.quantized:
        inputs = result.quantized.held_out
    if not history.interface_records:
        return _check_rewrites(result, inputs, tolerance)
    changed = changes.Changes(history, inputs, None if result.quantized else tolerance)
    if (failure := changed.failure()) is not None:
        return failure
    verdict = _check_rewrites(result, changed.inputs, tolerance)
    return replace(verdict, notes=[*changed.notes, *verdict.notes])


def _check_rewrites(result: Run, inputs: Inputs, tolerance: float | None) -> Verdict:
    history = result.history
    with _comparison(history, result.unchanged_source, inputs, tolerance) as compare:
        for stage in _stages(history):
            with on_disk(result.builder if stage is history else stage.replayer(len(stage.records)).builder) as path:
                verdict = compare(path, True)
            if not verdict:
                break
        if verdict or history.interface_records == len(stage.records):
            return verdict
        bisection = Bisection(stage, lambda path: compare(path, False).problem)
        if "target" in history.options and bisection.problem_after(history.interface_records):
            return replace(verdict, notes=[*verdict.notes, "the source fails there too, so no rewrite is to blame"])
        culprit = bisection.narrow(history.interface_records, verdict.problem, _maker(stage, verdict.tensor))
    return replace(verdict, culprit=culprit)


def bench_result(result: Run, inputs: Inputs, threads: int, seconds: float) -> Timing:
    require_runtime()
    stopwatch, reopened = Stopwatch(inputs, threads, seconds, result.history.assumptions), _reopened(result.history)
    baseline = _baseline(result.history, result.unchanged_source)
    with on_disk(reopened or baseline) as source, on_disk(result.builder) as path:
        if reopened and not inputs:  # They must have the fixed sizes.
            with on_disk(baseline) as fixed:
                stopwatch = replace(stopwatch, inputs=stopwatch.feeds(fixed, Runner(source), "the source"))
        return time_on_target(result, stopwatch, source, path)


def time_on_target(result: Run, stopwatch: Stopwatch, before: Path, after: Path) -> Timing:
    """In the target's own runtime if that is installed and runs both models, and otherwise in onnxruntime."""
    if (runtime := OtherRuntime(result.target.name)).is_installed:
        with suppress(CheckError):
            timing = replace(stopwatch, load=runtime.load, clock=lambda: runtime.seconds).time(before, after)
            return replace(timing, runtime=runtime.name)
    return stopwatch.time(before, after)


def _stages(history: History) -> list[History]:
    """Quantizing would hide a small fault of an earlier rewrite, so the model before it is checked too."""
    if not _is_quantized(history):
        return [history]
    from onnxwright.rules.quantization.conversion import RECORD_NAMES

    names = RECORD_NAMES.values()
    first = next((count for count, record in enumerate(history.records) if record.pattern_name in names), 0)
    return [replace(history, records=history.records[:first]), history] if first else [history]


def _is_quantized(history: History) -> bool:
    return history.options.get("dtype") in ("int8", "int4")


def profile_result(result: Run, timing: Timing) -> list[Profile]:
    """Those of the source and of the result, on the inputs of this timing."""
    stopwatch = Stopwatch(timing.feeds, timing.threads, 1.0, result.history.assumptions)
    before = _reopened(result.history) or _baseline(result.history, result.unchanged_source)
    with on_disk(before) as source, on_disk(result.builder) as path:
        return [profile_file(source, stopwatch, "the source"), profile_file(path, stopwatch, "the result")]


def _subject(model: Source) -> Subject:
    return Path(model) if isinstance(model, str | PathLike) else model


def _label(model: Source, otherwise: str) -> str:
    return repr(str(model)) if isinstance(model, str | PathLike) else otherwise


def _coarsest_cast(model: serde.LoadedModel) -> int:
    """Without inference, which a broken result may not pass."""
    targets = {node.attrs.get("to") for graph in model.graph.walk() for node in graph.nodes if node.op == "Cast"}
    return max([kind for kind in TOLERANCES if kind in targets], key=TOLERANCES.__getitem__, default=0)


def _baseline(history: History, source: Source | None) -> Subject:
    """What the result must equal: the source, with the inputs and outputs that the user asked for."""
    if history.interface_records:
        return history.replayer(history.interface_records).builder
    return history.loaded.reload() if source is None else _subject(source)


def _reopened(history: History) -> GraphBuilder | None:
    """The baseline with its input sizes open again, if options fixed them and it has an `If`.

    Fixed sizes can contradict a branch that is never taken, and onnxruntime then refuses to load the model.
    """
    if "fix_inputs" not in history.interface_changes.values():
        return None
    builder = history.replayer(history.interface_records).builder
    return probes.with_former_sizes(builder) if any(node.op == "If" for node in builder.graph.all_nodes()) else None


@contextmanager
def _comparison(
    history: History, source: Source | None, inputs: Inputs, tolerance: float | None
) -> Iterator[Callable[[Path, bool], Verdict]]:
    """It takes a model's path, and whether to name the first tensor that differs."""
    target, is_quantized = str(history.options.get("target", "default")), _is_quantized(history)
    narrowed_to = TensorProto.FLOAT16 if history.options.get("dtype") == "float16" else 0
    if (
        not narrowed_to
        and target not in NAMES
        and any(r.pattern_name == LowerUnsupported.name for r in history.records)
    ):
        narrowed_to = TensorProto.FLOAT  # A user's table may have no doubles.
    with (
        on_disk(_baseline(history, source)) as path,
        on_disk(reopened) if (reopened := _reopened(history)) else nullcontext() as original,
    ):
        if is_quantized:
            bound = history.options.get("max_error")
            allowed = bound * _SAMPLING_MARGIN if tolerance is None and isinstance(bound, float) else tolerance
            reference = Reference(path, inputs, assumptions=history.assumptions, original=original)
            compare = lossy.Lossy(reference, allowed).compare
        else:
            reference = Reference(path, inputs, tolerance, history.assumptions, narrowed_to, original)
            compare = reference.compare
        if target in NAMES and target not in ("default", "onnxruntime"):
            yield OtherRuntime(target).checker(reference, compare, tolerance, is_quantized)
        else:
            yield compare


@contextmanager
def _test(
    history: History,
    source: Source | None,
    run: str | Sequence[str] | Callable[[Path], bool] | None,
    inputs: Inputs,
    tolerance: float | None,
) -> Iterator[Test]:
    if callable(run):
        yield lambda path: "" if run(path) else "the test fails"
    elif run is not None:
        yield command_test(run)
    else:
        with _comparison(history, source, inputs, tolerance) as compare:
            yield lambda path: compare(path, False).problem


def _maker(history: History, tensor: str) -> int:
    """The number of the first record that made a tensor of this name, or 0."""
    for number, record in enumerate(history.records, 1):
        if any(value and value.name == tensor for node in record.added_nodes for value in node.outputs):
            return number
    return 0
