"""Writes a text file whole, or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from onnxwright.errors import SaveError


def is_same_file(first: Path, second: Path) -> bool:
    """By identity where both exist, since names differ in case and spelling."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def write_whole(path: str | os.PathLike[str], text: str, sources: Iterable[Path]) -> None:
    target = Path(path)
    temporary = target.parent / f".onnxwright-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        if any(is_same_file(target, source) for source in sources):
            raise OSError("it holds the source model")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(text.encode(errors="backslashreplace"))
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise SaveError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from error
