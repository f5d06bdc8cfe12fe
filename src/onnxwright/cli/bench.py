"""`onnxwright bench`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from onnxwright.api.checking import bench
from onnxwright.cli.checking import inputs_option, threads_option
from onnxwright.cli.parameters import FILE, json_option
from onnxwright.cli.terminal import progress


@click.command(short_help="Time two models side by side.")
@click.argument("before", metavar="A", type=FILE)
@click.argument("after", metavar="B", type=FILE)
@inputs_option
@threads_option
@click.option("--seconds", default=2.0, metavar="S", help="How long to time: 2, or up to 5 times that while unsure.")
@json_option
def command(before: Path, after: Path, inputs: tuple[Path, ...], threads: int, seconds: float, as_json: bool) -> None:
    """Time the model B against A, whichever tool made them. A ratio below 1 means that B is faster.

    Both run in onnxruntime with its optimizations on. Their outputs are not compared: `onnxwright check` does that.
    """
    with progress("Timing"):
        timing = bench(before, after, inputs=inputs, threads=threads, seconds=seconds)
    click.echo(json.dumps(timing.as_json(), indent=2) if as_json else timing)
