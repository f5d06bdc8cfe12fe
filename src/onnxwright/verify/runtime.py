"""onnxruntime, which is an optional dependency."""

from __future__ import annotations

from os import PathLike
from typing import Any

from onnx import ModelProto

from onnxwright.errors import UsageError


def open_session(model: ModelProto | str | PathLike[str], optimized: bool = False, threads: int = 0) -> Any:
    """By default the runtime's own optimizations are off, so that the graph runs as it is written."""
    try:
        import onnxruntime
    except ImportError:
        raise UsageError("running a model needs onnxruntime, from the extra [check]: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
