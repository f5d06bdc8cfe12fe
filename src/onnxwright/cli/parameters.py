"""Options that several commands share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from runpy import run_path
from traceback import extract_tb
from typing import Any, TypeVar

import click

from onnxwright.api.options import OPTIONS, Option
from onnxwright.errors import OnnxwrightError, UsageError
from onnxwright.rewrite import Pass, Pattern
from onnxwright.rewrite.pattern import Rule

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)
"""click does not check these paths, so that a bad file gets the same error as it does from Python."""

PATTERN_FILES = "onnxwright.pattern_files"
"""The key under which click's context keeps the paths of pattern files, so that no output overwrites one."""


def options(*names: str) -> Callable[[Command], Command]:
    """These options of `optimize`, or all that have a flag."""

    def decorate(command: Command) -> Command:
        for name in reversed(names or [name for name, (option, _) in OPTIONS.items() if option.flag]):
            option, default = OPTIONS[name]
            details: dict[str, Any] = {"multiple": default in ((), {}), "metavar": option.metavar}
            if name == "extra_patterns":
                details |= {"type": FILE, "callback": _load_rules}
            elif default == {}:
                details["callback"] = partial(_read_pairs, option)
            elif option.is_repeated:
                details |= {"multiple": True, "type": FILE, "callback": lambda context, parameter, paths: paths or None}
            elif default is False:
                details["is_flag"] = True
            elif option.choices and option.parse is str:
                details["type"] = click.Choice(option.choices)
            else:
                details |= {"type": option.parse, "metavar": option.metavar or f"[{'|'.join(option.choices)}]"}
            command = click.option(option.flag or "", name, help=option.help, **details)(command)
        return command

    return decorate


def _read_pairs(
    option: Option, context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> dict[str, Any]:
    """Reads the texts of a repeated `--flag NAME=VALUE` into a dictionary."""
    found: dict[str, Any] = {}
    for text in texts:
        key, _, value = text.rpartition("=")
        try:
            if not key:
                raise ValueError(text)
            converted = option.parse(value)
        except ValueError:
            raise UsageError(f"{option.flag} takes {option.metavar}, not {text!r}") from None
        if found.setdefault(key, converted) != converted:
            raise UsageError(f"{option.flag} gives {key!r} two different values")
    return found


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
    """Runs a file, and returns the names that it defines. Like a script, it can import the modules beside it."""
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
