"""Saves a model so that, whenever the process stops, the output is a whole model with its own weights.

Everything is written under temporary names, and the rename of the model commits the save.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

from onnxwright.errors import OnnxwrightError, SaveError
from onnxwright.ir import Model
from onnxwright.serde import wire
from onnxwright.serde.formats import check_path, read_file, text_format, to_text
from onnxwright.serde.storage import CHUNK_BYTES, LoadedModel, Origin, SourceFile
from onnxwright.serde.tensors import external_tensors
from onnxwright.serde.wire import Piece
from onnxwright.serde.writer import DataFile, Writer, check_size, to_proto

Progress: TypeAlias = Callable[[int, int], object]
"""Is told the bytes written so far, and their total."""


def save(model: Model, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
    """Write a model, in the format that the suffix names.

    Weights go to the file `<name>.data` beside it if the source had external data, or if they pass 2 GB.
    """
    check_path(path, "an output must be a path")
    try:
        if os.fspath(path).endswith(("/", os.sep)):
            raise OSError("it is a folder; name a file in it")
        with ExitStack() as cleanup:
            _Save(model, Path(path), progress, cleanup).run()
    except OSError as error:
        raise SaveError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from error
    except UnicodeEncodeError as error:
        raise SaveError(f"cannot write {os.fspath(path)!r}: the name {error.object!r} is not valid Unicode") from error


def stored_size(path: Path) -> int:
    """The bytes of a model's file and of its data files, as far as they are there."""
    files = [path, *(path.parent / location for location in _locations(path))]
    return sum(map(os.path.getsize, {os.path.realpath(file) for file in files if os.path.isfile(file)}))


def _is_same(first: Path, second: Path) -> bool:
    """By identity, since names differ in case and spelling. A link is not the file that it points to."""
    try:
        return os.path.samestat(first.lstat(), second.lstat())
    except OSError:
        return False


def _locations(path: Path) -> set[str]:
    """The data files that a model needs."""
    try:
        tensors = external_tensors(read_file(path, Origin())) if path.is_file() else ()
    except OnnxwrightError:
        return set()
    entries = (entry for tensor in tensors for entry in tensor.external_data if entry.key == "location")
    return {PureWindowsPath(str(entry.value)).as_posix() for entry in entries}


def _folded(names: set[str]) -> set[str]:
    """The file system may ignore case."""
    return {name.lower() for name in names}


class _Save:
    def __init__(self, model: Model, path: Path, progress: Progress | None, cleanup: ExitStack) -> None:
        self.model = model
        self.path = path
        self.origin = model.origin if isinstance(model, LoadedModel) else Origin()
        self.progress = progress
        self.cleanup = cleanup
        self.done = self.total = 0
        source = self.origin.file
        self.replaces_source = source is not None and _is_same(path, source.path)

    def run(self) -> None:
        if self.path.is_dir():
            raise OSError("it is a folder; name a file in it")
        if self.path.exists() and not self.path.is_file():
            raise OSError("it is not a regular file")
        if self._source_data(self.path):
            raise OSError("it holds the weights of the source model")
        self.path.parent.mkdir(parents=True, exist_ok=True)

        if name := text_format(self.path):
            return self._save_single([to_text(to_proto(self.model), name)])
        if not self.origin.data_files:
            pieces = Writer(self.model).model()
            if wire.size(pieces) <= wire.MAX_MESSAGE_BYTES:
                return self._save_single(pieces)
        return self._save_with_data()

    def _save_single(self, pieces: list[Piece]) -> None:
        self.total = wire.size(pieces)
        self._commit(self._write(pieces))

    def _save_with_data(self) -> None:
        """Two files cannot be replaced at once. So the data goes under a free name, and takes its own afterwards."""
        names = (self.path.with_name(f"{self.path.name}{f'.{n}' if n else ''}.data") for n in count())
        superseded = self._superseded()
        final = next(name for name in names if name in superseded or not os.path.lexists(name))
        first = next(name for name in names if not os.path.lexists(name)) if final in superseded else final

        pieces, data = self._encode(first)
        if not data:
            return self._save_single(pieces)
        self.total = wire.size(pieces) + wire.size(data)
        new_data, new_model = self._write(data), self._write(pieces)
        for path in superseded:
            for file in self._source_data(path):
                file.hold()
        first.touch(exist_ok=False)  # another save may have taken the name meanwhile
        try:
            os.replace(new_data, first)
            self._commit(new_model)
        finally:
            if new_model.exists():
                first.unlink()

        # The save is done. Whatever fails from here on leaves a whole model whose data has a less tidy name.
        self.progress = None
        with suppress(OSError):
            for path in superseded:
                path.unlink()
            if first != final:
                renamed_model = self._write(self._encode(final)[0])
                os.link(first, final)
                self._commit(renamed_model)
                first.unlink()
        return None

    def _encode(self, data_path: Path) -> tuple[list[Piece], list[Piece]]:
        data = DataFile(data_path.name)
        pieces = Writer(self.model, data).model()
        return check_size(pieces, "its graph, strings and attributes cannot go to a data file"), data.pieces

    def _superseded(self) -> list[Path]:
        """The data files of an earlier output that nothing else needs: not the source, and no model beside it."""
        ours = re.compile(re.escape(self.path.name) + r"(\.\d+)?\.data")
        beside = sorted(self.path.parent.iterdir()) if self.path.exists() else []
        found = {path.name.lower(): path for path in beside if ours.fullmatch(path.name)}
        if not found:
            return []
        unneeded = _folded(_locations(self.path)).intersection(found)
        for other in beside:
            is_output = other.name.lower() == self.path.name.lower() and _is_same(other, self.path)
            is_model = ".onnx" in other.name.lower() and not other.name.endswith("data")
            if is_model and not is_output:
                unneeded -= _folded(_locations(other))
        paths = [found[name] for name in sorted(unneeded)]
        return [path for path in paths if self.replaces_source or not self._source_data(path)]

    def _source_data(self, path: Path) -> list[SourceFile]:
        """The source's data files that are this file, or that it reaches through this link."""
        real = Path(os.path.realpath(path))
        return [file for file in self.origin.data_files.values() if _is_same(real, file.path)]

    def _write(self, pieces: list[Piece]) -> Path:
        temporary = self.path.with_name(f".onnxwright-{os.urandom(8).hex()}.tmp")
        with open(temporary, "xb", buffering=CHUNK_BYTES // 4) as file:
            self.cleanup.callback(temporary.unlink, missing_ok=True)
            with suppress(OSError):  # there may be no earlier output, or no permissions on this file system
                shutil.copymode(self.path, temporary)
            if hasattr(os, "posix_fallocate"):
                with suppress(OSError):  # only a hint, which makes writing faster
                    os.posix_fallocate(file.fileno(), 0, wire.size(pieces))
            told = self.done
            for chunk in wire.chunks(pieces):
                self.done += file.write(chunk)
                if self.progress and (self.done - told >= CHUNK_BYTES or told < self.done == self.total):
                    self.progress(told := self.done, self.total)
            if self.replaces_source:  # the only copy of the weights must outlast a loss of power
                file.flush()
                os.fsync(file.fileno())
        return temporary

    def _commit(self, new_model: Path) -> None:
        if self.replaces_source and self.origin.file:
            self.origin.file.hold()
        os.replace(new_model, self.path)
