"""`onnxwright optimize`."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from onnxwright.api import Result, optimize
from onnxwright.cli import parameters
from onnxwright.cli.parameters import FILE, pairs
from onnxwright.cli.terminal import echo_table, file_size, progress
from onnxwright.serde import stored_size


@click.command(short_help="Optimize a model, file to file.")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("destination", metavar="OUT", type=FILE)
@parameters.dim_option
@parameters.shape_option
@parameters.assume_option
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave a pattern out; `onnxwright patterns` lists them.")
@click.option("--keep", multiple=True, metavar="NAME", help="Leave a node or tensor as it is.")
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="Cut the model at this tensor.")
@parameters.patterns_option
@click.option("--exact", is_flag=True, help="Only rewrites that leave every floating-point operation as it was.")
@click.option("--opset", type=int, metavar="N", help="Raise the model to this opset, and use its operators.")
@click.option("--target", type=click.Choice(["onnxruntime"]), help="Add what suits this runtime's CPU provider.")
@click.option("--dtype", type=click.Choice(["float16"]), help="Store and compute in this type where that is safe.")
@pairs("--input-layout", "input_layouts", "INPUT=[FROM:]TO", str, "Take an input in another layout, such as NCHW.")
@pairs("--output-layout", "output_layouts", "OUTPUT=[FROM:]TO", str, "Give an output in another layout.")
@parameters.json_option
def command(source: Path, destination: Path, as_json: bool, **options: Any) -> None:
    """Read the model IN, and write a smaller and faster one to OUT, which may be the same file.

    Inputs and outputs keep their names and types, and the result needs no newer runtime than the source. Options that
    take a name can be repeated.
    """
    start = perf_counter()
    with progress("Optimizing"):
        result = optimize(source, **options)
    size_before = stored_size(source)
    with progress("Saving") as update:
        result.save(destination, update)
    summary = _summarize(result, size_before, stored_size(destination), perf_counter() - start)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        _echo_summary(summary)


def _summarize(result: Result, size_before: int, size_after: int, seconds: float) -> dict[str, Any]:
    def side(operators: Counter[str], size: int) -> dict[str, Any]:
        return {"nodes": operators.total(), "bytes": size, "operators": dict(sorted(operators.items()))}

    return {
        "before": side(result.operators_before, size_before),
        "after": side(result.operators_after, size_after),
        "rewrites": dict(Counter(record.pattern_name for record in result.rewrites).most_common()),
        "seconds": round(seconds, 4),
    }


def _echo_summary(summary: dict[str, Any]) -> None:
    def row(label: str, old: int, new: int) -> tuple[str, ...]:
        return label, f"{old:,}", f"{new:,}", f"{new - old:+,}" if new != old else ""

    before, after = summary["before"], summary["after"]
    operators = sorted({*before["operators"], *after["operators"]})
    rows = [row(op, before["operators"].get(op, 0), after["operators"].get(op, 0)) for op in operators]
    size = (
        "file size",
        file_size(before["bytes"]),
        file_size(after["bytes"]),
        f"{after['bytes'] / before['bytes'] - 1:+.0%}",
    )
    echo_table(
        ("operator", "before", "after", "change"), [*rows, (), row("nodes", before["nodes"], after["nodes"]), size]
    )
    click.echo(f"{sum(summary['rewrites'].values()):,} rewrites in {summary['seconds']:.2f} s")
