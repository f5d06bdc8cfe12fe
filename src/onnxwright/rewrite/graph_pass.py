"""A base for passes that treat each graph of a model on its own."""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.ir import Graph
from onnxwright.rewrite.pattern import Stage


class GraphPass:
    """Its name is that of its class. Outer graphs come first."""

    stage = Stage.LAYOUT

    @property
    def name(self) -> str:
        return type(self).__name__

    def run(self, builder: GraphBuilder) -> bool:
        if not isinstance(builder, GraphBuilder):
            raise UsageError(f"{self.name} runs on a GraphBuilder(model), not on a {type(builder).__name__}")
        before = len(builder.rewrites)
        for graph in builder.graph.walk():
            self.rewrite(builder, graph)
        return len(builder.rewrites) > before

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        """Commit any patches. Those that change another graph must leave it in the model."""
        raise NotImplementedError
