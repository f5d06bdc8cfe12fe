"""Execution plans, fusions over them, and an executor that needs only NumPy. docs/plan.md is the manual."""

from onnxwright.errors import (
    BuildError,
    CyclicGraphError,
    EmptyFusionNameError,
    ExecutionError,
    FeedError,
    FusionError,
    FusionExistsError,
    FusionNotCallableError,
    FusionNotFoundError,
    UnresolvedInputError,
    UnsupportedError,
)
from onnxwright.plan.description import ExecutionNode, TensorInfo
from onnxwright.plan.functions import fuse
from onnxwright.plan.memory import Peak
from onnxwright.plan.plan import NodeTime, Plan, build_plan
from onnxwright.plan.registry import Fusion, apply_all_fusions, register_fusion, registered_fusions, unregister_fusion

__all__ = [
    "BuildError",
    "CyclicGraphError",
    "EmptyFusionNameError",
    "ExecutionError",
    "ExecutionNode",
    "FeedError",
    "Fusion",
    "FusionError",
    "FusionExistsError",
    "FusionNotCallableError",
    "FusionNotFoundError",
    "NodeTime",
    "Peak",
    "Plan",
    "TensorInfo",
    "UnresolvedInputError",
    "UnsupportedError",
    "apply_all_fusions",
    "build_plan",
    "fuse",
    "register_fusion",
    "registered_fusions",
    "unregister_fusion",
]
