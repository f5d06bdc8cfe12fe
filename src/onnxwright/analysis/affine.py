"""The map `x * scale + shift`: reading it from a node, and moving it past a change of layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by, serves_only
from onnxwright.dim import exact_div, product
from onnxwright.ir import Array, Node, Shape, Value
from onnxwright.ops.element_types import IEEE_FLOATS

AFFINE_OPS = frozenset({"Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub"})

MAX_CHANNELS = 1 << 16
MAX_SCALE = 2.0**24
MAX_GAIN = 2.0**10
"""Regrouping moves a float32 near 1 by about 1e-7. A larger factor than this would magnify that to over 1e-4."""


class Affine(NamedTuple):
    """The map `x * scale + shift`. Both are float64 arrays of one shape: `()`, or `(channels, 1, ..., 1)`."""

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
        """The axis along which the map varies, counted from the end, or 0 if it is the same everywhere."""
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
        """The same map for the tensor after a `Transpose` by `perm`."""
        return self.along(perm.index(self.axis + len(perm)) - len(perm)) if self.axis else self

    def viewed(self, old: Shape, new: Shape) -> Affine | None:
        """The same map for the tensor in another shape, or None if no single axis of that holds the channels.

        From `(n, heads, size)` to `(n, heads * size)`, each head's factor is repeated `size` times.
        """
        if not self.axis:
            return self
        channels, stride = old[self.axis], product(old[len(old) + self.axis + 1 :])
        for axis in range(-1, -len(new) - 1, -1):
            # The channels lie in this axis if it is `[outer, channels, inner]` merged.
            size, inner = new[axis], exact_div(stride, product(new[len(new) + axis + 1 :]))
            if isinstance(size, int) and isinstance(inner, int) and isinstance(channels, int) and inner * channels:
                outer, rest = divmod(size, inner * channels)
                if 0 < size <= MAX_CHANNELS and not rest:
                    return Affine(*(np.tile(np.repeat(part, inner), outer) for part in self)).along(axis)
        return None


def channel_values(value: Value | None) -> Array | None:
    """The numbers of a float constant that varies along at most one axis, shaped as in `Affine`."""
    const = value and value.const
    if const is None or const.elem_type not in IEEE_FLOATS:
        return None
    long = [axis for axis, size in enumerate(const.shape) if size != 1]
    if len(long) > 1 or (long and not 0 < const.shape[long[0]] <= MAX_CHANNELS):
        return None
    return const.array().astype(np.float64).reshape(const.shape[long[0] :] if long else ())


def read_affine(context: Context, node: Node | None) -> tuple[Value, Affine] | None:
    """The input and the map of a node that only scales and shifts, by finite numbers of a moderate size."""
    if node is None or node.op not in AFFINE_OPS or node.output.type.elem_type not in IEEE_FLOATS:
        return None
    side = int(len(node.inputs) == 2 and node.inputs[0] is not None and node.inputs[0].const is not None)
    x = node.inputs[side]
    if x is None or x.type.shape is None or x.type.shape != node.output.type.shape:
        return None
    with np.errstate(all="ignore"):
        affine = _normalization(context, node, x) if node.op == "BatchNormalization" else _arithmetic(node, side)
    if affine is None or (affine.axis and x.shape[affine.axis :][:1] != (affine.scale.size,)):
        return None
    sizes = abs(affine.scale)
    moderate = (sizes <= MAX_SCALE) & ((sizes >= 1 / MAX_SCALE) | (sizes == 0))
    return (x, affine) if (moderate & (abs(affine.shift) <= largest_shift(x.elem_type))).all() else None


def largest_shift(elem_type: int) -> float:
    """The largest shift that may be regrouped. A larger one may be meant to round, as in `(x + 2**23) - 2**23`."""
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
    """Whether a `BatchNormalization` only applies its stored statistics, channel by channel."""
    return len(node.outputs) == 1 and not node.attrs.get("training_mode") and bool(node.attrs.get("spatial", 1))


def _normalization(context: Context, node: Node, x: Value) -> Affine | None:
    gain, bias, mean, variance = map(channel_values, node.inputs[1:])
    if gain is None or bias is None or mean is None or variance is None or not is_inference(node) or x.rank < 2:
        return None
    scale = gain / np.sqrt(variance + context.get(node, "epsilon"))
    return Affine.of(scale, bias - mean * scale).along(1 - x.rank)


def largest_mean(elem_type: int) -> float:
    """The largest shift that may move behind a product, where it no longer cancels a large mean exactly."""
    return largest_shift(elem_type) / 16


def affine_chain(context: Context, value: Value, root: Node) -> tuple[Value, Affine, int]:
    """The input, the combined map and the count of up to two affine nodes that make `value` for `root` alone."""
    total, count = Affine.of(), 0
    while count < 2 and (node := made_by(value, *AFFINE_OPS)) and serves_only(node, root):
        step = None if context.target.fuses(node) else read_affine(context, node)
        if step is None or (total.axis and step[1].axis not in (0, total.axis)):
            break
        value, total, count = step[0], total.after(step[1]), count + 1
    return value, total, count
