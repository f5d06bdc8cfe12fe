"""What `onnxwright optimize` says about a result, as JSON and as text."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from onnxwright.api.result import Result
from onnxwright.cli.terminal import echo_table
from onnxwright.units import file_size

if TYPE_CHECKING:
    from onnxwright.verify.timing import Timing
    from onnxwright.verify.verdict import Verdict


def summarize(result: Result, size_before: int, size_after: int, seconds: float) -> dict[str, Any]:
    def side(operators: Counter[str], size: int) -> dict[str, Any]:
        return {"nodes": operators.total(), "bytes": size, "operators": dict(sorted(operators.items()))}

    return {
        "before": side(result.operators_before, size_before),
        "after": side(result.operators_after, size_after),
        "rewrites": dict(Counter(record.pattern_name for record in result.rewrites).most_common()),
        "seconds": round(seconds, 4),
    }


def measurements(result: Result, verdict: Verdict | None, timing: Timing | None, tuned: bool) -> dict[str, Any]:
    trials = {trial.group: {"kept": trial.is_kept, **trial.timing.as_json()} for trial in result.trials}
    parts = {
        "advice": result.advice,
        "loss": result.loss and result.loss.as_json(),
        "check": None if verdict is None else verdict.as_json(),
        "bench": timing and timing.as_json(),
        "tune": {"groups": trials, "skip": result.options.skip} if tuned else None,
    }
    return {name: part for name, part in parts.items() if part}


def echo_summary(summary: dict[str, Any]) -> None:
    def row(label: str, old: int, new: int) -> tuple[str, ...]:
        return label, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""

    before, after = summary["before"], summary["after"]
    operators = sorted({*before["operators"], *after["operators"]})
    rows = [row(op, before["operators"].get(op, 0), after["operators"].get(op, 0)) for op in operators]
    percent = round(100 * after["bytes"] / before["bytes"] - 100)
    size = "file size", file_size(before["bytes"]), file_size(after["bytes"]), f"{percent:+}%" if percent else ""
    echo_table(
        ("operator", "before", "after", "change"), [*rows, (), row("nodes", before["nodes"], after["nodes"]), size]
    )
    click.echo(f"{sum(summary['rewrites'].values()):,} rewrites in {summary['seconds']:.2f} s")


def echo_trials(result: Result) -> None:
    for trial in result.trials:
        click.echo(trial)
    if not result.trials:
        click.echo("nothing to tune: no optional rewrite applies to this model")
    elif result.options.skip:
        click.echo("for the same result without timing: " + " ".join(f"--skip {name}" for name in result.options.skip))
