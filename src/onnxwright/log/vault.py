"""Keeps a model's values and metadata out of its log. Stored logs depend on each rule here: never change one.

Replay has the source anyway. So bytes that the source holds are only named, by a tag. All others, such as a bias that a
pattern has computed from the source's, are masked with a key that only the source gives.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b, shake_256

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, ValueInfoProto

from onnxwright.errors import ModelError
from onnxwright.ir import Attributes, Model, Tensor, attributes
from onnxwright.log.fingerprints import compact_json
from onnxwright.log.values import attributes_to_json, expect, from_base64, to_base64
from onnxwright.serde import attribute_value, wire
from onnxwright.serde.attributes import constant_tensor
from onnxwright.serde.protos import walk
from onnxwright.serde.reader import GRAPH_KINDS, NUMBERED_ABOVE
from onnxwright.serde.tensors import encode_tensor, has_raw_data, notes_of, tensor_from_proto

_QUOTED, _MASKED = "@", "!"
TAG_BYTES = 12

_NODE_DOMAIN = 7
_NODE_LAST_STATED = 5
_DECLARATION_LAST_STATED = 2


class Vault:
    """Turns bytes into text and back. A text is a list of parts, each of which is plain, quoted or masked."""

    def __init__(self, source: Model, key: bytes) -> None:
        self._source, self._key = source, key

    @property
    def lock(self) -> str:
        """A tag that shows whether a source gives the right key, without revealing the key."""
        return self._tag(b"").hex()

    def hide(self, *secrets: bytes, after: bytes = b"") -> str:
        """The text for these secrets in a row. The bytes given as `after` precede them, and stay readable."""
        parts = [to_base64(after)] if after else []
        for secret in filter(None, secrets):
            tag = self._tag(secret)
            is_quoted = tag in self._quotable
            parts.append(_QUOTED + to_base64(tag) if is_quoted else _MASKED + to_base64(self.seal(secret)))
        return " ".join(parts)

    def reveal(self, text: object) -> bytes:
        return b"".join(map(self._reveal_part, expect(str, text).split(" ")))

    def seal(self, secret: bytes) -> bytes:
        """The secret's tag, followed by the masked secret."""
        tag = self._tag(secret)
        return tag + self._mask(tag, secret)

    def unseal(self, sealed: bytes) -> bytes:
        return self._mask(sealed[:TAG_BYTES], sealed[TAG_BYTES:])

    def is_sealed_as(self, secret: bytes, sealed: bytes) -> bool:
        return self._tag(secret) == sealed[:TAG_BYTES]

    def _reveal_part(self, part: str) -> bytes:
        if part.startswith(_QUOTED):  # A source can lack only metadata, since the fingerprints cover all else.
            return self._quotable.get(from_base64(part[1:]), b"")
        if part.startswith(_MASKED):
            return self.unseal(from_base64(part[1:]))
        return from_base64(part)

    def _tag(self, data: bytes) -> bytes:
        return blake2b(data, key=self._key, digest_size=TAG_BYTES).digest()

    def _mask(self, tag: bytes, data: bytes) -> bytes:
        """It is its own inverse. The tag serves as the nonce, so no two secrets share a stream."""
        stream = shake_256(self._key + tag).digest(len(data))
        return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()

    @cached_property
    def _quotable(self) -> dict[bytes, bytes]:
        return {self._tag(piece): piece for piece in set(_pieces_of_model(self._source))}


def split_tensor(tensor: Tensor) -> tuple[bytes, bytes]:
    """Splits a tensor's proto into its type and shape, and its contents, which a reshaped tensor shares."""
    encoded = wire.join(encode_tensor(tensor))
    start = len(encoded) - tensor.nbytes if has_raw_data(tensor) else 0
    return encoded[:start], encoded[start:]


def split_declaration(declared: ValueInfoProto) -> tuple[bytes, bytes]:
    """Splits a declaration into its name and type, and its doc string and metadata."""
    encoded = declared.SerializeToString()
    start = wire.skip(encoded, _DECLARATION_LAST_STATED + 1)
    return encoded[:start], encoded[start:]


def split_function(function: FunctionProto) -> list[bytes]:
    """Splits a function into its fields, so that a changed function can still quote most of them."""
    return [field for _, field in wire.split(function.SerializeToString())]


def node_notes(node: NodeProto | None) -> bytes:
    """The fields of a node that do not affect its result: doc string, metadata and overload."""
    data = b"" if node is None else node.SerializeToString()
    rest = data[wire.skip(data, _NODE_LAST_STATED + 1) :]
    if node is not None and getattr(node, "device_configurations", None):
        # These refer to the node's tensors by the names that they had in the source.
        rest = NodeProto(input=node.input, output=node.output).SerializeToString() + rest
    return b"".join([field for number, field in wire.split(rest) if number != _NODE_DOMAIN])


def _pieces_of_model(source: Model) -> Iterator[bytes]:
    """What a log can quote. A later release may add to this, but must take nothing away.

    Large tensors and the notes of nodes are not here, since a log names them by number.
    """
    graphs = list(source.graph.walk())
    for tensor in source.tensors:
        yield tensor.notes
        if tensor.nbytes <= NUMBERED_ABOVE:
            yield split_tensor(tensor)[1]
    for attrs in {node.attrs for graph in graphs for node in graph.nodes}:
        yield from _pieces_of_attributes(attrs)
    for graph in graphs:
        yield from (proto.SerializeToString() for proto in (graph.source, *graph.sparse.values()) if proto is not None)
        yield from (split_declaration(declared)[1] for declared in graph.declared_outputs)
    for value in source.values.values():
        if (declared := value.declared) is not None and (declared.metadata_props or declared.doc_string):
            yield split_declaration(declared)[1]
    for function in source.functions:
        yield from split_function(function)
        yield from _pieces_of_function(function)


def _pieces_of_function(function: FunctionProto) -> Iterator[bytes]:
    for message in walk(function):
        if isinstance(message, NodeProto):
            yield node_notes(message)
        elif isinstance(message, ValueInfoProto):
            yield split_declaration(message)[1]
        with suppress(ModelError):  # A function that nothing calls may be damaged.
            if isinstance(message, TensorProto):
                yield from (notes_of(message), split_tensor(tensor_from_proto(message))[1])
            elif isinstance(message, AttributeProto) and message.type not in GRAPH_KINDS:
                yield from _pieces_of_attributes(attributes({message.name: attribute_value(message)}))


def _pieces_of_attributes(attrs: Attributes) -> Iterator[bytes]:
    tensors = [constant_tensor(attrs)]
    yield from map(compact_json, attributes_to_json(attrs, tensors.append).values())
    yield from (split_tensor(tensor)[1] for tensor in tensors if tensor and tensor.source_id is None)
