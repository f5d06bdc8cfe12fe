"""`optimize` and `GraphOptimizer`, which choose the rules and run them."""

from onnxwright.api.optimize import optimize
from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import Options
from onnxwright.api.result import Result

__all__ = ["GraphOptimizer", "Options", "Result", "optimize"]
