"""`onnxwright replay`."""

from __future__ import annotations

from pathlib import Path

import click

from onnxwright.api.logs import replay_log
from onnxwright.api.run import count_operators
from onnxwright.cli.checking import check_outputs
from onnxwright.cli.parameters import FILE
from onnxwright.cli.terminal import keep_until_exit, progress
from onnxwright.serde import collection_paused


@click.command(short_help="Make an optimized model again from its source and its log.")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("log", metavar="LOG", type=FILE)
@click.argument("destination", metavar="OUT", type=FILE)
@click.option("--until", type=int, metavar="N", help="Stop after record N; the model is valid after each.")
def command(source: Path, log: Path, destination: Path, until: int | None) -> None:
    """Apply the records of LOG to the model IN, and write the result to OUT.

    No pattern runs, so your own are not needed. LOG comes from `onnxwright optimize --log`.
    """
    check_outputs({"OUT": destination}, [log])
    with progress("Replaying") as update, collection_paused():
        builder = replay_log(source, log, until=until, save_as=destination, progress=update)
        keep_until_exit()
    click.echo(f"{len(builder.rewrites):,} records replayed, leaving {count_operators(builder.model).total():,} nodes")
