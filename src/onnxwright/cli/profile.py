"""`onnxwright profile`."""

from __future__ import annotations

import json
from pathlib import Path

import click

from onnxwright.api.checking import profile
from onnxwright.cli.checking import inputs_option, threads_option
from onnxwright.cli.parameters import FILE, json_option
from onnxwright.cli.terminal import progress


@click.command(short_help="Show where a model's time goes, and what would help.")
@click.argument("model", type=FILE)
@inputs_option
@threads_option
@click.option("--top", type=click.IntRange(0), default=10, metavar="N", help="Show the N slowest nodes: 10.")
@json_option
def command(model: Path, inputs: tuple[Path, ...], threads: int, top: int, as_json: bool) -> None:
    """Time each operator and node of MODEL in onnxruntime, with its optimizations on.

    The nodes are those that the runtime runs, after its own fusions.
    """
    with progress("Profiling"):
        found = profile(model, inputs=inputs, threads=threads)
    click.echo(json.dumps(found.as_json(), indent=2) if as_json else found.text(top))
