"""Keeps Python's cycle collector from going through a graph, nearly all of whose objects live on."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

MANY_OBJECTS = 500_000
"""From about here on they outgrow the caches, and one scan costs a sixth of a run."""

_pauses: set[object] = set()


@contextmanager
def collection_paused() -> Iterator[None]:
    """Only a call that finds the collector on turns it off, and that call turns it on again.

    So no order of threads leaves it off, and calls that keep overlapping cannot keep it off either.
    """
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        has_many = gc.get_count()[0] > MANY_OBJECTS
        gc.enable()
        _pauses.discard(pause)
        if has_many:  # One scan takes them to the oldest generation. The collector would make two.
            gc.collect(1)


def _resume_after_fork() -> None:
    """The thread that would have ended a pause may not exist in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_after_fork)
