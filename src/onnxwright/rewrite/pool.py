"""One value for each constant, so that rewrites never add a copy of one that is there."""

from __future__ import annotations

from collections.abc import Hashable

from onnxwright.ir import NEW, Change, Graph, Model, Tensor, Value


class ConstantPool:
    def __init__(self, model: Model) -> None:
        self._values: dict[tuple[Graph, Hashable], Value] = {}
        for graph in model.graph.walk():
            self._enter(graph)
        model.observers.append(self._observe)

    def value(self, tensor: Tensor, graph: Graph) -> Value:
        """One that `graph` can read: an attached constant, or a detached one that a patch can bring along."""
        key = tensor.key()
        for scope in graph.scopes() if graph.owner else (graph,):
            found = self._values.get((scope, key))
            if found is not None and (found.alive or (found.id == NEW and scope is graph)):
                return found
        found = self._values[graph, key] = Value("constant", graph, tensor)
        return found

    def _enter(self, graph: Graph) -> None:
        for value in reversed(graph.constants):
            if value.const is not None:
                self._values[graph, value.const.key()] = value

    def _observe(self, change: Change) -> None:
        for node in change.added:
            for body in node.bodies:
                for graph in body.walk():
                    self._enter(graph)
        for old, new in change.redirects.items():
            if old.const is not None and new.const is not None and old.producer is None and new.producer is None:
                self._values[new.graph, new.const.key()] = new
