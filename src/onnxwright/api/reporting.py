"""Gathers what the report shows of a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from onnxwright.api.catalogue import entry
from onnxwright.api.rules import every_rule
from onnxwright.api.run import Run
from onnxwright.errors import OnnxwrightError
from onnxwright.report import Finding, Opportunity, Summary, render_page, render_summary
from onnxwright.serde import collection_paused
from onnxwright.serde.transaction import Transaction, check_output, joining

_FUSING_OPSET = 23
"""The last that brought operators for which there are patterns."""
_SHOWN = 4


@collection_paused()
def save_report(
    result: Run, path: str | PathLike[str], findings: Sequence[object], transaction: Transaction | None
) -> None:
    history = result.history
    check_output(path, history.files)
    rules = [*every_rule(), *result.options.extra_patterns]
    page = render_page(
        _summary(result),
        list(history.steps(history.replayer(0))),
        result.report,
        {rule.name: entry(rule).identity for rule in rules},
        [] if result.loss else list(_opportunities(result)),  # Each would quantize anew.
        [Finding(str(finding), bool(finding)) for finding in (result.loss, *findings) if finding is not None],
    )
    with joining(transaction) as files:
        files.write(path, [page.encode(errors="backslashreplace")])


def notebook_summary(result: Run) -> str:
    return render_summary(_summary(result))


def _summary(result: Run) -> Summary:
    source, history = result.source, result.history
    name = Path(source).name if isinstance(source, str | PathLike) else result.builder.graph.name
    before, after = result.operators_before, result.operators_after
    return Summary(name, history.options, before, after, len(history.records), result.seconds)


def _opportunities(result: Run) -> Iterator[Opportunity]:
    """Each is measured, by optimizing again with one option changed."""
    options = result.options
    tries: dict[str, dict[str, Any]] = {}
    if 0 < result.builder.model.opset < _FUSING_OPSET:
        tries[f"with --opset {_FUSING_OPSET}"] = {"opset": _FUSING_OPSET}
    if options.target is None:
        tries["with --target onnxruntime"] = {"target": "onnxruntime"}
    if options.exact:
        tries["without --exact"] = {"exact": False}
    fired, operators = {record.pattern_name for record in result.rewrites}, result.operators_after
    known = {*result.operators_before, *operators}
    for how, changes in tries.items():
        try:
            other = result.rerun(**changes)
        except OnnxwrightError as error:
            yield Opportunity(how, f"this would not work: {error}", ())
            continue
        unlocked = Counter({name: found.matches for name, found in other.report.items() if name not in fired})
        if unlocked.total():
            theirs = other.operators_after
            gained = [f"{count:,} {op}" for op, count in theirs.most_common() if op not in known][:_SHOWN]
            effect = f"{theirs.total():,} nodes in place of {operators.total():,}"
            yield Opportunity(
                how, effect + f", among them {', '.join(gained)}" * bool(gained), (+unlocked).most_common(_SHOWN)
            )
