"""Encodes a model, with its weights as pieces that are read only when they are written."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, count, groupby
from operator import itemgetter

from google.protobuf.message import Message
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, defs

from onnxwright.errors import LimitError
from onnxwright.ir import Attributes, Graph, Model, Node, Tensor, Type, Value
from onnxwright.serde import wire
from onnxwright.serde.attributes import encode_attribute, encode_nested
from onnxwright.serde.protos import too_deep
from onnxwright.serde.tensors import encode_external, encode_tensor, fill_tensor, has_raw_data
from onnxwright.serde.types import (
    dimension_names,
    is_statable,
    names_cost_time,
    type_proto,
    without_names,
    without_stale_sizes,
)
from onnxwright.serde.wire import Piece, field, nest, text

_NEWEST_OPSET = defs.onnx_opset_version()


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
        inputs = [value.declared for value in model.graph.inputs] if model else []
        self._taken = {name for info in inputs if info for name in dimension_names(info.type)}
        self._attributes: dict[Attributes, bytes] = {}
        self._types: dict[Type, bytes] = {}
        self._names_sizes = model is None or model.names_every_size or not names_cost_time(model)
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

    def initializers(self, graph: Graph) -> list[tuple[Value, Tensor]]:
        constants = [value for value in graph.constants if value.declared or not self._lists_constants]
        return [*graph.defaults.items(), *[(value, value.const) for value in constants if value.const]]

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
                    encoded += nest(1, self._constant_node(value.name, value.const))
        for node, name in zip(nodes, _unique_names(nodes)):
            message = self.node(node, name)
            encoded += (field(1, message),) if isinstance(message, bytes) else nest(1, message)

        fields = _carried(graph.source, (1, 2, 5, 11, 12, 13, 15))
        fields += (1, encoded), (2, [text(2, graph.name)])
        for value, tensor in self.initializers(graph) if with_initializers else ():
            fields.append((5, nest(5, [*self._weight(tensor, value.name), tensor.notes])))
        declared: list[ValueInfoProto | None] = [*graph.declared_outputs, *[None] * len(graph.outputs)]
        fields.append((11, [field(11, self._declaration(value, value.declared)) for value in inputs]))
        outputs = [(v, info and without_stale_sizes(info, v.type)) for v, info in zip(graph.outputs, declared)]
        fields.append((12, [field(12, self._declaration(value, info)) for value, info in outputs]))
        fields.append((13, self._notes(nodes, graph.exit)))
        for value, sparse in graph.sparse.items():
            renamed = type(sparse)()
            renamed.CopyFrom(sparse)
            renamed.values.name = value.name
            fields.append((15, [field(15, renamed.SerializeToString())]))
        self._depth -= 1
        return _in_order(fields)

    def node(self, node: Node, name: str) -> bytes | list[Piece]:
        """Most nodes hold no weights, and are plain bytes."""
        parts = []
        for value in node.inputs:
            parts.append(text(1, value.name if value else ""))
        for value in node.outputs:
            parts.append(text(2, value.name if value else ""))
        if name:
            parts.append(text(3, name))
        parts.append(text(4, node.op_type))
        head, tail = b"".join(parts), _node_tail(node) if node.source is not None or node.domain else b""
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

    def _type(self, type: Type) -> bytes:
        """The `type` field of a `ValueInfoProto`, or nothing."""
        encoded = self._types.get(type)
        if encoded is None:
            encoded = field(2, type_proto(type, self._taken).SerializeToString()) if is_statable(type) else b""
            self._types[type] = encoded
        return encoded

    def _declaration(self, value: Value, declared: ValueInfoProto | None) -> bytes:
        if declared is None:
            return text(1, value.name) + self._type(value.type)
        rest = [data for number, data in wire.split(declared.SerializeToString()) if number != 1]
        return text(1, value.name) + b"".join(rest)

    def _notes(self, nodes: list[Node], exit: Node) -> list[Piece]:
        """The file's own notes may be stale. They stay only where nothing else can tell a runtime the type."""
        notes: list[Piece] = []
        for node in nodes:
            for value in node.outputs:
                if value is None or value.const is not None or exit in value.uses:
                    continue
                if encoded := self._type(value.type if self._names_sizes else without_names(value.type)):
                    notes.append(field(13, text(1, value.name) + encoded))
                elif value.declared is not None and not self._is_standard(node):
                    notes.append(field(13, self._declaration(value, value.declared)))
        return notes

    def _is_standard(self, node: Node) -> bool:
        opset = self._model.opset if self._model else 0
        return opset <= _NEWEST_OPSET and defs.has(node.op_type, node.domain)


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


def _node_tail(node: Node) -> bytes:
    """The fields after the attributes: the domain (7), and around it those that we carry along."""
    domain = text(7, node.domain) if node.domain else b""
    if node.source is None:
        return domain
    data = node.source.SerializeToString()
    tail = data[wire.skip(data, 6) :]
    return tail[: wire.skip(tail, 7)] + domain + tail[wire.skip(tail, 8) :] if tail else domain


def _unique_names(nodes: list[Node]) -> list[str]:
    """onnxruntime refuses a graph in which two nodes have one name."""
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
    for value, tensor in writer.initializers(model.graph):
        fill_tensor(proto.graph.initializer.add(), tensor, value.name).MergeFromString(tensor.notes)
    return proto


def graph_to_proto(graph: Graph) -> GraphProto:
    return GraphProto.FromString(wire.join(Writer().graph(graph)))


def node_to_proto(node: Node) -> NodeProto:
    return Writer().node_proto(node)
