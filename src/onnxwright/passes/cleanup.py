"""Clean-up that needs no shapes. Each pass makes one record for each graph that it changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from onnxwright.build import GraphBuilder
from onnxwright.ir import Graph, Patch, Value
from onnxwright.ops.recipes import same_contents, sample_key
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite import Draft, GraphPass, Stage


class RemoveUnusedNodes(GraphPass):
    """Nodes and initializers that no output depends on go."""

    stage = Stage.PREPARE

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        unused = [value for value in graph.constants if not value.uses]
        for node in graph.nodes:
            for value in node.outputs:
                if value is not None and value.uses:
                    break
            else:
                unused += filter(None, node.outputs)
        if unused:
            builder.commit(Patch(self.name, graph, {}, unused))


class ConstantToInitializer(GraphPass):
    """A `Constant` node becomes an initializer, from IR version 4 on."""

    stage = Stage.PREPARE

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        model = builder.model
        if model.ir_version in range(1, 4) or not is_understood(model.opset):
            return
        pool, redirects = Draft.of(builder).pool, {}
        for node in graph.nodes:
            if (
                node.op == "Constant"
                and (value := node.output).const
                and not value.is_output
                and not model.is_kept(value)
            ):
                redirects[value] = pool.value(value.const, graph)
        if redirects:
            builder.commit(Patch(self.name, graph, redirects))


class RemoveDuplicateInitializers(GraphPass):
    """Initializers with the same type, shape and bits become one, across subgraphs too."""

    stage = Stage.PREPARE

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        seen, redirects = Draft.of(builder).state(_Originals), {}
        for value in graph.constants:
            original = seen.original(value)
            if original is not value and not value.is_output and not builder.model.is_kept(value):
                redirects[value] = original
        if redirects:
            builder.commit(Patch(self.name, graph, redirects))


class _Originals:
    """Remembers what it has compared, so that a weight is sampled once, and only if another has its shape."""

    def __init__(self, op: Draft) -> None:
        self._known: set[Value] = set()
        self._buckets: defaultdict[Hashable, list[Value]] = defaultdict(list)
        self._first_of_shape: dict[Hashable, Value | None] = {}

    def original(self, value: Value) -> Value:
        tensor = value.const
        if value in self._known or tensor is None:
            return value
        if tensor.is_small:
            bucket = self._buckets[tensor.key()]
        else:
            first = self._first_of_shape.setdefault((tensor.elem_type, tensor.shape), value)
            if first is value:
                self._known.add(value)
                return value
            if first is not None and first.const is not None:
                self._buckets[sample_key(first.const)].append(first)
                self._first_of_shape[tensor.elem_type, tensor.shape] = None
            bucket = self._buckets[sample_key(tensor)]
        for other in bucket:
            visible = other.alive and other.graph in value.graph.scopes()
            if visible and other.const and (tensor.is_small or same_contents(other.const, tensor)):
                return other
        bucket.append(value)
        self._known.add(value)
        return value
