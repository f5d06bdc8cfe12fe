"""`onnxwright optimize` on a folder."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import click

from onnxwright.api.folders import optimize_folder
from onnxwright.cli.checking import CHECK_FAILED
from onnxwright.cli.summary import measurements, summarize
from onnxwright.cli.terminal import echo_table, progress
from onnxwright.serde import printable, stored_size
from onnxwright.units import file_size


def optimize_into(source: Path, destination: Path, keywords: dict[str, Any], as_json: bool) -> None:
    with progress("Optimizing") as keywords["progress"]:
        models = optimize_folder(source, destination, **keywords)
    failed = [name for name, model in models.items() if model.verdict is not None and not model.verdict]
    found = {}
    for name, model in models.items():
        size = 0 if failed else stored_size(destination / name)
        summary = {} if failed else summarize(model.result, model.source_bytes, size, model.result.seconds)
        found[name] = summary | measurements(model.result, model.verdict, None, False)
    if as_json:
        click.echo(json.dumps({"models": found}, indent=2))
    else:
        if not failed:
            header = ["model", "nodes", "after", "size", "after", "rewrites", *["check"] * keywords["check"]]
            echo_table(header, [_row(name, entry) for name, entry in found.items()])
        for name, model in models.items():
            remarks = [found[name].get("advice"), model.result.loss]
            remarks += [str(model.verdict)] if name in failed else model.verdict.notes if model.verdict else []
            for remark in filter(None, remarks):
                click.echo(f"{printable(name)}: {remark}")
    if failed:
        click.echo(f"nothing was written to {str(destination)!r}", err=True)
        sys.exit(CHECK_FAILED)


def _row(name: str, entry: dict[str, Any]) -> list[str]:
    sides = entry["before"], entry["after"]
    row = [printable(name), *[f"{side['nodes']:,}" for side in sides], *[file_size(side["bytes"]) for side in sides]]
    checked = [f"agrees to {entry['check']['error']:.1e}"] if "check" in entry else []
    return [*row, f"{sum(entry['rewrites'].values()):,}", *checked]
