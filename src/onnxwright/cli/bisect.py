"""`onnxwright bisect`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from onnxwright.api.checking import bisect
from onnxwright.cli.checking import CHECK_FAILED, check_outputs, inputs_option, tolerance_option
from onnxwright.cli.parameters import FILE
from onnxwright.serde import printable


@click.command(short_help="Find the change that breaks a model.")
@click.argument("source", metavar="IN", type=FILE)
@click.argument("log", metavar="LOG", type=FILE)
@click.option(
    "--run",
    metavar="COMMAND",
    help="Test with this command, such as 'trtexec --onnx={}', which must exit with 0 for a good model.",
)
@inputs_option
@tolerance_option
@click.option("--save-as", type=FILE, metavar="STEM", help="Name the record's nodes STEM.before.onnx, and not by LOG.")
def command(
    source: Path, log: Path, run: str | None, inputs: tuple[Path, ...], tolerance: float | None, save_as: Path | None
) -> None:
    """Find the first record of LOG after which the model IN fails the check, or your own command.

    That record's nodes are saved as two tiny models, LOG.before.onnx and LOG.after.onnx. The exit status is 1 if a
    record was found, and 0 if the whole log passes.
    """

    def tell(count: int, problem: str) -> None:
        click.echo(f"after record {count}: {'bad' if problem else 'good'}", err=True)

    stem = save_as or log
    check_outputs(
        {f"the {side} model": Path(f"{stem}.{side}.onnx") for side in ("before", "after")}, [source, log, *inputs]
    )
    culprit = bisect(source, log, run=run, inputs=inputs, tolerance=tolerance, save_as=stem, observer=tell)
    if culprit is None:
        click.echo("the result of the whole log passes, so there is nothing to find")
        return
    click.echo(f"found in {culprit.runs} runs, the first bad one is {culprit.step}")
    for line in [*f"after it, {culprit.problem}".split("\n"), culprit.advice]:
        click.echo(printable(line))
    if culprit.files:
        click.echo(printable(f"its nodes are in {' and '.join(map(str, culprit.files))}"))
    sys.exit(CHECK_FAILED)
