"""What the commands that check a model or read a log share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from onnxwright.cli.parameters import FILE
from onnxwright.errors import UsageError
from onnxwright.ir import Model
from onnxwright.serde import LoadedModel

CHECK_FAILED = 1

inputs_option = click.option(
    "--inputs",
    multiple=True,
    type=FILE,
    metavar="FILE.npz",
    help="Run on these arrays, or on a test_data_set folder. By default, inputs are made at several sizes.",
)
tolerance_option = click.option(
    "--tolerance", type=float, metavar="X", help="The relative error to allow, in place of the element type's."
)


def files_of(model: Model) -> list[Path]:
    files = [model.origin.file, *model.origin.data_files.values()] if isinstance(model, LoadedModel) else []
    return [file.path for file in files if file]


def refuse_overwriting(outputs: Mapping[str, Path | None], others: Iterable[Path]) -> None:
    """A slip in the arguments must not put a log in the place of a model."""
    taken = list(others)
    for label, path in outputs.items():
        if path is not None:
            if any(_is_same(path, other) for other in taken):
                raise UsageError(f"{label} names {str(path)!r}, which this command also reads or writes")
            taken.append(path)


def _is_same(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)
