"""Constant tensors, whose type and shape are at hand and whose contents may be elsewhere."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from onnxwright.errors import Declined

Array: TypeAlias = NDArray[Any]

SMALL_BYTES = 4096
"""A tensor up to this size is read freely. A larger one is a weight: it stays where it is until the model is saved."""

KNOWN_ELEM_TYPES = frozenset(helper.get_all_tensor_dtypes())
"""Those of the installed onnx. A tensor of a newer type has bytes, but no array."""

_PACKED_BITS = {"UINT4": 4, "INT4": 4, "FLOAT4E2M1": 4, "UINT2": 2, "INT2": 2, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}


@cache
def dtype_of(elem_type: int) -> np.dtype[Any]:
    if elem_type not in KNOWN_ELEM_TYPES:
        raise Declined(f"the installed onnx does not know element type {elem_type}")
    return np.dtype(helper.tensor_dtype_to_np_dtype(elem_type))


@cache
def elem_type_of(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def type_name(elem_type: int) -> str:
    is_named = elem_type in TensorProto.DataType.values()
    return str(TensorProto.DataType.Name(elem_type)).lower() if is_named else f"type{elem_type}"


@cache
def _bits(elem_type: int) -> int:
    whole_bytes = dtype_of(elem_type).itemsize
    return _PACKED_BITS.get(TensorProto.DataType.Name(elem_type), 8 * whole_bytes)


def byte_size(elem_type: int, shape: tuple[int, ...]) -> int:
    return (prod(shape) * _bits(elem_type) + 7) // 8


def is_plain(elem_type: int) -> bool:
    """Whether NumPy lays the type out as ONNX's `raw_data` does."""
    return elem_type != TensorProto.STRING and _bits(elem_type) >= 8


def decode(data: bytes | bytearray | memoryview, elem_type: int, shape: tuple[int, ...]) -> Array:
    """The array that ONNX's `raw_data` stands for."""
    if is_plain(elem_type):
        return np.frombuffer(data, dtype_of(elem_type)).reshape(shape)
    return numpy_helper.to_array(TensorProto(data_type=elem_type, dims=shape, raw_data=bytes(data)))


def encode(array: Array) -> bytes:
    """An array of numbers as ONNX's `raw_data`."""
    return array.tobytes() if is_plain(elem_type_of(array.dtype)) else numpy_helper.from_array(array).raw_data


class Tensor:
    """An immutable constant. Subclasses say where the contents are: in memory, in a file, or in a recipe."""

    __slots__ = ("elem_type", "nbytes", "notes", "shape", "source_id")

    def __init__(self, elem_type: int, shape: tuple[int, ...], nbytes: int | None = None) -> None:
        self.elem_type = elem_type
        self.shape = shape
        self.nbytes = byte_size(elem_type, shape) if nbytes is None else nbytes
        self.notes = b""
        """An initializer's doc string and metadata, as a serialized `TensorProto`."""
        self.source_id: int | None = None
        """Its number among the tensors of the source model, by which records name it."""

    @property
    def is_small(self) -> bool:
        return self.nbytes <= SMALL_BYTES

    def array(self) -> Array:
        """The whole contents, not to be written to. A weight is read or computed anew on each call."""
        raise NotImplementedError

    def rows(self, start: int, stop: int, under: tuple[int, ...] = ()) -> Array:
        """`array()[under][start:stop]`, in memory that follows the size of that part where the subclass can."""
        index: tuple[int | slice, ...] = (*under, slice(start, stop))
        return self.array()[index]

    def chunks(self) -> Iterator[bytes | memoryview]:
        """The contents as `raw_data`, in pieces of bounded size where the subclass can. Not for strings."""
        yield encode(self.array())

    def key(self) -> Hashable:
        """Equal keys mean equal type, shape and bits. Small tensors with equal contents have equal keys."""
        if not self.is_small:
            return self
        if self.elem_type == TensorProto.STRING:
            return self.elem_type, self.shape, tuple(self.array().flat)
        return self.elem_type, self.shape, b"".join(self.chunks())


class MemoryTensor(Tensor):
    """A tensor in memory, as an array or as `raw_data`."""

    __slots__ = ("_array", "_data")

    def __init__(self, elem_type: int, shape: tuple[int, ...], contents: Array | bytes) -> None:
        super().__init__(elem_type, shape, len(contents) if isinstance(contents, bytes) else None)
        self._data = contents
        self._array = None if isinstance(contents, bytes) else contents

    @classmethod
    def of(cls, array: Array) -> MemoryTensor:
        return cls(elem_type_of(array.dtype), array.shape, array)

    def array(self) -> Array:
        if self._array is None:
            assert isinstance(self._data, bytes)
            self._array = decode(self._data, self.elem_type, self.shape)
        return self._array

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield self._data if isinstance(self._data, bytes) else encode(self._data)
