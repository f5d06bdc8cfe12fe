"""Recognizes index tensors in which each element is a linear function of its position, such as `Range` makes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.context import Context
from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import Array, Shape, Value
from onnxwright.ops.traits import VIEWS

_MAX_DEPTH = 8
_MAX_BYTES = 1 << 20
_IRREGULAR = "the indices do not simply count"


class Progression(NamedTuple):
    """The element at `[i, j]` is `offset + i * strides[0] + j * strides[1]`. An axis of size 1 has the stride 0."""

    offset: Dim
    strides: tuple[Dim, ...]

    @property
    def is_uniform(self) -> bool:
        return all(stride == 0 for stride in self.strides)


class Progressions:
    """Traces index tensors back to their ranges. Each method declines if a tensor is not a `Progression`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._counters: dict[Dim, Value] = {}

    def counter(self, count: Dim) -> Value | None:
        """The vector `0, 1, ..., count - 1`, if one of the traced values was made from it."""
        return self._counters.get(count)

    def box(self, indices: Value) -> list[tuple[Dim, Dim]]:
        """The start and count on each axis of the block that the indices of a `GatherND` list, in order."""
        shape = indices.shape[:-1]
        pending = [axis for axis, size in enumerate(shape) if size != 1]
        box: list[tuple[Dim, Dim]] = []
        for progression in self._columns(indices):
            if progression.is_uniform:
                box.append((progression.offset, 1))
            elif pending and progression.strides == tuple([int(axis == pending[0]) for axis in range(len(shape))]):
                box.append((progression.offset, shape[pending.pop(0)]))
            else:
                raise Declined(_IRREGULAR)
        if pending or not box:
            raise Declined(_IRREGULAR)
        return box

    def _columns(self, indices: Value) -> list[Progression]:
        node = indices.producer
        if indices.const is not None:
            return [_fit(column) for column in np.moveaxis(read_indices(indices), -1, 0)]
        is_stack = node is not None and node.op == "Concat" and self._context.get(node, "axis") == indices.rank - 1
        parts = node.operands if node and is_stack else [indices]
        if any(part.shape != (*indices.shape[:-1], 1) for part in parts):
            raise Declined(_IRREGULAR)
        return [Progression(progression.offset, progression.strides[:-1]) for progression in map(self.of, parts)]

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> Progression:
        node, shape, known = value.producer, value.shape, value.type.values
        if value.elem_type != TensorProto.INT64:
            raise Declined(_IRREGULAR)
        if known is not None and len(known) == 1 and known[0] is not None:
            return Progression(known[0], (0,) * len(shape))
        if value.const is not None:
            return _fit(read_indices(value))
        if node is None or not depth:
            raise Declined(_IRREGULAR)
        inputs = node.operands
        if node.op == "Range":
            start, step = (self.of(operand, 0).offset for operand in inputs[::2])
            # A runtime may make a `Slice` of a `Gather` by a range, in which a negative limit would count from the end.
            if (start, step) == (0, 1) and inputs[1].type.values == shape:
                self._counters[shape[0]] = value
            return Progression(start, (0 if shape == (1,) else step,))
        if node.op in VIEWS and _without_ones(inputs[0].shape) == _without_ones(shape):
            progression = self.of(inputs[0], depth - 1)
            strides = iter([stride for size, stride in zip(inputs[0].shape, progression.strides) if size != 1])
            return Progression(progression.offset, tuple([0 if size == 1 else next(strides) for size in shape]))
        if node.op == "Expand":
            return self._broadcast(inputs[0], shape, depth)
        if node.op in ("Add", "Sub", "Mul"):
            return _combine(node.op, *[self._broadcast(operand, shape, depth) for operand in inputs])
        raise Declined(_IRREGULAR)

    def _broadcast(self, value: Value, shape: Shape, depth: int) -> Progression:
        offset, strides = self.of(value, depth - 1)
        added = len(shape) - value.rank
        # An axis with another symbolic size may be 1 at run time. Its one element is then repeated.
        if any(stride != 0 and own != size for stride, own, size in zip(strides, value.shape, shape[added:])):
            raise Declined(_IRREGULAR)
        return Progression(offset, (0,) * added + strides)


def _combine(op: str, a: Progression, b: Progression) -> Progression:
    if op != "Mul":
        sign = 1 if op == "Add" else -1
        return Progression(a.offset + sign * b.offset, tuple([s + sign * t for s, t in zip(a.strides, b.strides)]))
    if not (a.is_uniform or b.is_uniform):
        raise Declined(_IRREGULAR)
    return Progression(a.offset * b.offset, tuple([s * b.offset + t * a.offset for s, t in zip(a.strides, b.strides)]))


def _without_ones(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]


def read_indices(value: Value) -> Array:
    if value.const is None or not 0 < value.const.nbytes <= _MAX_BYTES:
        raise Declined("the indices are empty, or too many to read")
    return value.const.array()


def _fit(array: Array) -> Progression:
    strides = []
    for axis, size in enumerate(array.shape):
        steps = np.diff(array, axis=axis)
        strides.append(int(steps.flat[0]) if size > 1 else 0)
        if (steps != strides[-1]).any():
            raise Declined(_IRREGULAR)
    return Progression(int(array.flat[0]), tuple(strides))
