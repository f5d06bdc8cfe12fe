"""Records as a file, and what can be read from them. docs/logs.md states the format."""

from onnxwright.log.explanation import Explanation, explain
from onnxwright.log.file import open_log, read_log, write_log
from onnxwright.log.history import History
from onnxwright.log.steps import NodeView, Step, ValueView

__all__ = ["Explanation", "History", "NodeView", "Step", "ValueView", "explain", "open_log", "read_log", "write_log"]
