"""Turns graph protos into detached graphs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from sys import intern
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import IR_VERSION, AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxwright.errors import ModelError, UnresolvedInputError
from onnxwright.ir import NO_ATTRIBUTES, Attributes, Graph, Node, Tensor, Value, attributes
from onnxwright.serde import wire
from onnxwright.serde.attributes import attribute_value, constant_tensor, is_plain_attribute
from onnxwright.serde.batches import BatchedModel
from onnxwright.serde.order import sort_nodes
from onnxwright.serde.protos import check_text, copy_without, find_all, too_deep
from onnxwright.serde.storage import Origin
from onnxwright.serde.strings import printable
from onnxwright.serde.tensors import embed_data, notes_of, tensor_from_proto
from onnxwright.serde.types import dimension_names

NUMBERED_ABOVE = 4096
"""Tensors are numbered as they stand in the file: a graph's initializers, then the tensor attributes of its nodes that
have more bytes than this, with each subgraph in the place of its attribute. Stored logs depend on this rule: never
change it. Smaller attributes are shared among nodes and models, so they can have no number."""

_LONG_BYTES = 1 << 16

GRAPH_KINDS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_GRAPH_CONTENTS = ("node", "name", "initializer", "input", "output", "value_info", "sparse_initializer")


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def _describe(node: NodeProto) -> str:
    return f"{printable(str(node.op_type))} node {node.name or next(iter(node.output), '')!r}"


def _has_extras(node: NodeProto) -> bool:
    """Whether it has any field that a `Node` only carries along."""
    return bool(
        node.metadata_props or node.doc_string or node.overload or node.device_configurations or UnknownFieldSet(node)
    )


class Scope:
    """What the names in one graph stand for, while its nodes are read."""

    def __init__(
        self, graph: Graph, nodes: Callable[[], Iterable[NodeProto]], outer: Scope | None, prefix: str = ""
    ) -> None:
        self.graph = graph
        self.nodes = nodes
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        self.prefix = prefix
        """Put before the name of each value and node."""
        self.values: dict[str, Value | None] = {"": None}
        """Those defined so far, and the outer ones read so far."""
        self.early: dict[str, Value] = {}
        """Those that were read before the node that defines them."""

    @cached_property
    def _node_outputs(self) -> set[str]:
        return {name for node in self.nodes() for name in node.output[:]}

    def define(self, name: str, const: Tensor | None = None) -> Value:
        if name in self.values:
            problem = f"defines {name!r} more than once" if name else "has an input or initializer without a name"
            raise ModelError(f"graph {self.graph.name!r} {problem}")
        value = self.values[name] = self.early.get(name) or Value(self.prefix + name, self.graph)
        value.const = const
        return value

    def find(self, name: str) -> Value | None:
        """Raises `KeyError` if no scope has it."""
        if name in self.values:
            return self.values[name]
        if name in self._node_outputs:
            return self.early.setdefault(name, Value(self.prefix + name, self.graph))
        if self.outer is None:
            raise KeyError(name)
        value = self.values[name] = self.outer.find(name)
        return value

    def need(self, name: str, reader: NodeProto | str) -> Value | None:
        try:
            return self.find(name)
        except KeyError:
            reader = reader if isinstance(reader, str) else _describe(reader)
            raise UnresolvedInputError(f"{reader} reads {name!r}, which is not defined") from None


class Reader:
    """Reads protos that nobody will change: the graphs keep parts of them."""

    def __init__(self, ir_version: int, origin: Origin | None = None) -> None:
        self.ir_version = ir_version
        self.origin = origin
        self.tensors: list[Tensor] = []
        self.encodings: dict[Attributes, bytes] = {}
        self._attributes: dict[tuple[bytes, ...], Attributes] = {(): NO_ATTRIBUTES}
        self._notes: dict[bytes, ValueInfoProto] = {}
        self._constants: dict[Attributes, Tensor | None] = {}

    def main_graph(self, model: BatchedModel, initializers: Iterable[TensorProto], variables: Collection[str]) -> Graph:
        """`variables` are the initializers that training updates."""
        return self._graph(model.proto.graph, model.nodes, model.notes(), initializers, None, variables)

    def subgraph(self, proto: GraphProto, outer: Scope) -> Graph:
        return self._graph(proto, lambda: proto.node, proto.value_info, proto.initializer, outer, ())

    def _graph(
        self,
        proto: GraphProto,
        nodes: Callable[[], Iterable[NodeProto]],
        notes: Iterable[ValueInfoProto],
        initializers: Iterable[TensorProto],
        outer: Scope | None,
        variables: Collection[str],
    ) -> Graph:
        graph = Graph(intern(proto.name), source=copy_without(proto, *_GRAPH_CONTENTS))
        scope = Scope(graph, nodes, outer, outer.prefix if outer else "")
        if scope.depth > wire.MAX_NESTING:
            raise too_deep()
        self._sources(proto, initializers, scope, variables)
        graph.nodes = dict.fromkeys(self.nodes(scope, notes))
        graph.declared_outputs = proto.output[:]
        graph.exit.inputs = [scope.need(info.name, f"an output of graph {proto.name!r}") for info in proto.output]
        if None in graph.exit.inputs:
            raise UnresolvedInputError(f"an output of graph {proto.name!r} has no value")
        return graph

    def _sources(
        self, proto: GraphProto, initializers: Iterable[TensorProto], scope: Scope, variables: Collection[str]
    ) -> None:
        """Define the values that no node computes."""
        graph, inputs = scope.graph, {}
        for info in proto.input:
            value = inputs[info.name] = scope.define(info.name)
            value.declared = info
            if any(isinstance(name, bytes) for name in dimension_names(info.type)):
                check_text(info)
        unfilled = set(inputs)

        def claim(name: str) -> Value:
            if name not in unfilled:
                return scope.define(name)
            unfilled.remove(name)
            return inputs[name]

        for initializer in initializers:
            name, tensor = initializer.name, self._number(tensor_from_proto(initializer, self.origin))
            tensor.notes = notes_of(initializer)
            value = claim(name)
            if name in variables or (name in inputs and self.ir_version >= 4):
                graph.defaults[value] = tensor
                if name not in inputs:
                    inputs[name] = value
                    value.declared = unlisted_input(tensor)
            else:
                value.const = tensor
                graph.constants[value] = None
        for sparse in proto.sparse_initializer:
            embed_data(sparse, self.origin)
            graph.sparse[claim(sparse.values.name)] = sparse
        graph.inputs = [value for value in inputs.values() if value.const is None]

    def nodes(self, scope: Scope, notes: Iterable[ValueInfoProto]) -> list[Node]:
        """The nodes of a scope, in topological order. `intern` also refuses a name that is not text."""
        graph, values, prefix, define, nodes = scope.graph, scope.values, scope.prefix, scope.define, []
        given = set(values)
        for proto in scope.nodes():
            name, op_type, domain, input_names = proto.name, intern(proto.op_type), proto.domain, proto.input[:]
            try:
                inputs = [values[input_name] for input_name in input_names]
            except KeyError:
                inputs = [scope.need(input_name, proto) for input_name in input_names]
            try:
                attrs, bodies = self.attributes(proto.attribute[:], scope)
            except ModelError as error:
                raise type(error)(f"in {_describe(proto)}: {error}") from None
            domain = domain and intern(standard_domain(domain))
            const = self._constant(attrs) if op_type == "Constant" and not domain else None
            outputs = tuple([define(output, const) if output else None for output in proto.output[:]])
            source = proto if scope.outer or _has_extras(proto) else None  # One proto would keep its batch in memory.
            nodes.append(Node(graph, op_type, inputs, outputs, attrs, domain, bodies, name and prefix + name, source))
        for info in notes:
            value = values.get(name := info.name)
            if value and value.producer and value.graph is graph and not value.const and name not in given:
                value.declared = info if scope.outer else self._shared_note(info)
        return sort_nodes(nodes) if scope.early else nodes

    def _shared_note(self, info: ValueInfoProto) -> ValueInfoProto:
        """A copy without the name, which the value has. Values of one type share it."""
        key = info.SerializeToString()
        key = key[wire.skip(key, 2) :]
        if key not in self._notes:
            self._notes[key] = ValueInfoProto.FromString(key)
        return self._notes[key]

    def attributes(self, protos: list[AttributeProto], scope: Scope) -> tuple[Attributes, tuple[Graph, ...]]:
        if not protos:
            return NO_ATTRIBUTES, ()
        key = tuple([b"" if proto.type in GRAPH_KINDS else proto.SerializeToString() for proto in protos])
        attrs = self._attributes.get(key)
        if attrs is not None:
            return attrs, ()
        values: dict[str, Any] = {}
        bodies: list[Graph] = []
        numbered = len(self.tensors)
        if len({proto.name for proto in protos}) < len(protos):
            raise ModelError(f"an attribute is repeated among {sorted(str(proto.name) for proto in protos)}")
        for proto in protos:
            self.attribute(proto, intern(proto.name), scope, values, bodies)
        attrs = attributes(values)
        if b"" not in key and not bodies and numbered == len(self.tensors):
            self._attributes[key] = attrs
            if sum(map(len, key)) > _LONG_BYTES and all(is_plain_attribute(proto) for proto in protos):
                by_name = sorted(zip([proto.name for proto in protos], key))
                self.encodings[attrs] = b"".join([wire.field(5, data) for _, data in by_name])
        return attrs, tuple(bodies)

    def attribute(
        self, proto: AttributeProto, name: str, scope: Scope, values: dict[str, Any], bodies: list[Graph]
    ) -> None:
        """Add one attribute to a node's `values` or `bodies`."""
        kind = None if proto.ref_attr_name else proto.type
        graphs = [proto.g] if kind == AttributeProto.GRAPH else proto.graphs if kind == AttributeProto.GRAPHS else ()
        for graph in graphs:
            body = self.subgraph(graph, scope)
            body.attribute, body.listed = name, kind == AttributeProto.GRAPHS
            bodies.append(body)
        if kind in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
            embed_data(proto, self.origin)
        if not kind and (proto.HasField("g") or proto.HasField("t")):
            raise ModelError(f"the attribute {name!r} has no type")
        if not graphs:
            values[name] = attribute_value(proto, self._attribute_tensor)

    def _attribute_tensor(self, proto: TensorProto) -> Tensor:
        tensor = tensor_from_proto(proto, self.origin)
        return self._number(tensor) if tensor.nbytes > NUMBERED_ABOVE else tensor

    def _constant(self, attrs: Attributes) -> Tensor | None:
        if attrs not in self._constants:
            self._constants[attrs] = constant_tensor(attrs)
        return self._constants[attrs]

    def _number(self, tensor: Tensor) -> Tensor:
        if self.origin is not None:
            tensor.source_id = len(self.tensors)
            self.tensors.append(tensor)
        return tensor


def read_body(proto: GraphProto, find: Callable[[str], Value | None]) -> Graph:
    """A detached subgraph, for which `find` gives the outer values by name."""
    proto = GraphProto.FromString(proto.SerializeToString())
    names = [name for node in find_all(proto, NodeProto) for name in node.input]
    names += [output.name for graph in find_all(proto, GraphProto) for output in graph.output]
    outer = Scope(Graph(""), list, None)
    outer.values |= {name: value for name in names if (value := find(name))}
    return Reader(IR_VERSION).subgraph(proto, outer)


def unlisted_input(tensor: Tensor) -> ValueInfoProto:
    """An initializer that training updates is an input with a default to us. Having no name keeps it off the list."""
    return helper.make_tensor_value_info("", tensor.elem_type, tensor.shape)
