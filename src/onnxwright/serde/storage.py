"""Weights that stay on disk, and the files that hold them."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path, PureWindowsPath
from typing import IO

from onnxwright.errors import ModelError, SourceChangedError
from onnxwright.ir import Array, Attributes, Model, Tensor, byte_size
from onnxwright.ir.tensor import decode, is_plain
from onnxwright.serde.skeleton import CUT_BYTES

CHUNK_BYTES = 1 << 20

# Once glibc has seen a block this large freed, it reuses smaller ones in place of mapping fresh pages for each chunk.
# That saves up to half of the time in which weights stream through. The block's own pages are never touched.
bytes(8 * CHUNK_BYTES)

_CLOCK_TICK = 0.01
"""The seconds by which the times of files may lag."""


def _version(status: os.stat_result) -> tuple[int, ...]:
    """The change time is last. Unlike the modification time, a copy cannot take it along."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


_lock = threading.Lock()


@contextmanager
def _turn(shared: IO[bytes]) -> Iterator[IO[bytes]]:
    """An open file has one position, so threads take turns."""
    with _lock:
        yield shared


class SourceFile:
    """A file as it was when the model was loaded. It is opened anew for each read: a model can have thousands."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.path = path
        self.size = status.st_size
        self._version = _version(status)
        self._held: IO[bytes] | None = None
        if self.size > CUT_BYTES and 0 <= (age := time.time() - status.st_ctime) < _CLOCK_TICK:
            time.sleep(_CLOCK_TICK - age)  # or a second write could get the same time as the first

    def __getstate__(self) -> dict[str, object]:
        """An open file cannot be pickled. The copy reads by name, and finds out if that is another file by now."""
        return vars(self) | {"_held": None}

    def read(self, offset: int, length: int) -> bytes:
        with self._open() as file:
            file.seek(offset)
            return file.read(length)

    def hold(self) -> None:
        """Keep the contents readable, though we are about to replace the file."""
        if self._held is not None:
            return
        with self._open() as file:
            if os.name == "nt":  # where an open file cannot be replaced
                held: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(file, held, CHUNK_BYTES)
                held.flush()
            else:
                held = os.fdopen(os.dup(file.fileno()), "rb")
            weakref.finalize(self, held.close)
        # Losing its name will give the file a new change time.
        self._held, self._version = held, _version(os.fstat(held.fileno()))[:-1]

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        try:
            with _turn(self._held) if self._held else open(self.path, "rb") as file:
                yield file
                # Only a check after the read also covers a change during it.
                version = _version(os.fstat(file.fileno()))
        except OSError as error:
            raise SourceChangedError(f"cannot read weights from {str(self.path)!r}: {error.strerror}") from error
        if version[: len(self._version)] != self._version:
            raise SourceChangedError(f"{str(self.path)!r} has changed since the model was loaded; load it again")


class FileTensor(Tensor):
    """A range of a file that holds `raw_data`."""

    __slots__ = ("file", "offset")

    def __init__(self, elem_type: int, shape: tuple[int, ...], file: SourceFile, offset: int, nbytes: int) -> None:
        super().__init__(elem_type, shape, nbytes)
        self.file = file
        self.offset = offset

    def array(self) -> Array:
        return decode(self.file.read(self.offset, self.nbytes), self.elem_type, self.shape)

    def rows(self, start: int, stop: int, under: tuple[int, ...] = ()) -> Array:
        count, *row_shape = self.shape[len(under) :]
        start, stop, _ = slice(start, stop).indices(count)
        skipped = sum(index * prod(self.shape[axis + 1 : len(under) + 1]) for axis, index in enumerate(under))
        start, stop = skipped + start, skipped + max(start, stop)
        # Packed rows start on a byte at least every eighth row.
        first = start if is_plain(self.elem_type) else start - start % 8
        begin, end = (byte_size(self.elem_type, (rows, *row_shape)) for rows in (first, stop))
        data = self.file.read(self.offset + begin, end - begin)
        return decode(data, self.elem_type, (stop - first, *row_shape))[start - first :]

    def chunks(self) -> Iterator[bytes]:
        for done in range(0, self.nbytes, CHUNK_BYTES):
            yield self.file.read(self.offset + done, min(CHUNK_BYTES, self.nbytes - done))


class Origin:
    """The files that a model comes from."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        """What the locations of external data are relative to."""
        self.file: SourceFile | None = None
        self.data_files: dict[str, SourceFile] = {}
        """By location."""

    def data_file(self, location: str) -> SourceFile:
        if location not in self.data_files:
            try:
                path = self._resolve(location)
                if not stat.S_ISREG(path.stat().st_mode):
                    raise OSError("it is not a regular file")
                with open(path, "rb") as file:
                    self.data_files[location] = SourceFile(path, os.fstat(file.fileno()))
            except (OSError, RuntimeError) as error:  # `RuntimeError` is a loop of links
                reason = getattr(error, "strerror", None) or error
                raise ModelError(f"its data file {location!r} cannot be read: {reason}") from error
        return self.data_files[location]

    def _resolve(self, location: str) -> Path:
        """A model must not make us copy just any file into the result, by its location or by a link."""
        if self.folder is None:
            raise ModelError(f"its data is in the file {location!r}; pass the model's path, or its folder as base_dir")
        relative = PureWindowsPath(location)  # which takes either kind of slash, wherever the model was made
        if not relative.anchor and "\0" not in location:
            # The model may be a link too: to its real folder, or like its data into the blobs of a Hugging Face cache.
            real_folder = self.file.path.parent if self.file else self.folder
            named = self.folder.joinpath(*relative.parts)
            path = (named if os.path.lexists(named) else real_folder.joinpath(*relative.parts)).resolve()
            if path.is_relative_to(self.folder) or path.is_relative_to(real_folder):
                return path
        raise ModelError(f"its data file {location!r} is outside the model's folder")


class LoadedModel(Model):
    """A model that knows its files, which `save` must not damage."""

    origin: Origin
    encodings: dict[Attributes, bytes]
    """Long lists, such as a tree ensemble's, as the file has them. Encoding them anew is slow."""
    reload: Callable[[], LoadedModel]
    """The model as it was loaded, once more, even if a save has replaced its file."""
