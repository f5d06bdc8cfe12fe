"""Build, analyse and optimize ONNX graphs, with a replayable record of every change."""

from onnxwright.api import GraphOptimizer, Result, optimize
from onnxwright.build import GraphBuilder
from onnxwright.errors import OnnxwrightError
from onnxwright.ir import LocalRewriting
from onnxwright.rewrite import Const, Declined, Draft, Ints, Node, Value, pattern, replay, require
from onnxwright.serde import pretty_onnx
from onnxwright.shapes import ShapeInference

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
    "Value",
    "optimize",
    "pattern",
    "pretty_onnx",
    "replay",
    "require",
]
