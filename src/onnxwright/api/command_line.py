"""The command that gives a result again, for a POSIX shell. It goes into reports, so it names no folder."""

from __future__ import annotations

import inspect
import shlex
from collections.abc import Iterator, Mapping
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any

from onnxwright.api.options import OPTIONS, Option, Options
from onnxwright.rewrite import Pass, Pattern
from onnxwright.serde.strings import to_bytes


def command_line(source: object, destination: Path | None, options: Options, *flags: str) -> str:
    """What Python gave as an object and not as a file gets a placeholder, such as `PATH`."""
    read = _file_name(source) if isinstance(source, str | PathLike) else "model.onnx"
    written = _file_name(destination) if destination else read
    if written == read:  # Without their folders the two would be one file, and the source would be lost.
        written = _file_name(f"{Path(read).stem}.optimized.onnx")
    given = [word for pair in dict.fromkeys(_flags(options)) for word in pair]
    return " ".join(map(_quoted, ["onnxwright", "optimize", read, written, *given, *flags]))


def _flags(options: Options) -> Iterator[tuple[str, ...]]:
    for name, (option, default) in OPTIONS.items():
        value = getattr(options, name)
        if option.flag is None or value is None:
            continue
        if default is False:
            yield from [(option.flag,)] if value else ()
        elif default == {}:
            yield from ((option.flag, f"{key}={_word(item, option)}") for key, item in value.items())
        else:
            yield from ((option.flag, _word(item, option)) for item in (value if _is_list(value) else [value]))


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | Mapping)


def _word(value: Any, option: Option) -> str:
    takes_files = any(word in (option.metavar or "") for word in ("FILE", "PATH"))
    if isinstance(value, Pattern | Pass):
        value = inspect.unwrap(value.function if isinstance(value, Pattern) else value.run).__code__.co_filename
        return _file_name(value) if value.endswith(".py") else option.metavar or ""
    if isinstance(value, PathLike) or (takes_files and isinstance(value, str)):
        return _file_name(value)
    if isinstance(value, str | Number):
        return str(value)
    return ",".join(map(str, value)) if _is_list(value) else option.metavar or ""


def _file_name(path: str | PathLike[str]) -> str:
    name = Path(path).name
    return f"./{name}" if name.startswith("-") else name


def _quoted(word: str) -> str:
    """A terminal acts on control characters even between quotes, so a word with any is written as bytes."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in to_bytes(word)) + "'"
