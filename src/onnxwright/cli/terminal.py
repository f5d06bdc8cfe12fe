"""Tables and progress for people. `rich` is slow to import, so it is used only to draw progress on a terminal."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Timer
from typing import Any

import click

from onnxwright.units import table

PATIENCE_SECONDS = 0.7


def keep_until_exit() -> None:
    """Exempts all present objects from garbage collection, if the process is ours. They live until it ends anyway."""
    if click.get_current_context().obj:
        gc.freeze()


def echo_table(header: Sequence[str], rows: Sequence[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are aligned to the left, and the others to the right. An empty row is a rule."""
    for number, line in enumerate(table(header, rows, range(left))):
        click.secho(line, bold=number == 0)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the amount done and the total. A bar appears if the work turns out to be long."""
    shown: list[Any] = []

    def show() -> None:
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True)
        bar.start()
        shown.append((bar, bar.add_task(description, total=None)))

    def update(done: int, total: int) -> None:
        for bar, task in shown:
            bar.update(task, completed=done, total=total)

    timer = Timer(PATIENCE_SECONDS, show)
    if sys.stderr.isatty():
        timer.start()
    try:
        yield update
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        for bar, _ in shown:
            bar.stop()
