"""The map `x * scale + shift`: reading it from a node, moving it past a change of layout, applying it to a constant."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.dim import exact_div, product
from onnxwright.ir import Array, Node, Shape, Tensor, Value, dtype_of
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.patterns.algebra.guards import FLOATS
from onnxwright.rewrite import Draft, require

STEPS = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub"})

MAX_CHANNELS = 1 << 16
MAX_SCALE = 2.0**24
MAX_GAIN = 2.0**10
"""Regrouping moves a float32 near 1 by about 1e-7. A factor or a cancelled term beyond this makes that 1e-4."""
_MAX_PRODUCT = 8 << 20
"""A small constant may be broadcast against the map. Past this, that is left to a recipe."""
MAX_HALF_BYTES = 8 << 20
"""A float16 weight has so little range that it must be read before it is scaled."""


class Affine(NamedTuple):
    """Two float64 arrays of one shape, which broadcast against `x`: `()`, or `(channels, 1, ..., 1)`."""

    scale: Array
    shift: Array

    @classmethod
    def of(cls, scale: Array | float = 1.0, shift: Array | float = 0.0) -> Affine:
        scale, shift = np.asarray(scale, np.float64), np.asarray(shift, np.float64)
        if scale.shape == shift.shape:
            return cls(scale, shift)
        zeros = np.zeros(np.broadcast(scale, shift).shape)
        return cls(scale - zeros, shift - zeros)

    @property
    def axis(self) -> int:
        """The one along which it varies, counted from the end; 0 if there is none."""
        return -self.scale.ndim

    @property
    def scales(self) -> bool:
        return bool(np.count_nonzero(self.scale != 1))

    @property
    def shifts(self) -> bool:
        return bool(np.count_nonzero(self.shift))

    @property
    def linear(self) -> Affine:
        return Affine(self.scale, np.zeros(self.scale.shape))

    def equals(self, other: Affine) -> bool:
        return all(map(np.array_equal, self, other))

    def after(self, first: Affine) -> Affine:
        return Affine.of(first.scale * self.scale, first.shift * self.scale + self.shift)

    def along(self, axis: int) -> Affine:
        shape = (-1,) + (1,) * (-axis - 1)
        return Affine(self.scale.reshape(shape), self.shift.reshape(shape)) if self.axis else self

    def transposed(self, perm: Sequence[int]) -> Affine:
        """For a tensor whose axis `i` is this one's `perm[i]`."""
        return self.along(perm.index(self.axis + len(perm)) - len(perm)) if self.axis else self

    def viewed(self, old: Shape, new: Shape) -> Affine | None:
        """For the same elements in another shape, where one axis holds the channels, perhaps among other things.

        From `(n, heads, size)` to `(n, heads * size)`, each head's factor is repeated `size` times.
        """
        if not self.axis:
            return self
        stride = product(old[len(old) + self.axis + 1 :])
        for axis in range(-1, -len(new) - 1, -1):
            size, repeats = new[axis], exact_div(stride, product(new[len(new) + axis + 1 :]))
            if isinstance(size, int) and isinstance(repeats, int) and repeats and 0 < size <= MAX_CHANNELS:
                tiles, rest = divmod(size, repeats * self.scale.size)
                if not rest:
                    return Affine(*(np.tile(np.repeat(part, repeats), tiles) for part in self)).along(axis)
        return None


def channel_values(value: Value | None) -> Array | None:
    """A float constant that varies along one axis at most, in the shape that `Affine` has."""
    const = value and value.const
    if const is None or const.elem_type not in FLOATS:
        return None
    long = [axis for axis, size in enumerate(const.shape) if size != 1]
    if len(long) > 1 or (long and not 0 < const.shape[long[0]] <= MAX_CHANNELS):
        return None
    return const.array().astype(np.float64).reshape(const.shape[long[0] :] if long else ())


def read_step(op: Draft, node: Node | None) -> tuple[Value, Affine] | None:
    """The input and the map of a node that only scales and shifts, by finite numbers of a moderate size."""
    if node is None or node.op not in STEPS or node.output.type.elem_type not in FLOATS:
        return None
    side = int(len(node.inputs) == 2 and node.inputs[0] is not None and node.inputs[0].const is not None)
    x = node.inputs[side]
    if x is None or x.type.shape is None or x.type.shape != node.output.type.shape:
        return None
    with np.errstate(all="ignore"):
        affine = _normalization(op, node, x) if node.op == "BatchNormalization" else _arithmetic(node, side)
    if affine is None or (affine.axis and x.shape[affine.axis :][:1] != (affine.scale.size,)):
        return None
    sizes = abs(affine.scale)
    moderate = (sizes <= MAX_SCALE) & ((sizes >= 1 / MAX_SCALE) | (sizes == 0))
    return (x, affine) if (moderate & (abs(affine.shift) <= largest_shift(x.elem_type))).all() else None


def largest_shift(elem_type: int) -> float:
    """A larger one rounds what it is added to, perhaps on purpose: `(x + 2**23) - 2**23` is a whole number."""
    return MAX_GAIN / 32 if elem_type == TensorProto.FLOAT16 else MAX_GAIN


def _arithmetic(node: Node, side: int) -> Affine | None:
    if node.op == "Neg":
        return Affine.of(-1.0)
    c = channel_values(node.inputs[1 - side])
    if c is None or (node.op == "Div" and side):
        return None
    if node.op == "Sub":
        return Affine.of(-1.0, c) if side else Affine.of(1.0, -c)
    return Affine.of(1.0, c) if node.op == "Add" else Affine.of(c if node.op == "Mul" else 1 / c)


def is_inference(node: Node) -> bool:
    """Of a `BatchNormalization`: whether it applies stored statistics, channel by channel."""
    return len(node.outputs) == 1 and not node.attrs.get("training_mode") and bool(node.attrs.get("spatial", 1))


def _normalization(op: Draft, node: Node, x: Value) -> Affine | None:
    gain, bias, mean, variance = map(channel_values, node.inputs[1:])
    if gain is None or bias is None or mean is None or variance is None or not is_inference(node) or x.rank < 2:
        return None
    scale = gain / np.sqrt(variance + op.get(node, "epsilon"))
    return Affine.of(scale, bias - mean * scale).along(1 - x.rank)


@cache
def _limits(elem_type: int) -> np.finfo[Any]:
    return np.finfo(dtype_of(elem_type))


def epsilon(elem_type: int) -> float:
    return float(_limits(elem_type).eps)


def rounded(op: Draft, values: Array, elem_type: int) -> Value:
    """A constant of that type, unless it cannot hold these values."""
    _require_range(values, elem_type)
    return op.constant(np.asarray(values).astype(dtype_of(elem_type)))


def _require_range(values: Array, elem_type: int) -> None:
    """Nothing may overflow. A small element may lose bits only beside a larger one in both its row and its column."""
    limits, sizes = _limits(elem_type), np.abs(values)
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


def applied(op: Draft, constant: Value, affine: Affine) -> Value:
    """`constant * scale + shift`, as a recipe if it is a weight."""
    tensor, elem_type = constant.const, constant.elem_type
    assert tensor is not None
    scales, shifts = affine.scales, affine.shifts
    if not scales and not shifts:
        return constant
    if tensor.is_small and tensor.nbytes * affine.scale.size <= _MAX_PRODUCT:
        with np.errstate(all="ignore"):
            return rounded(op, tensor.array().astype(np.float64) * affine.scale + affine.shift, elem_type)
    if elem_type == TensorProto.FLOAT16:
        _require_half_range(tensor, affine)
    elif (gain := abs(affine.scale).max()) > 1:  # A wider float loses too little by underflow to read it for that.
        require(magnitude(tensor).largest <= _limits(elem_type).max / gain, "a constant would overflow")
    result = op.Mul(constant, rounded(op, affine.scale, elem_type)) if scales else constant
    return folded(op.Add(result, rounded(op, affine.shift, elem_type)) if shifts else result)


def folded(value: Value) -> Value:
    require(value.const is not None, "the new weight cannot be computed ahead")
    return value
