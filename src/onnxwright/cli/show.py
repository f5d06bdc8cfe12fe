"""`onnxwright show`."""

from __future__ import annotations

from pathlib import Path

import click

from onnxwright import serde
from onnxwright.api.run import count_operators
from onnxwright.cli.parameters import FILE
from onnxwright.cli.terminal import echo_table


@click.command(short_help="Print a model's graph, and a summary by operator.")
@click.argument("path", metavar="MODEL", type=FILE)
@click.option("--summary", is_flag=True, help="Print only the summary.")
def command(path: Path, summary: bool) -> None:
    """Print the graph of MODEL with its attributes and subgraphs, and how often it uses each operator."""
    model = serde.load(path)
    if not summary:
        click.echo(serde.pretty_model(model) + "\n")
    operators = count_operators(model)
    rows = [(op, f"{count:,}") for op, count in operators.most_common()]
    echo_table(("operator", "nodes"), [*rows, (), ("all", f"{operators.total():,}")])
