"""What the commands that check a model or read a log share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from onnxwright.cli.parameters import FILE
from onnxwright.errors import UsageError
from onnxwright.serde.transaction import check_output, is_same_file

CHECK_FAILED = 1

inputs_option = click.option(
    "--inputs",
    multiple=True,
    type=FILE,
    metavar="FILE.npz",
    help="Run on these arrays, or on a folder of them. By default, inputs are made at several sizes.",
)
threads_option = click.option(
    "--threads", type=click.IntRange(0), default=1, metavar="N", help="Time on N threads: 1, or 0 for all."
)
tolerance_option = click.option(
    "--tolerance", type=float, metavar="X", help="The relative error to allow, in place of the element type's."
)


def check_outputs(outputs: Mapping[str, Path | None], others: Iterable[Path]) -> None:
    """Refuses, before any work is done, a path that cannot be written or that is given for two files."""
    taken = list(others)
    for label, path in outputs.items():
        if path is not None:
            check_output(path)
            if any(is_same_file(path, other) for other in taken):
                raise UsageError(f"{label} names {str(path)!r}, which this command also reads or writes")
            taken.append(path)
