"""Replays and explains stored logs."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike, fspath
from pathlib import Path

from onnxwright import log as logs
from onnxwright import serde
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import UsageError
from onnxwright.serde.transaction import is_same_file
from onnxwright.targets import NAMES, find_target


@serde.collection_paused()
def replay_log(
    source: Source,
    log: str | PathLike[str],
    *,
    until: int | None = None,
    save_as: str | PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
    base_dir: str | PathLike[str] | None = None,
) -> GraphBuilder:
    """Make the result of a log again, or the model after its first `until` records. No pattern runs.

    The builder that it returns has `save` and `to_onnx`. Another source or a damaged log raises `ReplayError`.

    Args:
        save_as: where to write the model. That is faster than a later `save`, since the weights are read only once.
        progress: is called with the bytes written so far, and their total.
    """
    history, result, confirm_weights = logs.open_log(serde.load(source, base_dir), log)
    if until is not None:
        result = history.replayer(until).builder
    if (target := history.options.get("target")) in NAMES:
        result.notes_for_people = find_target(str(target)).named_sizes
    with serde.Transaction() as files:
        if save_as is not None:
            result.save(save_as, progress, files)
            if is_same_file(Path(save_as), Path(log)):
                raise UsageError(f"the output {fspath(save_as)!r} is the log")
        confirm_weights()
    return result


def explain(
    source: Source, log: str | PathLike[str], name: str, *, base_dir: str | PathLike[str] | None = None
) -> logs.Explanation:
    """Tell where a node or tensor of the source went, or where one of the result came from. Print the answer."""
    return logs.explain(logs.read_log(serde.load(source, base_dir), log), name)
