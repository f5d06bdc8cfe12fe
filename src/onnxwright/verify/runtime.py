"""onnxruntime, which is an optional dependency."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from onnx import ModelProto

from onnxwright.errors import UsageError

Feeds: TypeAlias = Mapping[str, Any]

_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h):\d+ ")
_MAX_MESSAGE = 400


class RunFailure(Exception):
    """A runtime refuses a model or its inputs. Whose fault that is, the caller knows."""

    def __init__(self, error: Exception) -> None:
        message = " ".join(_NOISE.sub("", str(error)).split())
        half = _MAX_MESSAGE // 2
        super().__init__(message if len(message) <= _MAX_MESSAGE else f"{message[:half]} ... {message[-half:]}")


def _failure(error: Exception) -> Exception:
    """A lack of memory says nothing about the model."""
    is_full = isinstance(error, MemoryError) or re.search("bad.alloc|Failed to allocate memory", str(error))
    return MemoryError(RunFailure(error)) if is_full else RunFailure(error)


def require_runtime() -> Any:
    if "onnxruntime" not in sys.modules:  # Its official builds send telemetry, unless this is set before they start.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise UsageError("running a model needs the extra onnxwright[check]: pip install onnxruntime") from None
    return onnxruntime


def open_session(
    model: ModelProto | str | PathLike[str],
    optimized: bool = False,
    threads: int = 0,
    save_as: Path | None = None,
    profile_in: Path | None = None,
) -> Any:
    """By default the runtime's own optimizations are off, so that the graph runs as it is written.

    `save_as` is where to write the graph that the runtime will run, and `profile_in` a folder for its profile.
    """
    onnxruntime = require_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if save_as:
        options.optimized_model_filepath = str(save_as)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, str(profile_in / "profile")
    source = model.SerializeToString() if isinstance(model, ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


class Runner:
    """A session that gives outputs by name, and raises only `RunFailure` or `MemoryError`."""

    def __init__(self, path: Path, optimized: bool = False, threads: int = 0, **files: Path) -> None:
        self._options = require_runtime().RunOptions()
        self._options.log_severity_level = 4
        try:
            self._session = open_session(path, optimized, threads, **files)
        except Exception as error:  # Its exceptions have no base of their own.
            raise _failure(error) from None
        self._names = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Feeds) -> dict[str, Any]:
        try:
            return dict(zip(self._names, self._session.run(None, dict(feeds), self._options)))
        except Exception as error:
            raise _failure(error) from None

    def end_profiling(self) -> Path:
        return Path(self._session.end_profiling())
