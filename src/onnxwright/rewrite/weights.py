"""New constants that are computed from old ones, unless their numbers would leave the type's range."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.affine import MAX_SCALE, Affine
from onnxwright.errors import require
from onnxwright.ir import Array, Tensor, Value, dtype_of
from onnxwright.ops.element_types import float_limits
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.rewrite.draft import Draft

_MAX_PRODUCT = 8 << 20
"""A small constant may be broadcast against the map. Past this, that is left to a recipe."""

MAX_HALF_BYTES = 8 << 20
"""A float16 weight has so little range that it must be read before it is scaled."""


def constant_in_range(op: Draft, values: Array, elem_type: int) -> Value:
    """A constant of that type, unless it cannot hold these values."""
    _require_range(values, elem_type)
    return op.constant(np.asarray(values).astype(dtype_of(elem_type)))


def _require_range(values: Array, elem_type: int) -> None:
    """Nothing may overflow. A small element may lose bits only beside a larger one in both its row and its column."""
    limits, sizes = float_limits(elem_type), np.abs(values)
    peak = sizes.max(initial=0)
    if not peak <= limits.max:
        require(not (np.isfinite(sizes) & (sizes > limits.max)).any(), "a constant would overflow")
    # Trained float32 models have dead channels, whose weights have decayed to nothing.
    if not peak or (elem_type != TensorProto.FLOAT16 and peak > limits.tiny * MAX_SCALE**2):
        return
    for kept in range(min(sizes.ndim, 2) or 1):
        peaks = sizes.max(tuple(axis for axis in range(sizes.ndim) if axis != kept))
        require(not ((peaks > 0) & (peaks < limits.tiny)).any(), "a constant would underflow")


def _require_half_range(tensor: Tensor, affine: Affine) -> None:
    require(tensor.nbytes < MAX_HALF_BYTES, "a float16 weight is too large to check its range")
    # Without its sign a float orders as its bits do, and NumPy is far quicker on those.
    bits = np.array(tensor.array(), ndmin=affine.scale.ndim).view(np.uint16) & 0x7FFF
    sizes = (1,) * (bits.ndim - affine.scale.ndim) + affine.scale.shape
    for kept in range(min(bits.ndim, 2)):
        axes = tuple(axis for axis, size in enumerate(sizes) if size == 1 and axis != kept)
        peaks = bits.max(axes, keepdims=True).view(np.float16).astype(np.float64)
        require(np.isfinite(peaks).all(), "a weight is not finite")
        _require_range(peaks * abs(affine.scale) + abs(affine.shift), TensorProto.FLOAT16)


def apply_affine(op: Draft, constant: Value, affine: Affine) -> Value:
    """`constant * scale + shift`, as a recipe if it is a weight."""
    tensor, elem_type = constant.tensor, constant.elem_type
    scales, shifts = affine.scales, affine.shifts
    if not scales and not shifts:
        return constant
    if tensor.is_small and tensor.nbytes * affine.scale.size <= _MAX_PRODUCT:
        with np.errstate(all="ignore"):
            scaled = tensor.array().astype(np.float64) * affine.scale
            # Adding 0 would turn -0 into 0, and the constant may be a divisor.
            return constant_in_range(op, scaled + affine.shift if shifts else scaled, elem_type)
    if elem_type == TensorProto.FLOAT16:
        _require_half_range(tensor, affine)
    elif (gain := abs(affine.scale).max()) > 1:  # A wider float loses too little by underflow to read it for that.
        require(magnitude(tensor).largest <= float_limits(elem_type).max / gain, "a constant would overflow")
    result = op.Mul(constant, constant_in_range(op, affine.scale, elem_type)) if scales else constant
    return require_constant(op.Add(result, constant_in_range(op, affine.shift, elem_type)) if shifts else result)


def require_constant(value: Value) -> Value:
    require(value.const is not None, "the new weight cannot be computed ahead")
    return value
