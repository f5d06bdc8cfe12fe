"""The `onnxwright` command. Each subcommand is a module of this package, imported when it is called."""

from __future__ import annotations

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from typing import NoReturn

import click

from onnxwright.cli.streams import guarded_streams
from onnxwright.errors import OnnxwrightError, TargetError
from onnxwright.serde import printable

COMMANDS = (
    "optimize",
    "show",
    "shapes",
    "patterns",
    "plan",
    "check",
    "bench",
    "profile",
    "replay",
    "explain",
    "bisect",
)
DOES_NOT_FIT = 1
BAD_INPUT = 2
INTERNAL_ERROR = 3
SIGNALLED = 128
"""The exit status after a signal is this plus the signal's number, as in shells."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        """Catches what click would turn into the exit status 1, which we reserve for a failed check."""
        try:
            return super().invoke(ctx)
        except (KeyboardInterrupt, EOFError, OSError) as error:
            _fail(error)


def _fail(error: BaseException) -> NoReturn:
    status, message = BAD_INPUT, str(error)
    if isinstance(error, KeyboardInterrupt | click.Abort):
        status, message = SIGNALLED + signal.SIGINT, "interrupted"
    elif isinstance(error, MemoryError):
        message = "out of memory"
    elif not isinstance(error, OnnxwrightError | OSError):
        frame = extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        status, message = INTERNAL_ERROR, f"a fault in onnxwright: {type(error).__name__} in {place}: {error}"
    lines = message.split("\n") if isinstance(error, TargetError) else [message]
    click.echo("error: " + "\n".join(map(printable, lines)), err=True)
    sys.exit(DOES_NOT_FIT if isinstance(error, TargetError) else status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxwright")
def onnxwright() -> None:
    """Make ONNX models smaller and faster, with a record of every change.

    Start with: onnxwright optimize model.onnx out.onnx

    The exit status is 0 when done, 1 when a check failed or the model does not fit its target, 2 for bad usage, bad
    input or a lack of room, and 3 for a fault in onnxwright.
    """


def _exit_on_signals() -> None:
    """An exit removes temporary files, which death by a signal would leave behind."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(SIGNALLED + number))


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """With `arguments` it runs within another program, whose signals and garbage collector it leaves alone."""
    owns_process = arguments is None
    if owns_process:
        _exit_on_signals()
    with guarded_streams():
        try:
            status = onnxwright(arguments, prog_name="onnxwright", standalone_mode=False, obj=owns_process)
        except click.ClickException as error:
            error.show()
            status = BAD_INPUT
        except Exception as error:
            _fail(error)
    sys.exit(status or 0)
