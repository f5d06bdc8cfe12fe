"""The `onnxwright` command. Each subcommand is a module of this package, imported when it is called."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

import click

from onnxwright.errors import OnnxwrightError
from onnxwright.serde import printable

COMMANDS = ("optimize", "show", "shapes", "patterns", "plan", "check", "replay", "explain", "bisect")
BAD_INPUT = 2
INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, which here says that a check failed.
            _fail("interrupted", INTERRUPTED)


def _fail(message: str, status: int = BAD_INPUT) -> NoReturn:
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="onnxwright")
def onnxwright() -> None:
    """Make ONNX models smaller and faster, with a record of every change.

    Start with: onnxwright optimize model.onnx out.onnx

    The exit status is 0 when done, 1 when a check failed, and 2 for bad usage or bad input.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # A name can be in any script, whatever the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        onnxwright(arguments, prog_name="onnxwright")
    except OnnxwrightError as error:
        _fail(str(error))
    except BrokenPipeError:  # The reader has all that it wants, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:  # Such as a full disk under the standard output, which must not be flushed again.
        sys.stdout = None
        _fail(str(error))
