"""Build, analyse and optimize ONNX graphs, with a replayable record of every change."""

from importlib import import_module
from typing import TYPE_CHECKING

from onnxwright.api import GraphOptimizer, Result, optimize
from onnxwright.build import GraphBuilder
from onnxwright.errors import OnnxwrightError, TargetError
from onnxwright.ir import LocalRewriting
from onnxwright.rewrite import Const, Declined, Draft, Ints, Node, Stage, Value, pattern, replay, require
from onnxwright.serde import Transaction, pretty_onnx
from onnxwright.shapes import ShapeInference

if TYPE_CHECKING:
    from onnxwright.api.checking import bench, bisect, check, profile
    from onnxwright.api.folders import optimize_folder
    from onnxwright.api.logs import explain, replay_log
    from onnxwright.api.tuning import tune
else:
    _ON_DEMAND = {
        **dict.fromkeys(("bench", "bisect", "check", "profile"), "checking"),
        **dict.fromkeys(("explain", "replay_log"), "logs"),
        "optimize_folder": "folders",
        "tune": "tuning",
    }

    def __getattr__(name):
        """Most programs only optimize, and need not wait for the rest to be imported."""
        if name not in _ON_DEMAND:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.api.{_ON_DEMAND[name]}"), name)


__all__ = [
    "Const",
    "Declined",
    "Draft",
    "GraphBuilder",
    "GraphOptimizer",
    "Ints",
    "LocalRewriting",
    "Node",
    "OnnxwrightError",
    "Result",
    "ShapeInference",
    "Stage",
    "TargetError",
    "Transaction",
    "Value",
    "bench",
    "bisect",
    "check",
    "explain",
    "optimize",
    "optimize_folder",
    "pattern",
    "pretty_onnx",
    "profile",
    "replay",
    "replay_log",
    "require",
    "tune",
]
