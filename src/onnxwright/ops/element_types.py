"""The sets of element types, and the ranges of their numbers."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright.ir import dtype_of

HALF_FLOATS = frozenset({TensorProto.FLOAT16, TensorProto.BFLOAT16})
FLOATS = HALF_FLOATS | {TensorProto.FLOAT, TensorProto.DOUBLE}
IEEE_FLOATS = FLOATS - {TensorProto.BFLOAT16}
"""The float types that NumPy computes in."""
UP_TO_FLOAT32 = IEEE_FLOATS - {TensorProto.DOUBLE}
"""A number of these types loses no digits in a float attribute."""

INTEGER_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.BOOL: (0, 1),
    **{getattr(TensorProto, f"INT{bits}"): (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{getattr(TensorProto, f"UINT{bits}"): (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}
"""The least and the greatest value of each integer type, and of booleans."""
INTEGERS = frozenset(INTEGER_RANGES) - {TensorProto.BOOL}
INDEX_TYPES = frozenset({TensorProto.INT32, TensorProto.INT64})
"""The types of indices and sizes."""

NUMBERS = FLOATS | INTEGERS | {TensorProto.BOOL}


@cache
def float_limits(elem_type: int) -> np.finfo[Any]:
    """For one of the `IEEE_FLOATS`."""
    return np.finfo(dtype_of(elem_type))


def epsilon(elem_type: int) -> float:
    return float(float_limits(elem_type).eps)
