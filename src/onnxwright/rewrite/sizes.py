"""Computes sizes at run time in few nodes, from the shapes of tensors that have them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from onnx import TensorProto

from onnxwright.dim import Dim, Expr
from onnxwright.errors import Declined
from onnxwright.ir import Value

if TYPE_CHECKING:
    from onnxwright.rewrite.draft import Draft

_SHAPE_TAKES_BOUNDS = 15


class Sizes:
    """Makes each scalar and vector once. Of the tensors that have a size, it reads the first that it was given."""

    def __init__(self, op: Draft, tensors: Iterable[Value] = ()) -> None:
        self.op = op
        self._holders: dict[Dim, list[Value]] = {}
        self._shapes: dict[Value, Value] = {}
        self._scalars: dict[Dim, Value] = {}
        self._vectors: dict[tuple[Dim, ...], Value] = {}
        for tensor in tensors:
            self.add(tensor)

    def add(self, tensor: Value) -> None:
        for size in tensor.type.shape or ():
            if type(size) is Expr:
                holders = self._holders.setdefault(size, [])
                if len(holders) < 4 and tensor not in holders:  # More would only lengthen each search.
                    holders.append(tensor)

    def has(self, size: Dim) -> bool:
        return size in self._holders

    def scalar(self, size: Dim) -> Value:
        if size not in self._scalars:
            self._scalars[size] = self._make_scalar(size)
        return self._scalars[size]

    def vector(self, sizes: Sequence[Dim]) -> Value:
        sizes = tuple(sizes)
        if sizes not in self._vectors:
            self._vectors[sizes] = self._make_vector(sizes)
        return self._vectors[sizes]

    def compute(self, size: Dim, rank: int) -> Value:
        """A size that no tensor has, as a scalar or as a vector of one."""
        raise Declined("no tensor at hand has a size that is needed")

    def _make_scalar(self, size: Dim) -> Value:
        if isinstance(size, int):
            return self.op.constant(size, TensorProto.INT64)
        if not self.has(size):
            return self.compute(size, 0)
        holder = self._holders[size][0]
        return self.op.Gather(self._shape_of(holder), holder.shape.index(size))

    def _make_vector(self, sizes: tuple[Dim, ...]) -> Value:
        if all(type(size) is int for size in sizes):
            return self.op.constant(sizes, TensorProto.INT64)
        if holder := self._holder(sizes):
            return self._pick(holder, sizes)
        if len(sizes) == 1:
            return self.compute(sizes[0], 1)
        pieces = []
        for is_constant, run in groupby(sizes, lambda size: type(size) is int):
            listed = tuple(run)
            whole = is_constant or listed in self._vectors or not all((size,) in self._vectors for size in listed)
            whole = whole and (is_constant or bool(self._holder(listed)))
            pieces += [self.vector(listed)] if whole else [self.vector((size,)) for size in listed]
        return self.op.Concat(*pieces, axis=0)

    def _holder(self, sizes: tuple[Dim, ...]) -> Value | None:
        """A tensor that has all of these sizes."""
        first = next(size for size in sizes if type(size) is Expr)
        return next((t for t in self._holders.get(first, ()) if all(size in t.shape for size in sizes)), None)

    def _pick(self, holder: Value, sizes: tuple[Dim, ...]) -> Value:
        shape = holder.shape
        if shape == sizes:
            return self._shape_of(holder)
        if self.op.opset >= _SHAPE_TAKES_BOUNDS:
            for start in range(len(shape)):
                if shape[start : start + len(sizes)] == sizes:
                    return self.op.Shape(holder, start=start, end=start + len(sizes))
        return self.op.Gather(self._shape_of(holder), list(map(shape.index, sizes)))

    def _shape_of(self, tensor: Value) -> Value:
        if tensor not in self._shapes:
            self._shapes[tensor] = self.op.Shape(tensor)
        return self._shapes[tensor]
