"""Arithmetic on constants alone. Nothing is computed until the result is read, and no model's opset limits it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxwright.ir import Array, MemoryTensor, Tensor, attributes
from onnxwright.ops.recipes.recipe import Recipe

_OPSET = 21


def derive(op: str, *inputs: Tensor | Array | Sequence[int] | float, **attrs: Any) -> Tensor:
    """A recipe for an operator's result. A Python number is taken as a float32, and a list as sizes or axes."""

    def as_tensor(given: Tensor | Array | Sequence[int] | float) -> Tensor:
        if isinstance(given, Tensor):
            return given
        dtype = None if isinstance(given, np.ndarray) else np.int64 if isinstance(given, Sequence) else np.float32
        return MemoryTensor.of(np.asarray(given, dtype))

    return Recipe(op, attributes(attrs), _OPSET, list(map(as_tensor, inputs)))


def cast(tensor: Tensor, elem_type: int) -> Tensor:
    return tensor if tensor.elem_type == elem_type else derive("Cast", tensor, to=elem_type)


def reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if tensor.shape == tuple(shape) else derive("Reshape", tensor, shape)


def transpose(tensor: Tensor, perm: Sequence[int]) -> Tensor:
    """Two transposes become one, so that equal results have equal keys."""
    if isinstance(tensor, Recipe) and tensor.op == "Transpose" and tensor.inputs[0]:
        earlier = tensor.attrs.get("perm", range(len(perm))[::-1])
        tensor, perm = tensor.inputs[0], [earlier[axis] for axis in perm]
    return tensor if list(perm) == sorted(perm) else derive("Transpose", tensor, perm=tuple(perm))


def pad_rows(matrix: Tensor, multiple: int) -> Tensor:
    """Appends rows of zeros until the number of rows is a multiple of `multiple`."""
    missing = -matrix.shape[0] % multiple
    return derive("Pad", matrix, [0, 0, missing, 0]) if missing else matrix
