"""Python and NumPy values as tensors, element types and attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from operator import index
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from onnxwright.errors import BuildError
from onnxwright.ir import Array, MemoryTensor, OpaqueAttribute, Tensor, dtype_of, elem_type_of, type_name
from onnxwright.serde import tensor_from_proto

_ELEM_TYPES = frozenset(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}
_STRING = TensorProto.STRING
_NATURAL_TYPES = {"b": TensorProto.BOOL, "i": TensorProto.INT64, "f": TensorProto.FLOAT}


def as_elem_type(given: Any) -> int:
    """ONNX's number for an element type that is given as that number or in any of NumPy's ways."""
    if isinstance(given, str) and given == "float":
        raise BuildError("'float' has 32 bits in ONNX and 64 in NumPy: say 'float32' or 'float64'")
    try:
        elem_type = int(given) if isinstance(given, (int, np.integer)) else elem_type_of(np.dtype(given))
    except (TypeError, ValueError, KeyError):
        elem_type = TensorProto.UNDEFINED
    if given is None or elem_type not in _ELEM_TYPES:
        raise BuildError(f"{given!r} is not an element type")
    return elem_type


def as_tensor(given: Any, elem_type: int | None = None) -> Tensor:
    """An array keeps its type. Python numbers, and lists of them, take `elem_type`, or else int64 or float32."""
    if isinstance(given, Tensor):
        return given
    if isinstance(given, TensorProto):
        return tensor_from_proto(given)
    if isinstance(given, (np.ndarray, np.generic)):
        array = np.array(given, object if given.dtype.kind in "US" else given.dtype.newbyteorder("="), order="C")
        if as_elem_type(array.dtype) == _STRING and not all(isinstance(x, str | bytes) for x in array.flat):
            raise BuildError("an array of objects must hold only strings")
        return MemoryTensor.of(array)
    if type(given) is int or (type(given) in (list, tuple) and all(type(item) is int for item in given)):
        return _integers(given if type(given) is int else tuple(given), elem_type or TensorProto.INT64)
    return MemoryTensor.of(_numbers(given, elem_type))


@lru_cache(maxsize=1024)
def _integers(given: int | tuple[int, ...], elem_type: int) -> Tensor:
    return MemoryTensor.of(_numbers(given, elem_type))


def _numbers(given: Any, elem_type: int | None) -> Array:
    try:
        natural = np.asarray(given)
    except ValueError:
        raise BuildError(f"{given!r} is not rectangular") from None
    if natural.dtype.kind == "U":
        return natural.astype(object)
    if natural.dtype.kind not in "biuf":
        raise BuildError(f"{given!r} is neither a value, an array nor a number")
    elem_type = elem_type or _NATURAL_TYPES.get(natural.dtype.kind, TensorProto.UINT64)
    with np.errstate(all="ignore"):
        array: Array = natural.astype(dtype_of(elem_type))
    fits = np.isfinite(array) == np.isfinite(natural) if array.dtype.kind in "fV" else array == natural
    if not fits.all():
        raise BuildError(f"{given!r} does not fit the type {type_name(elem_type)}")
    return array


def _float(given: Any) -> float:
    if isinstance(given, str):
        raise TypeError
    with np.errstate(over="ignore"):
        return float(np.float32(given))


def _int(given: Any) -> int:
    return as_elem_type(given) if isinstance(given, np.dtype | type) else index(given)


def _string(given: Any) -> str:
    if not isinstance(given, str | bytes):
        raise TypeError
    return given if isinstance(given, str) else given.decode(errors="surrogateescape")


_SINGLE: dict[int, Callable[[Any], Any]] = {
    AttributeProto.INT: _int,
    AttributeProto.FLOAT: _float,
    AttributeProto.STRING: _string,
    AttributeProto.TENSOR: as_tensor,
}
_LISTED: dict[int, Callable[[Any], Any]] = {
    AttributeProto.INTS: index,
    AttributeProto.FLOATS: _float,
    AttributeProto.STRINGS: _string,
    AttributeProto.TENSORS: as_tensor,
}


def _guess_kind(given: Any) -> int:
    """For an operator with no schema."""
    if isinstance(given, list | tuple):
        kinds = set(map(_guess_kind, given))
        if AttributeProto.FLOAT in kinds:
            return AttributeProto.FLOATS
        return dict(zip(_SINGLE, _LISTED)).get(kinds.pop(), 0) if kinds else AttributeProto.INTS
    if isinstance(given, Integral | np.dtype | type):
        return AttributeProto.INT
    if isinstance(given, Real):
        return AttributeProto.FLOAT
    return AttributeProto.STRING if isinstance(given, str | bytes) else AttributeProto.TENSOR


def as_attribute(name: str, given: Any, kind: int | None) -> Any:
    """A value for `Attributes`, of the `AttributeProto` kind that a schema asks for."""
    if isinstance(given, OpaqueAttribute):
        return given
    if isinstance(given, AttributeProto):
        return OpaqueAttribute(given.SerializeToString())
    kind = kind or _guess_kind(given)
    try:
        if kind in _SINGLE:
            return _SINGLE[kind](given)
        if kind in _LISTED and not isinstance(given, str):
            if len(given) or kind == AttributeProto.INTS:
                return tuple(map(_LISTED[kind], given))
            return OpaqueAttribute(AttributeProto(name=name, type=kind).SerializeToString())  # type: ignore[arg-type]
    except (TypeError, ValueError):
        pass
    wanted = AttributeProto.AttributeType.Name(kind).lower()
    raise BuildError(f"attribute {name!r} must be {wanted}, not {given!r}")
