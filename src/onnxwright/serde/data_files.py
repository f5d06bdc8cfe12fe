"""Which data files a stored model needs, and which of them no other model does."""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath

from onnxwright.errors import OnnxwrightError
from onnxwright.serde.formats import read_file, text_format
from onnxwright.serde.storage import Origin
from onnxwright.serde.tensors import external_tensors
from onnxwright.serde.transaction import is_same_file

_BINARY_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]")
"""A model's IR version, and the tag of a field that can follow it."""


def data_files(model: Path) -> list[Path]:
    """Those that the model in a file names, as far as they are there."""
    try:
        parts = read_file(model, Origin()).parts() if model.is_file() else ()
        tensors = [tensor for part in parts for tensor in external_tensors(part)]
    except OnnxwrightError:
        return []
    locations = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    paths = [model.parent / PureWindowsPath(str(location)).as_posix() for location in locations]
    return sorted(filter(os.path.isfile, paths))


def stored_size(model: Path) -> int:
    """The bytes of a model's file and of its data files, as far as they are there."""
    files = filter(os.path.isfile, [model, *data_files(model)])
    return sum(map(os.path.getsize, set(map(os.path.realpath, files))))


def used_only_by(model: Path, candidates: list[Path]) -> list[Path]:
    """Those of a model's data files that no other file in its folder needs, whatever that one is called."""
    if not candidates or model.stat().st_nlink > 1:  # A hard link is the same model under a name that we cannot find.
        return []
    own_name = os.path.join(os.path.realpath(model.parent), model.name)
    for other in model.parent.iterdir():
        if other.name != model.name and os.path.isfile(other) and os.path.realpath(other) != own_name:
            candidates = [data for data in candidates if not _needs(other, data, model)]
    return candidates


def _needs(other: Path, data: Path, model: Path) -> bool:
    """In doubt it does."""
    try:
        with open(other, "rb") as file:
            start = file.read(3)
            if _BINARY_START.match(start) or other.suffix.lower() == ".onnx":
                return any(is_same_file(data, needed) for needed in data_files(other))
            if any(text_format(Path(f"model{suffix}")) for suffix in other.suffixes):
                text = start + file.read()
                return b"location" in text and os.fsencode(data.name) in text
    except PermissionError:
        return other.stat().st_size == model.stat().st_size
    except FileNotFoundError:  # Another process has removed it meanwhile.
        pass
    return False
