"""The file beside a log, for large tensors that no recipe can make again, such as weights that calibration rounded.

It holds their bytes in a row, in sections that the vault masks one by one. Stored logs depend on this: never change it.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import cast

from onnxwright.errors import ReplayError
from onnxwright.ir import Tensor, byte_size
from onnxwright.log.vault import TAG_BYTES, Vault
from onnxwright.serde.storage import FileTensor, SourceFile

_SECTION_BYTES = 1 << 16


def data_path(log: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(log)}.data")


def sections(tensors: Iterable[Tensor], vault: Vault) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in (chunk for tensor in tensors for chunk in tensor.chunks()):
        pending += chunk
        while len(pending) >= _SECTION_BYTES:
            yield vault.seal(bytes(pending[:_SECTION_BYTES]))
            del pending[:_SECTION_BYTES]
    if pending:
        yield vault.seal(bytes(pending))


class DataFile:
    """Reads tensors from a log's data file, which is opened only when the first of them is read."""

    def __init__(self, path: Path, vault: Vault) -> None:
        self._path, self._vault = path, vault

    def tensor(self, elem_type: int, shape: tuple[int, ...], offset: int) -> Tensor:
        return FileTensor(elem_type, shape, cast(SourceFile, self), offset, byte_size(elem_type, shape))

    @cached_property
    def _file(self) -> SourceFile:
        try:
            return SourceFile(self._path, self._path.stat())
        except OSError as error:
            raise ReplayError(f"its data file {str(self._path)!r} cannot be read: {error.strerror}") from None

    def read(self, offset: int, length: int) -> bytes:
        first, stop, size = (
            offset // _SECTION_BYTES,
            -(-(offset + length) // _SECTION_BYTES),
            TAG_BYTES + _SECTION_BYTES,
        )
        sealed = self._file.read(first * size, (stop - first) * size)
        parts = [sealed[start : start + size] for start in range(0, len(sealed), size)]
        opened = list(map(self._vault.unseal, parts))
        data = b"".join(opened)[offset % _SECTION_BYTES :][:length]
        if len(data) < length or not all(map(self._vault.is_sealed_as, opened, parts)):
            raise ReplayError(f"its data file {str(self._path)!r} is damaged, or belongs to another model")
        return data
