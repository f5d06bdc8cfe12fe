"""`onnxwright explain`."""

from __future__ import annotations

from pathlib import Path

import click

from onnxwright.api.logs import explain
from onnxwright.cli.parameters import FILE

_COLOURS = {"  - ": "red", "  + ": "green"}


@click.command(short_help="Tell where a node or tensor went, or came from.")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("log", metavar="LOG", type=FILE)
@click.argument("name")
def command(source: Path, log: Path, name: str) -> None:
    """Print the chain of records in LOG that concern NAME, a node or tensor of the model IN or of its result."""
    for line in str(explain(source, log, name)).split("\n"):
        click.secho(line, fg=_COLOURS.get(line[:4]), bold=line.startswith("record "))
