"""Gathers what the report shows of a result."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from onnxwright.api.catalogue import entry
from onnxwright.api.checking import profile_result
from onnxwright.api.command_line import command_line
from onnxwright.api.opportunities import opportunities
from onnxwright.api.rules import every_rule
from onnxwright.api.run import Run
from onnxwright.errors import CheckError
from onnxwright.ir import Model
from onnxwright.report import Changes, Measurements, Summary, render_page, render_summary
from onnxwright.serde import collection_paused, saved_size
from onnxwright.serde.transaction import Transaction, check_output, joining
from onnxwright.verify.timing import Timing, Trial
from onnxwright.verify.verdict import Verdict


@collection_paused()
def save_report(
    result: Run,
    path: str | PathLike[str],
    findings: Sequence[Verdict | Timing],
    trials: Sequence[Trial],
    saved_as: Path | None,
    transaction: Transaction | None,
) -> None:
    history = result.history
    check_output(path, history.files)
    replayer = history.replayer(0)
    copy = replayer.builder.model
    origin = history.loaded.origin
    size = sum(file.size for file in (origin.file, *origin.data_files.values())) if origin.file else saved_size(copy)
    measured = _measurements(result, size, findings, trials)
    # A command that is pasted must not write a model that is known to be wrong.
    command = command_line(result.source, saved_as, result.options, *["--check"] * measured.has_failed)

    source_names = _names(copy)
    steps = list(history.steps(replayer))
    used = {step.pattern for step in steps}
    entries = [entry(rule) for rule in (*every_rule(), *result.options.extra_patterns) if rule.name in used]
    rules = {found.name: (found.identity, found.reason) for found in entries}
    changes = Changes(steps, source_names, _names(copy), rules, result.report)
    further = None if result.loss else list(opportunities(result, copy))  # Quantizing comes after all other rewrites.
    page = render_page(_summary(result), measured, command, saved_as.name if saved_as else None, changes, further)
    with joining(transaction) as files:
        files.write(path, [page.encode(errors="backslashreplace")])


def notebook_summary(result: Run) -> str:
    return render_summary(_summary(result))


def _summary(result: Run) -> Summary:
    source = result.source
    name = Path(source).name if isinstance(source, str | PathLike) else result.builder.graph.name
    return Summary(name, result.operators_before, result.operators_after, len(result.rewrites), result.seconds)


def _measurements(
    result: Run, source_size: int, findings: Sequence[Verdict | Timing], trials: Sequence[Trial]
) -> Measurements:
    verdicts = [finding for finding in findings if isinstance(finding, Verdict)]
    timings = [finding for finding in findings if isinstance(finding, Timing)]
    sizes = source_size, result.builder.saved_size()
    measured = Measurements(sizes, sorted(verdicts, key=bool), timings, trials, result.loss)
    try:
        return measured._replace(profiles=profile_result(result, timings[0])) if timings else measured
    except CheckError as error:
        return measured._replace(why_no_profiles=str(error))


def _names(model: Model) -> list[str]:
    """Those of its tensors and nodes."""
    return list(dict.fromkeys([*model.values, *[node.name for node in model.graph.all_nodes() if node.name]]))
