"""Authoring graphs node by node."""

from onnxwright.build.builder import GraphBuilder
from onnxwright.build.nodes import NodeMaker, Operand

__all__ = ["GraphBuilder", "NodeMaker", "Operand"]
