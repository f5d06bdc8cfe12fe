"""Follows the axes of attention's queries, keys and values through any chain of views, transposes and repetitions.

A tensor is a list of factors, outermost first. A view keeps that list, and a transpose regroups and permutes it:

    k = Transpose([b, 32, s] viewed as [b, 4, 8, s], perm=[0, 1, 3, 2])      (0) (1) (2) (3)
    [b, 4, 8, s] and [b, 32, s]                                              (0) (1) (3) (2)
    the [b, s, 32] that this was transposed from                             (0) (2) (1) (3)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import read_by
from onnxwright.analysis.parameters import elements, scalar
from onnxwright.analysis.slices import piece_of
from onnxwright.analysis.views import with_rank
from onnxwright.dim import Dim, product
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.shuffles import common_factors
from onnxwright.ops.traits import VIEWS

HEADS = 1
"""The axis of the heads, which is the only one along which a repetition is followed."""
PICKED = -1
"""Labels an axis from which the tensor is one entry, as when one product makes queries, keys and values."""

_LONGEST_CHAIN = 16


class AxisPart(NamedTuple):
    label: tuple[int, ...]
    """The original axis, followed by this part's index for each time that the axis was split."""
    size: Dim


Groups: TypeAlias = list[list[AxisPart]]
"""The factors of each axis."""


class Arrangement(NamedTuple):
    """A value that holds the elements of the tensor being followed, with the order of that tensor's axes in it."""

    value: Value
    factors: list[AxisPart]
    pick: int | None = None
    """The tensor's index on the `PICKED` axis."""

    @classmethod
    def of(cls, value: Value) -> Arrangement:
        return cls(value, [AxisPart((axis,), size) for axis, size in enumerate(value.shape) if size != 1])

    def rows(self) -> list[AxisPart] | None:
        """The factors of all axes but the last."""
        groups = _regroup(self.factors, self.value.shape)
        return None if groups is None else _flatten(groups[:-1])

    def is_ordered(self, *axes: int) -> bool:
        labels = [factor.label for factor in self.factors]
        return labels == sorted(labels, key=lambda label: (axes.index(label[0]), label))

    def size(self, axis: int) -> Dim:
        return product([factor.size for factor in self.factors if factor.label[0] == axis])


def earlier_arrangements(context: Context, start: Value | Arrangement) -> Iterator[Arrangement]:
    """Yields the value, and then each earlier one from which it was only rearranged, repeated or picked."""
    step: Arrangement | None = start if isinstance(start, Arrangement) else Arrangement.of(start)
    for _ in range(_LONGEST_CHAIN):
        if step is None:
            return
        yield step
        step = _step_back(context, step)


def later_arrangements(context: Context, value: Value) -> Iterator[Arrangement]:
    """Yields the value, and then each later one into which it is rearranged, while nothing else reads them."""
    step = Arrangement.of(value)
    while True:
        yield step
        node = read_by(step.value, "Transpose", *VIEWS)
        if node is None or node.inputs[0] is not step.value or node.output.type.shape is None:
            return
        factors = step.factors
        if node.op == "Transpose":
            if (groups := _regroup(factors, step.value.shape)) is None:
                return
            factors = _flatten([groups[axis] for axis in context.get(node, "perm")])
        step = Arrangement(node.output, factors)


def _step_back(context: Context, step: Arrangement) -> Arrangement | None:
    node = step.value.producer
    if node is None or not node.inputs or (source := node.inputs[0]) is None or source.type.shape is None:
        return None
    if node.op in VIEWS:
        return step._replace(value=source)
    if node.op not in ("Transpose", "Expand", "Tile", "Concat", "Split", "Slice", "Gather"):
        return None
    if (groups := _regroup(step.factors, step.value.shape)) is None:
        return None
    if node.op == "Transpose":
        perm = context.get(node, "perm")
        return Arrangement(source, _flatten([groups[perm.index(axis)] for axis in range(len(perm))]), step.pick)
    if node.op in ("Expand", "Tile", "Concat"):
        if node.op == "Concat" and any(piece is not source for piece in node.inputs):
            return None
        return _unrepeated(step, source, with_rank(source.shape, len(groups)), step.value.shape)
    if node.op == "Gather" and node.operand(1).type.shape != ():
        return _ungathered(context, step, node)
    if step.pick is not None or (found := _picked(context, node, step.value)) is None:
        return None
    axis, index = found
    groups[axis : axis + (node.op != "Gather")] = [[AxisPart((PICKED,), source.shape[axis])]]
    return Arrangement(source, _flatten(groups), index)


def _unrepeated(step: Arrangement, source: Value, narrow: Shape, wide: Shape) -> Arrangement | None:
    """Undoes a broadcast from `narrow` to `wide`, if it repeats the heads as 0 0 1 1, and not as 0 1 0 1."""
    if (groups := _regroup(step.factors, wide)) is None or any(a not in (1, b) for a, b in zip(narrow, wide)):
        return None
    kept = _flatten([group for group, size in zip(groups, narrow) if size != 1])
    dropped = _flatten([group for group, size in zip(groups, narrow) if size == 1])
    last_head = max((factor.label for factor in kept if factor.label[0] == HEADS), default=())
    is_in_a_row = all(factor.label[0] == HEADS and factor.label > last_head for factor in dropped)
    return Arrangement(source, kept, step.pick) if is_in_a_row else None


def _ungathered(context: Context, step: Arrangement, node: Node) -> Arrangement | None:
    """Undoes a `Gather` that repeats each head, with indices such as 0 0 1 1."""
    (source, indices), axis = node.operands, context.get(node, "axis")
    listed, size = elements(indices), source.shape[axis]
    if not (listed and isinstance(size, int) and 0 < size <= len(listed)):
        return None
    times = len(listed) // size
    if listed != tuple(index // times for index in range(size * times)):
        return None
    before, after = source.shape[: axis + 1], source.shape[axis + 1 :]
    return _unrepeated(step, source, (*before, 1, *after), (*before, times, *after))


def _picked(context: Context, node: Node, value: Value) -> tuple[int, int] | None:
    """The axis and the index, if the value is one of several entries along an axis of the node's input."""
    if node.op != "Gather":
        piece = piece_of(context, value)
        is_entry = piece and len(piece.positions) == 1 and piece.whole.shape[piece.axis] != 1
        return (piece.axis, piece.positions[0]) if piece and is_entry else None
    axis, index = context.get(node, "axis"), scalar(node.operand(1))
    size = node.operand().shape[axis]
    is_entry = index is not None and isinstance(size, int) and size > 1 and -size <= index < size
    return (axis, index % size) if is_entry else None


def _regroup(factors: Sequence[AxisPart], shape: Shape) -> Groups | None:
    """Assigns the factors to the axes of a shape. A factor is split where an axis ends inside it."""
    parts = common_factors(tuple([factor.size for factor in factors]), shape)
    if parts is None:
        return None
    groups: Groups = [[] for _ in shape]
    for index, run in groupby(parts, attrgetter("before")):
        pieces, label = list(run), factors[index].label
        for number, piece in enumerate(pieces):
            groups[piece.after].append(AxisPart((*label, number) if len(pieces) > 1 else label, piece.size))
    return groups


def _flatten(groups: Groups) -> list[AxisPart]:
    return [factor for group in groups for factor in group]
