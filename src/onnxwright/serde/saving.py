"""Saves a model so that, whenever the process stops, the output is a whole model with its own weights."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeAlias

from onnxwright.errors import SaveError
from onnxwright.ir import Model
from onnxwright.serde import wire
from onnxwright.serde.data_files import data_files, used_only_by
from onnxwright.serde.formats import text_format, to_text
from onnxwright.serde.storage import CHUNK_BYTES, LoadedModel, Origin, SourceFile
from onnxwright.serde.transaction import PathLike, Transaction, check_output, is_same_file, joining, naming_output
from onnxwright.serde.wire import Piece
from onnxwright.serde.writer import DataFile, Writer, check_size, to_proto

Progress: TypeAlias = Callable[[int, int], object]
"""Is told the bytes written so far, and their total."""


def save(
    model: Model,
    path: PathLike,
    progress: Progress | None = None,
    transaction: Transaction | None = None,
    external_data: bool | None = None,
) -> None:
    """Write a model, in the format that the suffix names; with a `transaction`, together with that one's other files.

    Weights go to the file `<name>.data` beside it if `external_data` says so; by default, if the source had external
    data, or if they pass 2 GB.
    """
    check_output(path)
    with joining(transaction) as files, naming_output(path):
        _Save(model, Path(path), progress, files).run(external_data)


def saved_size(model: Model) -> int:
    """As `save` would write it, but for the length of the name by which the model knows its data file."""
    data = DataFile("model.onnx.data") if isinstance(model, LoadedModel) and model.origin.data_files else None
    return wire.size(Writer(model, data).model()) + wire.size(data.pieces if data else [])


class _Save:
    def __init__(self, model: Model, path: Path, progress: Progress | None, files: Transaction) -> None:
        self.model = model
        self.path = path
        self.origin = model.origin if isinstance(model, LoadedModel) else Origin()
        self.progress = progress
        self.files = files
        self.done = self.total = 0
        source = self.origin.file
        # A link to the source is replaced itself, so there the source stays.
        self.replaces_source = source is not None and not path.is_symlink() and is_same_file(path, source.path)
        # Some loaders look for `model.onnx_data` by its name, so a namesake of the source in another folder keeps that.
        is_namesake = not self.replaces_source and list(self.origin.data_files) == [f"{path.name}_data"]
        self.suffix = "_data" if is_namesake else ".data"

    def run(self, external_data: bool | None) -> None:
        if self._source_data(self.path):
            raise OSError("it holds the weights of the source model")
        if self.replaces_source and self.origin.file:
            self.files.before_commit.append(self.origin.file.hold)

        if name := text_format(self.path):
            if external_data:
                raise OSError("a model in a text format holds its weights itself")
            return self._save_single([to_text(to_proto(self.model), name)])
        if not (self.origin.data_files if external_data is None else external_data):
            pieces = Writer(self.model).model()
            if wire.size(pieces) <= wire.MAX_MESSAGE_BYTES:
                return self._save_single(pieces)
            if external_data is not None:
                raise OSError("one file holds at most 2 GB, so this model needs external data")
        return self._save_with_data()

    def _save_single(self, pieces: list[Piece]) -> None:
        self.total = wire.size(pieces)
        self._write(self.files, self.path, pieces)

    def _save_with_data(self) -> None:
        """Two files cannot be replaced at once. So the data goes under a free name, and takes its own afterwards."""
        earlier = data_files(self.path)
        superseded = self._superseded(earlier)
        names = (self.path.with_name(f"{self.path.name}{f'.{n}.data' if n else self.suffix}") for n in count())
        final = next(name for name in names if name in superseded or not os.path.lexists(name))
        first = next(name for name in names if not os.path.lexists(name)) if final in superseded else final

        pieces, data = self._encode(first)
        if not data:
            return self._save_single(pieces)
        self.total = wire.size(pieces) + wire.size(data)
        # The new data is no easier to read than the file that held the earlier weights.
        self._write(self.files, first, data, like=next(iter(earlier), self.path), exclusive=True)
        self._write(self.files, self.path, pieces)
        self.files.before_commit += [file.hold for path in superseded for file in self._source_data(path)]
        renamed = [] if first == final else self._encode(final)[0]  # The model may change before the commit.
        self.files.after_commit.append(partial(self._tidy, superseded, first, final, renamed))
        return None

    def _tidy(self, superseded: list[Path], first: Path, final: Path, renamed: list[Piece]) -> None:
        """The save is done. Whatever fails here leaves a whole model whose data has a less tidy name."""
        self.progress = None
        with suppress(OSError, SaveError):
            for path in superseded:
                path.unlink()
            if renamed:
                with Transaction() as files:
                    self._write(files, self.path, renamed)
                    os.link(first, final)
                first.unlink()

    def _encode(self, data_path: Path) -> tuple[list[Piece], list[Piece]]:
        data = DataFile(data_path.name)
        pieces = Writer(self.model, data).model()
        return check_size(pieces, "its graph, strings and attributes cannot go to a data file"), data.pieces

    def _superseded(self, earlier: list[Path]) -> list[Path]:
        """The earlier output's data files that are named as ours are, and that neither the source nor another needs."""
        ours = re.compile(re.escape(self.path.name) + rf"((\.\d+)?\.data|{re.escape(self.suffix)})")
        named = [path for path in earlier if path.parent == self.path.parent and ours.fullmatch(path.name)]
        return used_only_by(self.path, [path for path in named if self.replaces_source or not self._source_data(path)])

    def _source_data(self, path: Path) -> list[SourceFile]:
        """The source's data files that are this file, or that it reaches through this link."""
        return [file for file in self.origin.data_files.values() if is_same_file(path, file.path)]

    def _write(
        self, files: Transaction, path: Path, pieces: list[Piece], like: Path | None = None, exclusive: bool = False
    ) -> None:
        durable = self.replaces_source  # The only copy of the weights must outlast a loss of power.
        files.write(path, self._chunks(pieces), size=wire.size(pieces), like=like, durable=durable, exclusive=exclusive)

    def _chunks(self, pieces: list[Piece]) -> Iterator[bytes | memoryview]:
        told = self.done
        for chunk in wire.chunks(pieces):
            yield chunk
            self.done += len(chunk) if isinstance(chunk, bytes) else chunk.nbytes
            if self.progress and (self.done - told >= CHUNK_BYTES or told < self.done == self.total):
                self.progress(told := self.done, self.total)
