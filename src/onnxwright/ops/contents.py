"""The contents of small tensors, as NumPy arrays of elements, so that NumPy's indexing moves them."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Array, Shape, Tensor, Type, tensor_type
from onnxwright.ops.element_types import INTEGER_RANGES

MAX_ELEMENTS = 64
"""The contents of larger tensors are not followed."""

MAX_FLOATS = 8
"""Larger float constants are weights. Following their contents would keep equal layers from sharing a type."""

BOOL, FLOAT, DOUBLE = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE
INT32, INT64, UINT8 = TensorProto.INT32, TensorProto.INT64, TensorProto.UINT8


def constant_type(tensor: Tensor) -> Type:
    elem_type, shape = tensor.elem_type, tensor.shape
    if elem_type in INTEGER_RANGES and prod(shape) <= MAX_ELEMENTS:
        return tensor_type(elem_type, shape, tuple(map(int, tensor.array().ravel().tolist())))
    if elem_type in (FLOAT, DOUBLE) and prod(shape) <= MAX_FLOATS:
        return filled(elem_type, shape, [x if isfinite(x) else None for x in tensor.array().ravel().tolist()])
    return tensor_type(elem_type, shape)


def is_small(shape: Shape | None) -> bool:
    """Whether the contents of a tensor of this shape are followed."""
    if shape is None or len(shape) > 8:
        return False
    count = 1
    for size in shape:
        if not isinstance(size, int) or size < 0:
            return False
        count *= size or 1
    return count <= MAX_ELEMENTS


def filled(elem_type: int, shape: Shape, values: Sequence[Any] | None) -> Type:
    """A tensor type with these flattened contents, if the tensor is small and any of them is known."""
    if values is None or (values and values.count(None) == len(values)) or not is_small(shape):
        return tensor_type(elem_type, shape)
    return tensor_type(elem_type, shape, tuple(values))


def grid(known: Type) -> Array:
    """The elements of a small tensor, in its shape."""
    shape: Any = known.shape
    if known.values is None:
        return np.full(shape, None, object)
    return np.fromiter(known.values, object, len(known.values)).reshape(shape)


def from_grid(elem_type: int, elements: Array) -> Type:
    return filled(elem_type, elements.shape, elements.ravel().tolist())


def spread(known: Type, shape: Any) -> Sequence[Any]:
    """The flattened elements of a small tensor, broadcast to a small shape."""
    values, count = known.values, prod(shape)
    if values is None:
        return (None,) * count
    if len(values) in (1, count):
        return values * count if len(values) == 1 else values
    return np.broadcast_to(grid(known), shape).ravel().tolist()  # type: ignore[no-any-return]


def integers(values: Sequence[Any] | None) -> bool:
    """Whether the values are known, and all plain integers."""
    return values is not None and all(type(value) is int for value in values)
