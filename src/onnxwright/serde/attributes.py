"""Attribute values in and out of `AttributeProto`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxwright.ir import Attributes, MemoryTensor, OpaqueAttribute, Tensor
from onnxwright.serde import wire
from onnxwright.serde.strings import from_bytes, to_bytes
from onnxwright.serde.tensors import encode_tensor, tensor_from_proto
from onnxwright.serde.wire import Piece

_READERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda proto: proto.i,
    AttributeProto.FLOAT: lambda proto: proto.f,
    AttributeProto.STRING: lambda proto: from_bytes(proto.s),
    AttributeProto.INTS: lambda proto: tuple(proto.ints[:]),
    AttributeProto.FLOATS: lambda proto: tuple(proto.floats[:]) or None,
    AttributeProto.STRINGS: lambda proto: tuple(map(cache(from_bytes), proto.strings[:])) or None,
}

_CONSTANT_TYPES = {"value_float": (float, "float32"), "value_int": (int, "int64"), "value_string": (str, "object")}


def attribute_value(proto: AttributeProto, read_tensor: Callable[[TensorProto], Tensor] = tensor_from_proto) -> Any:
    """The value as `Attributes` holds it. A graph is opaque here, and so is an empty list of anything but ints."""
    kind, value = None if proto.ref_attr_name else proto.type, None
    if kind in _READERS:
        value = _READERS[kind](proto)
    elif kind == AttributeProto.TENSOR:
        value = read_tensor(proto.t)
    elif kind == AttributeProto.TENSORS:
        value = tuple(map(read_tensor, proto.tensors)) or None
    return OpaqueAttribute(proto.SerializeToString()) if value is None else value


def is_plain_attribute(proto: AttributeProto) -> bool:
    """Whether it has only a name, a type, and numbers or strings."""
    return proto.type in _READERS and not (proto.doc_string or proto.ref_attr_name)


def constant_tensor(attrs: Attributes) -> Tensor | None:
    """What a `Constant` node gives, unless that is sparse."""
    if len(attrs) != 1:
        return None
    ((name, value),) = attrs.items()
    if name == "value":
        return value if isinstance(value, Tensor) else None
    if name.removesuffix("s") not in _CONSTANT_TYPES:
        return None
    kind, dtype = _CONSTANT_TYPES[name.removesuffix("s")]
    if isinstance(value, OpaqueAttribute) and is_empty_list(AttributeProto.FromString(value.proto)):
        value = ()
    items = value if name.endswith("s") else (value,)
    is_valid = type(items) is tuple and all(type(item) is kind for item in items)
    return MemoryTensor.of(np.array(value, dtype)) if is_valid else None


def is_empty_list(opaque: AttributeProto) -> bool:
    return opaque.type in (opaque.FLOATS, opaque.STRINGS, opaque.TENSORS, opaque.GRAPHS) and not opaque.ref_attr_name


def encode_attribute(name: str, value: Any, encode: Callable[[Tensor], list[Piece]] = encode_tensor) -> list[Piece]:
    if isinstance(value, OpaqueAttribute):
        proto = AttributeProto.FromString(value.proto)
        proto.name = name
        return [proto.SerializeToString()]
    if isinstance(value, Tensor):
        return encode_nested(name, AttributeProto.TENSOR, [encode(value)])
    is_list = isinstance(value, tuple | list)
    first = (value[0] if value else 0) if is_list else value
    if isinstance(first, Tensor):
        return encode_nested(name, AttributeProto.TENSORS, [encode(item) for item in value])
    contents: dict[str, Any]
    if isinstance(first, str | bytes):
        contents = (
            {"type": "STRINGS", "strings": map(to_bytes, value)}
            if is_list
            else {"type": "STRING", "s": to_bytes(value)}
        )
    elif isinstance(first, float | np.floating):
        contents = {"type": "FLOATS", "floats": value} if is_list else {"type": "FLOAT", "f": value}
    else:
        contents = {"type": "INTS", "ints": map(int, value)} if is_list else {"type": "INT", "i": int(value)}
    return [AttributeProto(name=name, **contents).SerializeToString()]


_NESTED_FIELDS = {
    AttributeProto.TENSOR: 5,
    AttributeProto.GRAPH: 6,
    AttributeProto.TENSORS: 10,
    AttributeProto.GRAPHS: 11,
}


def encode_nested(name: str, kind: AttributeProto.AttributeType, messages: list[list[Piece]]) -> list[Piece]:
    """An attribute that holds encoded tensors or graphs."""
    contents = [piece for message in messages for piece in wire.nest(_NESTED_FIELDS[kind], message)]
    return [wire.text(1, name), *contents, wire.integer(20, kind)]


def attribute_proto(name: str, value: Any) -> AttributeProto:
    """The inverse of `attribute_value`."""
    return AttributeProto.FromString(wire.join(encode_attribute(name, value)))
