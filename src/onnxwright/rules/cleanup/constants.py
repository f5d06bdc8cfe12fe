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
    """Nodes and initializers that no output depends on are removed"""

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
    """A Constant node becomes an initializer, from IR version 4 on

    Equal constants can then be shared, and large ones can be stored as external data.
    """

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
    """Initializers with the same type, shape and bits become one, across subgraphs too

    The file gets smaller, and nodes that read equal constants can then be merged.
    """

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
    """Groups constants that may be equal. A weight is sampled once, and only if another weight has its shape."""

    def __init__(self, op: Draft) -> None:
        self._bucket_of: dict[Value, list[Value]] = {}
        self._buckets: defaultdict[Hashable, list[Value]] = defaultdict(list)
        self._compared: dict[Value, int] = {}
        self._first_of_shape: dict[Hashable, Value] = {}

    def original(self, value: Value) -> Value:
        """The constant that can stand for this one: an equal one of an outer graph, or an earlier one of its own."""
        bucket = self._bucket_of.get(value) or self._sort_in(value)
        if len(bucket) > self._compared.get(value, 1):
            assert value.const is not None
            self._compared[value] = len(bucket)
            for graph in reversed(list(value.graph.scopes())):
                for other in bucket:
                    if other is value and graph is value.graph:
                        break
                    if other.graph is graph and other.alive and other.const and same_contents(other.const, value.const):
                        return other
        return value

    def _sort_in(self, value: Value) -> list[Value]:
        tensor = value.const
        assert tensor is not None
        if not tensor.is_small:
            first = self._first_of_shape.setdefault((tensor.elem_type, tensor.shape), value)
            if first is value:
                return []
            if first not in self._bucket_of:
                self._enter(first)
        return self._enter(value)

    def _enter(self, value: Value) -> list[Value]:
        assert value.const is not None
        bucket = self._bucket_of[value] = self._buckets[sample_key(value.const)]
        bucket.append(value)
        return bucket
