"""`onnxwright check`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import click

from onnxwright.api.checking import check
from onnxwright.cli.checking import CHECK_FAILED, inputs_option, tolerance_option
from onnxwright.cli.parameters import FILE, json_option
from onnxwright.cli.terminal import progress


@click.command(short_help="Run two models, and compare their outputs.")
@click.argument("source", metavar="A", type=FILE)
@click.argument("result", metavar="B", type=FILE)
@inputs_option
@tolerance_option
@json_option
def command(source: Path, result: Path, inputs: tuple[Path, ...], tolerance: float | None, as_json: bool) -> None:
    """Check that the model B can stand in for A, whichever tool made it.

    Both run in onnxruntime with its optimizations off. The exit status is 1 if they differ, and 2 if nothing could be
    compared.
    """
    with progress("Checking"):
        verdict = check(source, result, inputs=inputs, tolerance=tolerance)
    click.echo(json.dumps(verdict.as_json(), indent=2) if as_json else verdict)
    if not verdict:
        sys.exit(CHECK_FAILED)
