"""Removes and merges `Concat` nodes, and reads from their parts directly where that is enough."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from onnxwright.analysis.parameters import elements
from onnxwright.analysis.slices import Cut, cuts_of, span_of
from onnxwright.ir import Type
from onnxwright.rewrite import Const, Draft, Node, Value, pattern, require
from onnxwright.rewrite.views import sliced

_WIDE = 64


def joined(op: Draft, root: Node, parts: list[Value]) -> Value:
    return parts[0] if len(parts) == 1 else op.rebuild(root, *parts)


@pattern("Concat(x, axis=_)", "Split(x, ...)")
def remove_single_piece(op: Draft, root: Node, x: Value) -> Value | None:
    """Concat(x) = x, and Split(x) = x where it has one output"""
    return x if len(root.outputs) == 1 else None


@pattern("Concat(*parts, axis=axis)")
def remove_empty_parts(op: Draft, root: Node, parts: list[Value], axis: int) -> Value | None:
    """Concat(a, empty, b) = Concat(a, b)"""
    # Runtimes take an input with no elements in any shape, and exporters rely on that.
    kept = [part for part in parts if part.type.shape is None or part.shape[axis : axis + 1] != (0,)]
    if len(kept) in (0, len(parts)):
        return None
    result = joined(op, root, kept)
    require(result.shape == root.output.shape, "the empty input may decide the shape")
    return result


def _is_nested(op: Draft, part: Value, outer: Node) -> bool:
    inner = part.producer
    if inner is None or not inner.op == outer.op == "Concat" or inner.graph is not outer.graph:
        return False
    return len(part.uses) == 1 and part.uses[outer] >= 0 and op.get(inner, "axis") == op.get(outer, "axis")


@pattern("Concat(*parts, axis=_)")
def merge_concats(op: Draft, root: Node, parts: list[Value]) -> Value | None:
    """Concat(a, Concat(b, c)) = Concat(a, b, c)"""
    if not any(_is_nested(op, part, root) for part in parts):
        return None
    # To keep long chains linear, only the outermost merges, and one that may yet be nested skips wide parts.
    readers = [reader for reader in root.output.uses if reader.op == "Concat"]
    if any(_is_nested(op, root.output, reader) for reader in readers):
        return None
    flat, pending = [], [(part, root) for part in reversed(parts)]
    while pending:
        part, outer = pending.pop()
        if (inner := part.producer) and _is_nested(op, part, outer) and not (readers and len(inner.inputs) > _WIDE):
            pending += [(value, inner) for value in reversed(inner.inputs) if value]
        else:
            flat.append(part)
    return None if flat == parts else joined(op, root, flat)


@pattern("Concat(*parts, axis=axis)")
def rejoin_pieces(op: Draft, root: Node, parts: list[Value], axis: int) -> Value | None:
    """Concat(Split(x)) = x, and a Concat of adjacent slices is one slice"""
    if root.output.type.values is not None:
        return None
    rejoined = list(_rejoined(op, parts, axis))
    return joined(op, root, rejoined) if len(rejoined) < len(parts) else None


def _rejoined(op: Draft, parts: list[Value], axis: int) -> Iterator[Value]:
    index = 0
    while index < len(parts):
        node, count = parts[index].producer, 1
        whole = node.inputs[0] if node and node.op in ("Split", "Slice") else None
        if node and whole and node.op == "Slice" and (spans := _adjacent_spans(op, whole, parts, index, axis)):
            count, cut = len(spans), Cut(spans[0].start, spans[-1].stop)
            if cut.end - cut.start == whole.shape[axis]:
                yield whole
            elif count > 1 and all(len(part.uses) == 1 for part in parts[index : index + count]):
                yield sliced(op, whole, {axis: cut})
            else:
                yield from parts[index : index + count]
        elif node and whole and node.op == "Split" and _has_all_pieces(op, node, parts, index, axis):
            count = len(node.outputs)
            yield whole
        else:
            yield parts[index]
        index += count


def _has_all_pieces(op: Draft, split: Node, parts: list[Value], first: int, axis: int) -> bool:
    pieces = split.outputs
    is_run = parts[first] is pieces[0] and parts[first : first + len(pieces)] == list(pieces)
    return is_run and op.get(split, "axis") == axis


def _adjacent_spans(op: Draft, whole: Value, parts: list[Value], first: int, axis: int) -> list[range]:
    """The positions that the parts from `first` on take of `whole`, as long as each starts where the last ends."""
    spans: list[range] = []
    for index in range(first, len(parts)):
        node = parts[index].producer
        span = node and node.op == "Slice" and node.inputs[0] is whole and span_of(op, node.output, axis)
        if not span or (spans and spans[-1].stop != span.start):
            break
        spans.append(span)
    return spans


class _PartOffsets(dict[tuple[Value, Type], tuple[list[int], int]]):
    """Caches where the parts of each `Concat` start, as far as their sizes are fixed.

    An entry lists the negative offsets, which count from the back, then those from the front, and has the count of the
    negative ones beside the list.
    """

    def __init__(self, op: Draft) -> None:
        super().__init__()

    def part_at(self, concat: Node, axis: int, position: int) -> tuple[Value, int]:
        """The last part known to start at or before a position, and its offset, counted from the same end."""
        key, parts = (concat.output, concat.output.type), concat.operands
        if key not in self:
            sizes: list[Any] = [part.shape[axis] for part in parts]
            back, front = (takewhile(lambda size: type(size) is int, run) for run in (sizes[::-1], sizes[:-1]))
            behind = [-total for total in accumulate(back)]
            self[key] = [*reversed(behind), *accumulate(front, initial=0)], len(behind)
        starts, negatives = self[key]
        index = bisect_right(starts, position) - 1
        require(index >= 0, "it reads from several parts")
        return parts[index - negatives], starts[index]

    def holder(self, concat: Node, axis: int, low: int, high: int) -> tuple[Value, int]:
        """The part that contains both positions, and its offset."""
        part, start = self.part_at(concat, axis, low)
        size = part.shape[axis]
        require(isinstance(size, int) and high < start + size, "it reads from several parts")
        return part, start


def _same_shape(result: Value, root: Node) -> Value:
    """Declines unless the shapes agree, which they need not, since runtimes take an empty part in any shape."""
    require(result.shape == root.output.shape, "the parts may differ in shape")
    return result


@pattern("Slice(concat := Concat(..., axis=axis), ...)", shared=True)
def slice_of_concat(op: Draft, root: Node, concat: Node, axis: int) -> Value | None:
    """Slice(Concat(a, b)) = Slice(a), where it reads from a alone

    The `Concat` is removed once nothing else reads it.
    """
    cuts = cuts_of(op, root)
    if axis not in cuts or not all(cut.is_constant for cut in cuts.values()):
        return None
    offsets, cut, total = op.state(_PartOffsets), cuts.pop(axis), concat.output.shape[axis]
    if isinstance(total, int):
        taken = cut.positions(total)
        require(taken, "the slice is empty")
        part, start = offsets.holder(concat, axis, *sorted((taken[0], taken[-1])))
        if (taken.start, taken.step, len(taken)) != (start, 1, part.shape[axis]) and not len(taken) == part.shape[
            axis
        ] == 1:
            cuts[axis] = Cut.of(range(taken.start - start, taken.stop - start, taken.step))
    else:
        part, start = offsets.part_at(concat, axis, cut.start)
        is_all = (cut.start, cut.step, root.output.shape[axis]) == (start, 1, part.shape[axis])
        require(is_all, "it may read from several parts")
    return _same_shape(sliced(op, part, cuts), root)


@pattern("Gather(concat := Concat(..., axis=axis), indices, axis=axis)", shared=True)
def gather_of_concat(op: Draft, root: Node, concat: Node, indices: Const, axis: int) -> Value | None:
    """Gather(Concat(a, b), i) = Gather(a, i), where it reads from a alone

    The `Concat` is removed once nothing else reads it.
    """
    taken, total = elements(indices), concat.output.shape[axis]
    if not taken or root.output.type.values is not None:
        return None
    if isinstance(total, int):
        taken = tuple([index + total if index < 0 else index for index in taken])
    part, start = op.state(_PartOffsets).holder(concat, axis, min(taken), max(taken))
    return _same_shape(op.rebuild(root, part, np.reshape(taken, indices.tensor.shape) - start), root)


@pattern("Split(Concat(*parts, axis=axis), ..., axis=axis)", shared=True)
def split_of_concat(op: Draft, root: Node, parts: list[Value]) -> list[Value] | None:
    """Split(Concat(a, b)) = a, b, where the pieces have the sizes of the parts"""
    return parts if [part.shape for part in parts] == [piece and piece.shape for piece in root.outputs] else None
