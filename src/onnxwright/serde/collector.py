"""Keeps Python's cycle collector from going through a graph, nearly all of whose objects live on."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

MANY_OBJECTS = 500_000
"""From about here on they outgrow the caches, and one scan costs a sixth of a run."""

_has_unscanned = False


@contextmanager
def collection_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > MANY_OBJECTS and not gc.get_freeze_count():
                _promote_without_a_scan()
            gc.enable()


def _promote_without_a_scan() -> None:
    """Thawed objects join the oldest generation, where these would end up anyway."""
    global _has_unscanned
    gc.freeze()
    gc.unfreeze()
    _has_unscanned = True


def reclaim_earlier_models() -> None:
    """The collector has not counted what was promoted, so a loop over large models would never set it off."""
    global _has_unscanned
    if _has_unscanned:
        _has_unscanned = False
        gc.collect()
