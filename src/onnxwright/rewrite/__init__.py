"""The pattern language, and the engine that applies patterns and passes. docs/patterns.md is the manual."""

from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Value
from onnxwright.rewrite.draft import Draft
from onnxwright.rewrite.engine import Engine
from onnxwright.rewrite.graph_pass import GraphPass
from onnxwright.rewrite.pattern import Outcome, Pass, Pattern, Rule, Stage, pattern
from onnxwright.rewrite.replay import Replayer, replay
from onnxwright.rewrite.report import PatternStatistics, Report
from onnxwright.rewrite.signature import Const, Ints

__all__ = [
    "Const",
    "Declined",
    "Draft",
    "Engine",
    "GraphPass",
    "Ints",
    "Node",
    "Outcome",
    "Pass",
    "Pattern",
    "PatternStatistics",
    "Replayer",
    "Report",
    "Rule",
    "Stage",
    "Value",
    "pattern",
    "replay",
    "require",
]
