"""Makes patches from records again, and commits them. No pattern or matcher runs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from os import PathLike

from onnx import GraphProto

from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import PatchError, ReplayError
from onnxwright.ir import Change, Graph, Header, LocalRewriting, Node, Patch, Tensor, Value
from onnxwright.ir.record import AddedNode, GraphRecord, HeaderRecord, ValueRecord
from onnxwright.ops.recipes import Recipe


def replay(
    model: Source, rewrites: Iterable[LocalRewriting], *, base_dir: str | PathLike[str] | None = None
) -> GraphProto:
    """Apply records to the model that they were made on, and return the new graph. The model is not changed."""
    replayer = Replayer(GraphBuilder(model, base_dir=base_dir))
    for record in rewrites:
        replayer.apply(record)
    return replayer.builder.build_graph()


class Replayer:
    """Applies records one by one to a builder that holds their source, and finds things by the ids in them."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.graphs = {graph.id: graph for graph in builder.graph.walk()}
        self.nodes = {node.id: node for graph in self.graphs.values() for node in graph.nodes}
        self.values = {value.id: value for value in builder.model.values.values()}
        self._tensors: dict[Tensor, Tensor] = {}

    def apply(self, record: LocalRewriting) -> Change:
        if not isinstance(record, LocalRewriting):
            raise ReplayError(f"only records can be replayed, not a {type(record).__name__}")
        label = f"record {len(self.builder.rewrites) + 1} ({record.pattern_name}) does not fit this model"
        try:
            patch = self._patch(record)
            expected = [self.nodes[matched.id] for matched in record.matched_nodes]
            for node, matched in zip(expected, record.matched_nodes):
                if node.op != matched.op:
                    raise PatchError(f"it expects a {matched.op} where there is the {node}")
            change = self.builder.commit(patch)
        except KeyError as error:
            raise ReplayError(f"{label}: there is nothing with the id {error}") from None
        except PatchError as error:
            raise ReplayError(f"{label}: {error}") from None
        if set(change.removed) != set(expected):
            raise ReplayError(
                f"{label}: it removes {len(change.removed)} nodes, and not the {len(expected)} that it lists"
            )
        return change

    def _patch(self, record: LocalRewriting) -> Patch:
        inputs = record.header and record.header.inputs
        for value in (*record.added_initializers, *(inputs or ())):
            if value.id not in self.values:
                self._value(value)
        for added in record.added_nodes:
            self._node(added)
        values = self.values
        redirects = {values[old]: values[new] for old, new in record.redirects}
        unused = [values[value] for value in record.unused]
        header = record.header and self._header(record.header)
        return Patch(record.pattern_name, self._graph_at(record.graph_path), redirects, unused, header)

    def _graph_at(self, path: tuple[str, ...]) -> Graph:
        if not path:
            return self.builder.graph
        _, owner, attribute = re.split(r"#(\d+)\.", path[-1], maxsplit=1)
        bodies = {body.attribute: body for body in self.nodes[int(owner)].bodies}
        return bodies[attribute]

    def _value(self, record: ValueRecord) -> Value:
        value = self.values[record.id] = Value(record.name, self.graphs[record.graph], self._own(record.const))
        value.declared = record.declared
        return value

    def _own(self, tensor: Tensor | None) -> Tensor | None:
        """A record's constant, made of the weights of this model: the file that it was made on may be gone."""
        if tensor is None or tensor in self._tensors:
            return tensor and self._tensors[tensor]
        found, number = tensor, tensor.source_id
        if number is not None:
            mine = self.builder.model.tensors[number : number + 1]
            if [(own.elem_type, own.shape) for own in mine] != [(tensor.elem_type, tensor.shape)]:
                raise PatchError(f"its tensor {number} is missing, or has another type or shape")
            found = mine[0]
        elif isinstance(tensor, Recipe) and (inputs := tuple(map(self._own, tensor.inputs))) != tensor.inputs:
            found = Recipe(tensor.op, tensor.attrs, tensor.opset, inputs, tensor.output_count, tensor.output_index)
            found.notes = tensor.notes
        self._tensors[tensor] = found
        return found

    def _node(self, record: AddedNode) -> Node:
        inputs = [None if value is None else self.values[value] for value in record.inputs]
        bodies = tuple(map(self._body, record.bodies))
        outputs = [value and self._value(value) for value in record.outputs]
        graph = self.graphs[record.graph]
        node = Node(
            graph, record.op_type, inputs, outputs, record.attrs, record.domain, bodies, record.name, record.source
        )
        self.nodes[record.id] = node
        return node

    def _body(self, record: GraphRecord) -> Graph:
        graph = self.graphs[record.id] = Graph(record.name, record.attribute, record.source)
        graph.listed = record.listed
        graph.inputs = [self._value(value) for value, _ in record.inputs]
        graph.defaults = {self.values[value.id]: tensor for value, tensor in record.inputs if tensor is not None}
        graph.constants = dict.fromkeys(map(self._value, record.constants))
        graph.sparse = {self._value(value): proto for value, proto in record.sparse}
        graph.nodes = dict.fromkeys(map(self._node, record.nodes))
        graph.exit.inputs = [self.values[value] for value, _ in record.outputs]
        graph.declared_outputs = [declared for _, declared in record.outputs]
        return graph

    def _header(self, record: HeaderRecord) -> Header:
        return Header(
            record.opsets and dict(record.opsets),
            record.ir_version,
            record.functions,
            record.assumptions,
            None if record.inputs is None else [self.values[value.id] for value in record.inputs],
            None if record.outputs is None else [(self.values[value], declared) for value, declared in record.outputs],
            [self.values[value] for value in record.kept],
            {self.values[value.id]: value.declared for value in record.inputs or () if value.declared},
            record.plain_names,
        )
