"""Options that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from runpy import run_path
from traceback import extract_tb
from typing import Any, TypeVar

import click

from onnxwright.errors import OnnxwrightError, UsageError
from onnxwright.rewrite import Pass, Pattern
from onnxwright.rewrite.pattern import Rule

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)
"""Left unchecked here, so that a bad file gets the same one line as from Python."""

PATTERN_FILES = "onnxwright.pattern_files"
"""Where the context keeps their paths, so that no output takes their place."""


def pairs(flag: str, name: str, form: str, convert: Callable[[str], Any], help: str) -> Callable[[Command], Command]:
    """A repeatable `--flag NAME=VALUE`, given to the command as a dictionary."""

    def parse(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for text in texts:
            key, _, value = text.rpartition("=")
            try:
                if not key:
                    raise ValueError(text)
                converted = convert(value)
            except ValueError:
                raise UsageError(f"{flag} takes {form}, not {text!r}") from None
            if found.setdefault(key, converted) != converted:
                raise UsageError(f"{flag} gives {key!r} two different values")
        return found

    return click.option(flag, name, multiple=True, metavar=form, callback=parse, help=help)


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()


dim_option = pairs("--dim", "dims", "NAME=SIZE", int, "Fix a named input dimension.")
shape_option = pairs("--shape", "shapes", "INPUT=1,3,224,224", _sizes, "Fix the whole shape of an input.")
assume_option = click.option(
    "--assume", multiple=True, metavar="FACT", help="A fact about dimensions, such as 'total == past + seq'."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def _load_rules(context: click.Context, parameter: click.Parameter, paths: Sequence[Path]) -> list[Rule]:
    rules: list[Rule] = []
    context.meta[PATTERN_FILES] = paths
    for path in dict.fromkeys(paths):
        names = _run(path)
        found = [rule for rule in names.values() if isinstance(rule, Pattern | Pass) and not isinstance(rule, type)]
        if not found:
            raise UsageError(f"{path} defines no pattern: decorate a function with @onnxwright.pattern(...)")
        rules += found
    return list({id(rule): rule for rule in rules}.values())


def _run(path: Path) -> dict[str, Any]:
    """What a file defines. Like a script, it can import the modules beside it."""
    if not path.is_file():
        raise UsageError(f"cannot load patterns from {path}: there is no such file")
    sys.path.append(str(path.resolve().parent))
    try:
        return run_path(str(path), run_name=path.stem + "_patterns")
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f", line {frame.lineno}" for frame in extract_tb(error.__traceback__) if Path(frame.filename) == path]
        cause = error if isinstance(error, OnnxwrightError) else f"{type(error).__name__}: {error}"
        raise UsageError(f"cannot load patterns from {path}{''.join(lines[-1:])}: {cause}") from None


patterns_option = click.option(
    "--patterns",
    "extra_patterns",
    multiple=True,
    type=FILE,
    metavar="FILE.py",
    callback=_load_rules,
    help="Run this Python file, and add the patterns and passes that it defines.",
)
