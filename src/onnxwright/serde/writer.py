"""Encodes a model, with its weights as pieces that are read only when they are written."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, count, groupby
from operator import itemgetter

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from onnxwright.errors import LimitError
from onnxwright.ir import Attributes, Graph, Model, Node, Tensor, Value
from onnxwright.serde import wire
from onnxwright.serde.attributes import encode_attribute, encode_nested
from onnxwright.serde.names import restored_names
from onnxwright.serde.protos import too_deep
from onnxwright.serde.storage import LoadedModel
from onnxwright.serde.tensors import encode_external, encode_tensor, fill_tensor, has_raw_data
from onnxwright.serde.wire import Piece, field, nest, text


class DataFile:
    """The layout of an external data file."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.pieces: list[Piece] = []
        self._size = 0

    def add(self, tensor: Tensor) -> int:
        """Give a tensor its offset. A runtime can map a large one that starts on a page, and use any in place."""
        padding = -self._size % (4096 if tensor.nbytes >= 1 << 20 else 64)
        self.pieces += bytes(padding), tensor
        self._size += padding + tensor.nbytes
        return self._size - tensor.nbytes


class Writer:
    """Writes fields in the order of their numbers, as protobuf does. The numbers are those of onnx.proto."""

    def __init__(self, model: Model | None = None, data: DataFile | None = None) -> None:
        self._model = model
        self._data = data
        self._lists_constants = model is not None and model.ir_version < 4
        self._declarations = model.declarations if model else None
        self._names = restored_names(model) if model else {}
        self._attributes: dict[Attributes, bytes] = dict(model.encodings) if isinstance(model, LoadedModel) else {}
        self._infos: dict[int, bytes] = {}
        """Declarations without their names, by the id of the proto. Many notes share one."""
        self._depth = 0

    def model(self, with_initializers: bool = True) -> list[Piece]:
        model = self._model
        assert model is not None
        fields = _carried(model.source, (1, 7, 8, 25))
        fields.append((1, [wire.integer(1, model.ir_version)]))
        fields.append((7, nest(7, self.graph(model.graph, with_initializers))))
        fields.append((8, [field(8, text(1, name) + wire.integer(2, number)) for name, number in model.opsets.items()]))
        fields.append((25, [field(25, function.SerializeToString()) for function in model.functions]))
        return _in_order(fields)

    def initializers(self, graph: Graph) -> list[tuple[str, Tensor]]:
        constants = [value for value in graph.constants if value.declared or not self._lists_constants]
        tensors = [*graph.defaults.items(), *[(value, value.const) for value in constants if value.const]]
        return [(self._name(value), tensor) for value, tensor in tensors]

    def graph(self, graph: Graph, with_initializers: bool = True) -> list[Piece]:
        if self._depth > wire.MAX_NESTING:
            raise too_deep()
        self._depth += 1
        nodes, inputs = graph.ordered(), [v for v in graph.inputs if not self._is_unlisted(v)]
        encoded: list[Piece] = []
        if self._lists_constants:
            inputs += [value for value in graph.constants if value.declared]
            for value in graph.constants:
                if value.const and not value.declared:
                    encoded += nest(1, self._constant_node(self._name(value), value.const))
        for node, name in zip(nodes, _unique_names(nodes)):
            message = self.node(node, name)
            encoded += (field(1, message),) if isinstance(message, bytes) else nest(1, message)

        fields = _carried(graph.source, (1, 2, 5, 11, 12, 13, 15))
        fields += (1, encoded), (2, [text(2, graph.name)])
        for name, tensor in self.initializers(graph) if with_initializers else ():
            fields.append((5, nest(5, [*self._weight(tensor, name), tensor.notes])))
        outputs = self._declarations.outputs[graph] if self._declarations else graph.declared_outputs
        fields.append((11, [field(11, self._declaration(value, self._declared(value))) for value in inputs]))
        fields.append((12, [field(12, self._declaration(value, info)) for value, info in zip(graph.outputs, outputs)]))
        fields.append((13, self._notes(nodes, graph.exit)))
        for value, sparse in graph.sparse.items():
            renamed = type(sparse)()
            renamed.CopyFrom(sparse)
            renamed.values.name = self._name(value)
            fields.append((15, [field(15, renamed.SerializeToString())]))
        self._depth -= 1
        return _in_order(fields)

    def node(self, node: Node, name: str) -> bytes | list[Piece]:
        """Most nodes hold no weights, and are plain bytes."""
        parts = []
        for value in node.inputs:
            parts.append(text(1, self._name(value)))
        for value in node.outputs:
            parts.append(text(2, self._name(value)))
        if name:
            parts.append(text(3, name))
        parts.append(text(4, node.op_type))
        head, tail = b"".join(parts), self._node_tail(node) if node.source is not None or node.domain else b""
        attributes = self._attributes.get(node.attrs)
        if attributes is not None and not node.bodies:
            return head + attributes + tail
        return [head, *self._attributes_of(node), tail]

    def node_proto(self, node: Node) -> NodeProto:
        message = self.node(node, node.name)
        return NodeProto.FromString(message if isinstance(message, bytes) else wire.join(message))

    def _attributes_of(self, node: Node) -> list[Piece]:
        # Runtimes take the data of other operators' tensors only from the model's own file.
        encode = self._weight if node.op == "Constant" else self._tensor
        pieces = [p for name, value in node.attrs.items() for p in nest(5, encode_attribute(name, value, encode))]
        if all(tensor.is_small for tensor in _tensors(node.attrs)):
            self._attributes[node.attrs] = wire.join(pieces)
        for (name, listed), bodies in groupby(node.bodies, lambda body: (body.attribute, body.listed)):
            kind = AttributeProto.GRAPHS if listed else AttributeProto.GRAPH
            pieces += nest(5, encode_nested(name, kind, [self.graph(body) for body in bodies]))
        return pieces

    def _constant_node(self, name: str, tensor: Tensor) -> list[Piece]:
        return [text(2, name), text(4, "Constant"), *nest(5, encode_attribute("value", tensor, self._weight))]

    def _tensor(self, tensor: Tensor, name: str = "") -> list[Piece]:
        return encode_tensor(tensor, name)

    def _weight(self, tensor: Tensor, name: str = "") -> list[Piece]:
        if self._data is None or tensor.is_small or not has_raw_data(tensor):
            return self._tensor(tensor, name)
        return [encode_external(tensor, name, self._data.location, self._data.add(tensor))]

    def _is_unlisted(self, value: Value) -> bool:
        """See `unlisted_input`."""
        is_kept = self._model is not None and self._model.is_kept(value)
        return is_kept and value in value.graph.defaults and value.declared is not None and not value.declared.name

    def _name(self, value: Value | None) -> str:
        return "" if value is None else self._names.get(value) or value.name

    def _declared(self, value: Value) -> ValueInfoProto | None:
        return self._declarations.values.get(value) if self._declarations and not value.const else value.declared

    def _declaration(self, value: Value, declared: ValueInfoProto | None) -> bytes:
        if declared is not None and id(declared) not in self._infos:
            fields = wire.split(declared.SerializeToString())
            self._infos[id(declared)] = b"".join([data for number, data in fields if number != 1])
        return text(1, self._name(value)) + self._infos.get(id(declared), b"")

    def _notes(self, nodes: list[Node], exit: Node) -> list[Piece]:
        values = [value for node in nodes for value in node.outputs if value and exit not in value.uses]
        return [field(13, self._declaration(value, note)) for value in values if (note := self._declared(value))]

    def _node_tail(self, node: Node) -> bytes:
        """The fields after the attributes: the domain (7), and around it those that we carry along."""
        domain = text(7, node.domain) if node.domain else b""
        if node.source is None:
            return domain
        data = node.source.SerializeToString()
        tail = data[wire.skip(data, 6) :]
        if tail and getattr(node.source, "device_configurations", None):
            tail = self._with_present_names(node, node.source, tail)
        return tail[: wire.skip(tail, 7)] + domain + tail[wire.skip(tail, 8) :] if tail else domain

    def _with_present_names(self, node: Node, source: NodeProto, tail: bytes) -> bytes:
        """A sharding specification names one of its node's tensors, in whose place another may stand by now."""
        present = dict([*zip(source.input, node.inputs), *zip(source.output, node.outputs)])
        proto = NodeProto.FromString(tail)
        for configuration in proto.device_configurations:
            for sharding in configuration.sharding_spec:
                sharding.tensor_name = self._name(present.get(sharding.tensor_name)) or sharding.tensor_name
        return proto.SerializeToString()


class Outliner(Writer):
    """Leaves out the data of weights."""

    def _tensor(self, tensor: Tensor, name: str = "") -> list[Piece]:
        return encode_tensor(tensor, name)[:1]


def _tensors(attrs: Attributes) -> Iterable[Tensor]:
    for value in attrs.values():
        items = value if isinstance(value, tuple) else (value,)
        if items and isinstance(items[0], Tensor):
            yield from items


def _carried(source: Message | None, written: tuple[int, ...]) -> list[tuple[int, list[Piece]]]:
    fields = wire.split(source.SerializeToString()) if source is not None else ()
    return [(number, [data]) for number, data in fields if number not in written]


def _in_order(fields: list[tuple[int, list[Piece]]]) -> list[Piece]:
    return wire.merge(chain.from_iterable(pieces for _, pieces in sorted(fields, key=itemgetter(0))))


def _unique_names(nodes: list[Node]) -> list[str]:
    """ONNX wants the names of a graph's nodes to be unique, and a runtime may refuse a graph that repeats one."""
    names = [node.name for node in nodes]
    taken = set(names)
    if len(taken) == len(names):
        return names
    suffixes: dict[str, count[int]] = {}
    for index, name in enumerate(names):
        if name in suffixes:
            names[index] = next(free for number in suffixes[name] if (free := f"{name}_{number}") not in taken)
            taken.add(names[index])
        elif name:
            suffixes[name] = count(1)
    return names


def check_size(pieces: list[Piece], advice: str) -> list[Piece]:
    if wire.size(pieces) > wire.MAX_MESSAGE_BYTES:
        raise LimitError(f"the model does not fit in protobuf's 2 GB; {advice}")
    return pieces


def to_proto(model: Model) -> ModelProto:
    """The model with all of its weights in memory."""
    writer = Writer(model)
    pieces = check_size(writer.model(with_initializers=False), "save it to a file instead")
    proto = ModelProto.FromString(wire.join(pieces))
    for name, tensor in writer.initializers(model.graph):
        fill_tensor(proto.graph.initializer.add(), tensor, name).MergeFromString(tensor.notes)
    return proto


def graph_to_proto(graph: Graph) -> GraphProto:
    return GraphProto.FromString(wire.join(Writer().graph(graph)))


def node_to_proto(node: Node) -> NodeProto:
    return Writer().node_proto(node)
