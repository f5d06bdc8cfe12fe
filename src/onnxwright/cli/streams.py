"""Standard streams that are closed, or whose reader has gone, change neither the command's work nor its status."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO, TextIOWrapper
from typing import Any, TextIO, cast


class _Stream:
    """A text stream that keeps quiet about one kind of error."""

    def __init__(self, stream: TextIO | None, ignored: type[OSError]) -> None:
        self._stream, self._ignored = stream or StringIO(), ignored
        if isinstance(stream, TextIOWrapper):  # A name can be in any script, whatever the terminal's encoding.
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # click would write to that directly if the encoding is ASCII.
            raise AttributeError(name)
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with suppress(self._ignored):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(self._ignored):
            self._stream.flush()

    def finish(self) -> None:
        """Drop what cannot be written, or the interpreter would try again on its way out, and change the status."""
        try:
            self._stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def guarded_streams() -> Iterator[None]:
    # A file that we open would get a closed stream's number, and with it whatever a library prints there.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    output, errors = _Stream(sys.stdout, BrokenPipeError), _Stream(sys.stderr, OSError)
    try:
        with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, errors)):
            yield
    finally:
        output.finish()
        errors.finish()
