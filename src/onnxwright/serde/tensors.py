"""Tensors in and out of `TensorProto`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import cast

import numpy as np
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

from onnxwright.errors import Declined, ModelError
from onnxwright.ir import Array, MemoryTensor, Tensor, byte_size
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES, encode
from onnxwright.serde import wire
from onnxwright.serde.protos import find_all
from onnxwright.serde.skeleton import CUT_BYTES, RANGE_KEY
from onnxwright.serde.storage import FileTensor, Origin, SourceFile
from onnxwright.serde.strings import from_bytes, to_bytes
from onnxwright.serde.wire import Piece

_STRING = TensorProto.STRING
_RAW_DATA = 9
_TYPED_DATA = (4, 5, 6, 7, 10, 11)


class VerbatimTensor(Tensor):
    """A tensor of a type that we cannot turn into `raw_data`. Its contents are its typed fields, as they came."""

    __slots__ = ("fields",)

    def __init__(self, proto: TensorProto) -> None:
        self.fields = b"".join(data for number, data in wire.split(proto.SerializeToString()) if number in _TYPED_DATA)
        super().__init__(proto.data_type, tuple(proto.dims), len(self.fields))

    def array(self) -> Array:
        raise Declined(f"the installed onnx does not know element type {self.elem_type}")

    def chunks(self) -> Iterator[bytes]:
        yield self.fields


def has_raw_data(tensor: Tensor) -> bool:
    return tensor.elem_type != _STRING and not isinstance(tensor, VerbatimTensor)


def tensor_from_proto(proto: TensorProto, origin: Origin | None = None) -> Tensor:
    """Without an `origin`, external data is an error."""
    try:
        return _read(proto, origin)
    except ModelError as error:
        raise type(error)(f"tensor {proto.name!r}: {error}" if proto.name else f"a tensor: {error}") from None


def _read(proto: TensorProto, origin: Origin | None) -> Tensor:
    elem_type, shape = proto.data_type, tuple(proto.dims[:])
    expected = _expected_bytes(elem_type, shape)
    if proto.data_location or proto.external_data:
        place = _find_data(proto, origin or Origin(), expected)
        if place is not None:
            file, offset, length = place
            if length > CUT_BYTES:
                return FileTensor(elem_type, shape, file, offset, length)
            return MemoryTensor(elem_type, shape, file.read(offset, length))
    data = proto.raw_data
    if data and elem_type != _STRING:
        _check_length(len(data), expected)
        return MemoryTensor(elem_type, shape, data)
    if expected is None:
        return VerbatimTensor(proto)
    try:
        if elem_type == _STRING:
            return MemoryTensor.of(np.array([from_bytes(item) for item in proto.string_data], object).reshape(shape))
        return MemoryTensor(elem_type, shape, encode(numpy_helper.to_array(proto)) if expected else b"")
    except (ValueError, TypeError):
        raise ModelError(f"its data does not fit its shape {list(shape)}") from None


@lru_cache(maxsize=1024)
def _expected_bytes(elem_type: int, shape: tuple[int, ...]) -> int | None:
    if elem_type <= 0:
        raise ModelError("it has no element type")
    if len(shape) > 64 or min(shape, default=0) < 0 or prod(filter(None, shape)) >= 2**59:
        raise ModelError(f"its shape {list(shape[:65])} is impossible")
    return byte_size(elem_type, shape) if elem_type in KNOWN_ELEM_TYPES else None


def _check_length(length: int, expected: int | None) -> None:
    if expected is not None and length != expected:
        raise ModelError(f"it has {length} bytes of data, where its type and shape need {expected}")


def _find_data(proto: TensorProto, origin: Origin, expected: int | None) -> tuple[SourceFile, int, int] | None:
    """The file, offset and length of data that is not in the proto."""
    entries = {entry.key: entry.value for entry in proto.external_data}
    try:
        if proto.data_location == TensorProto.EXTERNAL:
            if not (location := entries.get("location")) or not isinstance(location, str):
                raise ModelError("its data is external, but has no location")
            file, number, offset = origin.data_file(location), _RAW_DATA, int(entries.get("offset") or 0)
            # As runtimes read it, a length of 0 is one that is not given.
            length = int(entries.get("length") or 0) or (file.size - offset if expected is None else expected)
        elif RANGE_KEY in entries and origin.file is not None:
            file = origin.file
            number, offset, length = map(int, entries[RANGE_KEY].split())
        else:
            return None
    except ValueError:
        raise ModelError("the offset or length of its data is not a number") from None
    _check_length(length, expected)
    if proto.data_type == _STRING or number not in (_RAW_DATA, _typed_field(proto.data_type)):
        raise ModelError("its data is not stored as its element type must be")
    if min(offset, length) < 0 or offset + length > file.size:
        have = f"{file.path.name!r} has only {file.size}"
        raise ModelError(f"its data is at bytes {offset} to {offset + length}, but {have}; is that file truncated?")
    return file, offset, length


def _typed_field(elem_type: int) -> int | None:
    if elem_type not in KNOWN_ELEM_TYPES:
        return None
    return TensorProto.DESCRIPTOR.fields_by_name[helper.tensor_dtype_to_field(elem_type)].number


def external_tensors(message: Message) -> list[TensorProto]:
    if b"location" not in message.SerializeToString():  # much quicker than the walk
        return []
    return [proto for proto in find_all(message, TensorProto) if proto.data_location]


def embed_data(message: Message, origin: Origin | None) -> None:
    """Read in the external data of what we only carry along, whose locations would mean nothing beside the output."""
    for proto in external_tensors(message):
        proto.raw_data = wire.join([tensor_from_proto(proto, origin)])
        proto.ClearField("data_location")
        proto.ClearField("external_data")


def notes_of(proto: TensorProto) -> bytes:
    if not (proto.metadata_props or proto.doc_string):
        return b""
    doc_string = wire.field(12, to_bytes(proto.doc_string)) if proto.doc_string else b""
    return doc_string + b"".join([wire.field(16, entry.SerializeToString()) for entry in proto.metadata_props])


@lru_cache(maxsize=1024)
def _encode_type(elem_type: int, shape: tuple[int, ...]) -> bytes:
    return b"".join([wire.integer(1, int(size)) for size in shape]) + wire.integer(2, elem_type)


def encode_tensor(tensor: Tensor, name: str = "") -> list[Piece]:
    head, label = _encode_type(tensor.elem_type, tensor.shape), wire.text(8, name) if name else b""
    if isinstance(tensor, VerbatimTensor):
        return [head + tensor.fields + label]
    if tensor.elem_type == _STRING:
        return [head + b"".join([wire.field(6, to_bytes(item)) for item in tensor.array().flat]) + label]
    if tensor.is_small:
        return [head + label + wire.field(_RAW_DATA, wire.join([tensor]))]
    return [head + label, *wire.nest(_RAW_DATA, [tensor])]


def encode_external(tensor: Tensor, name: str, location: str, offset: int) -> bytes:
    entries = ("location", location), ("offset", str(offset)), ("length", str(tensor.nbytes))
    place = b"".join([wire.field(13, wire.text(1, key) + wire.text(2, value)) for key, value in entries])
    label = wire.text(8, name) if name else b""
    return _encode_type(tensor.elem_type, tensor.shape) + label + place + wire.integer(14, TensorProto.EXTERNAL)


def fill_tensor(proto: TensorProto, tensor: Tensor, name: str) -> TensorProto:
    """Make an empty proto hold the tensor. It is set and not parsed, since protobuf parses no more than 2 GB."""
    head, *raw_data = encode_tensor(tensor, name)
    proto.MergeFromString(cast(bytes, head))
    if raw_data:
        proto.raw_data = wire.join([tensor])
    return proto


def tensor_to_proto(tensor: Tensor, name: str = "") -> TensorProto:
    return fill_tensor(TensorProto(), tensor, name)
