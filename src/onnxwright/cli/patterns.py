"""`onnxwright patterns`."""

from __future__ import annotations

import click

from onnxwright.api.catalogue import catalogue, entry, reference_page
from onnxwright.cli.parameters import options
from onnxwright.cli.terminal import echo_table
from onnxwright.rewrite.pattern import Rule


@click.command(short_help="List the patterns and passes.")
@options("extra_patterns")
@click.option("--markdown", is_flag=True, help="Print the reference page of the docs.")
def command(extra_patterns: list[Rule], markdown: bool) -> None:
    """List each pattern and pass by the name that --skip takes, with the identity that it rests on."""
    if markdown:
        click.echo(reference_page(), nl=False)
        return
    entries = [*map(entry, extra_patterns), *(found for family in catalogue().values() for found in family)]
    echo_table(("pattern", "identity"), [(found.name, found.identity) for found in entries], left=2)
