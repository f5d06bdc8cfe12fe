"""A base for passes that treat each graph of a model on its own."""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.ir import Graph
from onnxwright.rewrite.pattern import Stage


class GraphPass:
    """Its name is that of its class. Outer graphs come first."""

    stage = Stage.LAYOUT

    @property
    def name(self) -> str:
        return type(self).__name__

    def run(self, builder: GraphBuilder) -> bool:
        before = len(builder.rewrites)
        for graph in builder.graph.walk():
            self.rewrite(builder, graph)
        return len(builder.rewrites) > before

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        """Commit any patches. Those that change another graph must leave it in the model."""
        raise NotImplementedError
