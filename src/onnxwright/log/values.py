"""Attributes and protos as JSON, both ways. Reading trusts nothing: a value of the wrong kind is a `ValueError`."""

from __future__ import annotations

import struct
from base64 import b64decode, b64encode
from collections.abc import Callable
from math import isfinite
from typing import Any, TypeVar

from google.protobuf.message import Message
from onnx import AttributeProto

from onnxwright.ir import Attributes, OpaqueAttribute, Tensor, attributes

T = TypeVar("T")


def expect(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise ValueError(f"it has a {type(value).__name__} where a {kind.__name__} must be")
    return value


def expect_name(value: object) -> str:
    name = expect(str, value)
    name.encode()  # JSON can hold half of a surrogate pair, and ONNX cannot.
    return name


def to_base64(data: bytes) -> str:
    return b64encode(data).decode()


def from_base64(text: object) -> bytes:
    return b64decode(expect(str, text), validate=True)


def proto_to_json(proto: Message | None) -> str | None:
    return None if proto is None else to_base64(proto.SerializeToString())


def attributes_to_json(attrs: Attributes, name_tensor: Callable[[Tensor], Any]) -> dict[str, Any]:
    def item(value: Any) -> Any:
        if isinstance(value, OpaqueAttribute):
            return {"proto": to_base64(value.proto)}
        if isinstance(value, Tensor):
            return {"tensor": name_tensor(value)}
        if isinstance(value, tuple):
            return list(map(item, value))
        if isinstance(value, float) and not isfinite(value):
            return {"float": struct.pack(">f", value).hex()}
        return value

    return {name: item(value) for name, value in attrs.items()}


def attributes_from_json(data: object, find_tensor: Callable[[Any], Tensor]) -> Attributes:
    def item(value: Any) -> Any:
        match value:
            case {"tensor": reference}:
                return find_tensor(reference)
            case {"float": str(bits)}:
                return struct.unpack(">f", bytes.fromhex(bits))[0]
            case float():
                return value
            case str():
                value.encode(errors="surrogateescape")
                return value
            case int() if -(2**63) <= value < 2**63:
                return value
        raise ValueError("an attribute has no valid value")

    def attribute(value: Any) -> Any:
        match value:
            case {"proto": text}:
                AttributeProto.FromString(from_base64(text))
                return OpaqueAttribute(from_base64(text))
            case list():
                items = tuple(map(item, value))
                if len({isinstance(each, Tensor) or type(each) for each in items}) > 1:
                    raise ValueError("an attribute mixes kinds of values")
                return items
        return item(value)

    return attributes({expect_name(name): attribute(value) for name, value in expect(dict, data).items()})
