"""One value for each constant, so that rewrites never add a copy of one that is there."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from onnxwright.ir import NEW, Change, Graph, Model, Node, Tensor, Value


class ConstantPool:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._values: dict[tuple[Graph, Hashable], list[Value]] = {}
        """Equal constants, of which the last is used for as long as it stays."""
        self._enter_graphs(model.graph)
        model.observers.append(self._observe)

    def value(self, tensor: Tensor, graph: Graph) -> Value:
        """One that `graph` can read: an attached constant, or a detached one that a patch can bring along."""
        key = tensor.key()
        for scope in graph.scopes() if graph.owner else (graph,):
            equal = self._values.get((scope, key))
            while equal and not equal[-1].alive and equal[-1].id != NEW:
                equal.pop()
            if equal and (equal[-1].alive or scope is graph):
                return equal[-1]
        made = Value("constant", graph, tensor)
        self._enter([made])
        return made

    def _enter(self, values: Iterable[Value | None]) -> None:
        for value in values:
            if value is not None and value.const is not None:
                self._values.setdefault((value.graph, value.const.key()), []).append(value)

    def _enter_nodes(self, nodes: Iterable[Node]) -> None:
        """Below IR version 4, `Constant` nodes stay, and new constants are written as such."""
        if self._model.ir_version in range(1, 4):
            self._enter(node.outputs[0] for node in nodes if node.op == "Constant")

    def _enter_graphs(self, outermost: Graph) -> None:
        for graph in outermost.walk():
            self._enter_nodes(graph.nodes)
            self._enter(reversed(graph.constants))

    def _observe(self, change: Change) -> None:
        self._enter_nodes(change.added)
        for node in change.added:
            for body in node.bodies:
                self._enter_graphs(body)
