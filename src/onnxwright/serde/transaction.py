"""Writes files so that all of them take their names, or none does. Every file that users get is written here."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from onnxwright.errors import SaveError
from onnxwright.serde.formats import check_path

PathLike: TypeAlias = str | os.PathLike[str]

_BUFFER_BYTES = 1 << 18
_MAX_LINKS = 64
_OPEN_STREAMS = re.compile(r"/proc/.+/fd|/dev/fd")
"""The folders whose entries stand for a process's open files. `/dev/stdout` is a link into one."""


@dataclass
class _Staged:
    path: Path
    temporary: Path
    backup: Path
    """Holds the earlier file during the commit."""
    is_exclusive: bool
    is_whole: bool = False


class Transaction:
    """Makes several files change together, at the end of a `with` block. If the block raises, none changes.

    Each is written under a temporary name. If one cannot take its own name, the earlier files come back.
    """

    def __init__(self) -> None:
        self._staged: list[_Staged] = []
        self._new_folders: list[Path] = []
        self.before_commit: list[Callable[[], object]] = []
        self.after_commit: list[Callable[[], object]] = []

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.commit()
        finally:
            self.discard()

    def write(
        self,
        path: PathLike,
        chunks: Iterable[bytes | memoryview],
        *,
        size: int = 0,
        like: Path | None = None,
        durable: bool = False,
        exclusive: bool = False,
    ) -> None:
        """Stage a file, and make the folders that it needs.

        Args:
            size: its length, if that is known ahead, which makes writing faster.
            like: the file whose owner and permissions it takes; by default the one that it replaces.
            durable: whether it must outlast a loss of power.
            exclusive: whether the commit fails if another writer has taken the name meanwhile.
        """
        check_output(path)
        target = Path(path)
        with naming_output(path):
            self._new_folders += reversed(_missing_folders(target))
            target.parent.mkdir(parents=True, exist_ok=True)
            target = target.parent.resolve() / target.name
            if any(staged.path == target for staged in self._staged):
                raise OSError("two outputs have that name")
            temporary, backup = (target.with_name(f".onnxwright-{os.urandom(8).hex()}.tmp") for _ in range(2))
            self._staged.append(new := _Staged(target, temporary, backup, exclusive))
            earlier = like or target
            mode = 0o600 if earlier.is_file() else 0o666  # Nobody may open it before it has its permissions.
            with open(temporary, "xb", _BUFFER_BYTES, opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if earlier.is_file():
                    _copy_access(earlier, temporary)
                if size and hasattr(os, "posix_fallocate"):
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), 0, size)
                file.writelines(chunks)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        new.is_whole = True

    def commit(self) -> None:
        """Give the files their names now. The transaction is then empty, and can take more."""
        if broken := next((staged for staged in self._staged if not staged.is_whole), None):
            raise SaveError(f"cannot write {str(broken.path)!r}: it is incomplete")
        for prepare in self.before_commit:
            prepare()
        started: list[_Staged] = []
        try:
            for staged in self._staged:
                with naming_output(staged.path):
                    if staged.is_exclusive:
                        staged.path.touch(exist_ok=False)
                    started.append(staged)
                    if not staged.is_exclusive and staged is not self._staged[-1]:
                        _back_up(staged)
                    os.replace(staged.temporary, staged.path)
        except BaseException:
            # An interrupt just after the last rename finds the commit complete.
            if self._staged[-1].temporary.exists():
                for staged in reversed(started):
                    _restore(staged)
            raise
        self._new_folders.clear()
        finishing = self.after_commit
        self.discard()
        for finish in finishing:
            finish()

    def discard(self) -> None:
        """Forget the files that have no names yet."""
        for staged in self._staged:
            for path in (staged.temporary, staged.backup):
                with suppress(OSError):
                    path.unlink()
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()
        self._staged, self._new_folders, self.before_commit, self.after_commit = [], [], [], []


@contextmanager
def joining(transaction: Transaction | None) -> Iterator[Transaction]:
    """The given transaction, which its owner commits, or else a new one that ends with the block."""
    if transaction is not None:
        yield transaction
    else:
        with Transaction() as own:
            yield own


@contextmanager
def naming_output(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaveError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from error
    except UnicodeEncodeError as error:
        raise SaveError(f"cannot write {os.fspath(path)!r}: the name {error.object!r} is not valid Unicode") from error


def check_output(path: PathLike, sources: Iterable[Path] = ()) -> None:
    """Refuse a path that no file can take, or that is one of the source's files. It changes nothing."""
    check_path(path, "an output must be a path")
    target = Path(path)
    with naming_output(path):
        if os.fspath(path).endswith(("/", os.sep)) or target.name == ".." or target.is_dir():
            raise OSError("it is a folder; name a file in it")
        if (target.exists() and not target.is_file()) or _leads_to_a_stream(target):
            raise OSError("it is not a regular file")
        if any(is_same_file(target, source) for source in sources):
            raise OSError("it holds the source model")
        folder = [target, *_missing_folders(target)][-1].parent
        if not folder.is_dir():
            raise OSError(f"{str(folder)!r} is not a folder")
        if not os.access(folder, os.W_OK | os.X_OK, effective_ids=os.access in os.supports_effective_ids):
            raise OSError("its folder is read-only")


def is_same_file(first: Path, second: Path) -> bool:
    """By identity where both exist, since names differ in case and spelling."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _missing_folders(path: Path) -> list[Path]:
    """The innermost comes first."""
    return list(takewhile(lambda folder: not os.path.lexists(folder), path.parents))


def _leads_to_a_stream(path: Path) -> bool:
    """A stream looks like a regular file where it is redirected to one, and like a dangling link where it is closed."""
    for _ in range(_MAX_LINKS):
        folder = os.path.realpath(path.parent)
        if _OPEN_STREAMS.fullmatch(folder):
            return True
        if not path.is_symlink():
            break
        path = Path(folder, os.readlink(path))
    return False


def _copy_access(earlier: Path, new: Path) -> None:
    """Give a file the owner, group, mode and access list of another, as far as we and the file system may."""
    status = earlier.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    if hasattr(os, "removexattr"):
        with suppress(OSError):  # The folder may have given it an access list.
            os.removexattr(new, "system.posix_acl_access")
    with suppress(OSError):
        shutil.copystat(earlier, new)
    mode = status.st_mode & 0o777
    if new.stat().st_gid != status.st_gid:  # Another group gets no more than everybody had.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):
        new.chmod(mode)


def _back_up(staged: _Staged) -> None:
    if os.path.lexists(staged.path):
        try:
            os.link(staged.path, staged.backup, follow_symlinks=False)
        except (OSError, NotImplementedError):  # The file system has no hard links.
            shutil.copy2(staged.path, staged.backup, follow_symlinks=False)


def _restore(staged: _Staged) -> None:
    was_renamed, backup = not staged.temporary.exists(), staged.backup
    with suppress(OSError):
        if was_renamed and os.path.lexists(backup):
            staged.backup = staged.temporary  # If it cannot go back, it must at least not be discarded.
            os.replace(backup, staged.path)
        elif was_renamed or staged.is_exclusive:
            staged.path.unlink()
