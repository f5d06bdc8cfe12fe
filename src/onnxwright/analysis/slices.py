"""Reads which part of a tensor a `Slice` or a `Split` takes, and what a `Pad` adds."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by
from onnxwright.dim import Dim
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.spelling import END, NO_END, input_index


class Cut(NamedTuple):
    """The bounds of a `Slice` on one axis, as they are written."""

    start: Any
    end: Any
    step: int = 1

    @property
    def is_constant(self) -> bool:
        return type(self.start) is int and type(self.end) is int

    def positions(self, size: Dim) -> range:
        if not isinstance(size, int) or not self.is_constant:
            raise Declined("a sliced axis or a bound is not static")
        if self.step > 0:
            return range(size)[self.start : None if self.end in NO_END else self.end : self.step]
        require(self.end not in NO_END, "runtimes disagree on this end")
        # Unlike Python, ONNX moves a start that lies before the axis onto its first element.
        return range(size)[max(self.start, -size) : self.end : self.step]

    def then(self, second: Cut, size: Dim) -> Cut:
        """The single cut that equals this one followed by `second`, on an axis of this size. Declines if none does."""
        if isinstance(size, int):
            outer = self.positions(size)
            inner = second.positions(len(outer))
            start, step = outer[inner[0]] if inner else 0, outer.step * inner.step
            return Cut.of(range(start, start + step * len(inner), step))
        require(self.step == 1 and min(self.start, second.start, second.step) >= 0, "the bounds depend on the size")
        if second.end in NO_END:
            end = self.end
        elif self.end in NO_END:
            end = second.end if second.end < 0 else self.start + second.end
        else:
            require((self.end < 0) == (second.end < 0), "the ends count from different sides")
            end = self.end + second.end if self.end < 0 else min(self.end, self.start + second.end)
        require(end not in NO_END or end == self.end, "the end would read as none")
        return Cut(min(self.start + second.start, END), max(-END, min(end, END)), second.step)

    @classmethod
    def of(cls, positions: range) -> Cut:
        if len(positions) <= 1:
            return cls(positions[0], positions[0] + 1) if positions else cls(0, 0)
        end = positions[-1] + (1 if positions.step > 0 else -1)
        return cls(positions.start, end if end >= 0 else -END, positions.step)


def cuts_of(context: Context, node: Node) -> dict[int, Cut]:
    """The bounds of a `Slice` on each axis that it does not take whole. A bound that is not known is None."""
    before, after = node.operand().shape, node.output.shape
    starts, ends = slice_entries(context, node, "starts"), slice_entries(context, node, "ends")
    axes, steps = context.get(node, "axes") or range(len(starts)), context.get(node, "steps") or (1,) * len(starts)
    require(len(set(axes)) == len(starts) and all(steps), "the slice is malformed")
    return {
        axis: cut
        for axis, cut in zip(axes, map(Cut, starts, ends, steps))
        if before[axis] != after[axis] or (cut.step != 1 and before[axis] != 1)
    }


def slice_entries(context: Context, node: Node, name: str) -> tuple[Any, ...]:
    position = input_index(node.op, name, context.opset)
    value = None if position is None else node.input(position)
    if value is None:
        return context.get(node, name) or ()
    count = value.shape[0] if value.rank == 1 else None
    if not isinstance(count, int):
        raise Declined(f"the number of {name} is not known")
    return value.type.values or (None,) * count


class Piece(NamedTuple):
    """Fixed positions on one axis of a tensor."""

    whole: Value
    axis: int
    positions: range


def piece_of(context: Context, value: Value) -> Piece | None:
    """The positions that the value holds, if a `Slice` or a `Split` cuts it from one axis of a fixed size."""
    node = made_by(value, "Slice", "Split")
    if node is None:
        return None
    with suppress(Declined):
        whole = node.operand()
        if node.op == "Split":
            axis, pieces = context.get(node, "axis"), node.outputs[: node.outputs.index(value) + 1]
            sizes = [size for piece in pieces if piece and isinstance(size := piece.shape[axis], int)]
            cuts = {axis: Cut(sum(sizes[:-1]), sum(sizes))} if len(sizes) == len(pieces) else {}
        else:
            cuts = cuts_of(context, node)
        if len(cuts) == 1:
            axis, cut = cuts.popitem()
            return Piece(whole, axis, cut.positions(whole.shape[axis]))
    return None


def span_of(context: Context, value: Value, axis: int) -> range | None:
    """The positions of `piece_of(value)`, if they are adjacent and lie on this axis."""
    piece = piece_of(context, value)
    return piece.positions if piece and piece.axis == axis and piece.positions.step == 1 else None


def margins_of(context: Context, node: Node, shape: Shape) -> list[int]:
    """What a `Pad` adds before each axis, and then after each."""
    pads, margins = context.get(node, "pads"), [0] * (2 * len(shape))
    axes = context.get(node, "axes") or range(len(shape))
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        margins[axis], margins[axis + len(shape)] = before, after
    return margins
