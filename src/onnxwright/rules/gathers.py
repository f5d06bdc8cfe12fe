"""Replaces a `Gather`, `GatherND` or `ScatterND` whose indices only count up, which is how exporters write slicing."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.parameters import elements
from onnxwright.analysis.progressions import Progressions, read_indices
from onnxwright.analysis.slices import Cut
from onnxwright.analysis.views import fixed_size
from onnxwright.dim import Dim, product
from onnxwright.ir import Shape
from onnxwright.ops.spelling import END
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Const, Declined, Draft, Node, Value, pattern, require
from onnxwright.rewrite.views import constant_view, require_view, sliced
from onnxwright.rules.views import VIEW

_MAX_COPIES = 16
"""A `Concat` copies all the data, so it beats `ScatterND` only if at least one in this many elements is written."""


def _progression(indices: Value, size: Dim) -> range | None:
    """Constant indices as a range, if they ascend in even steps along a static axis."""
    listed = elements(indices)
    if not listed or not isinstance(size, int) or not all(-size <= index < size for index in listed):
        return None
    listed = tuple([index % size for index in listed])
    step = listed[1] - listed[0] if len(listed) > 1 else 1
    taken = range(listed[0], listed[-1] + 1, max(step, 1))
    return taken if tuple(taken) == listed else None


@pattern("Gather(x, indices, axis=axis)")
def gather_to_slice(op: Draft, root: Node, x: Value, indices: Const, axis: int) -> Value | None:
    """Gather(x, [2, 3, 4]) = Slice(x), and a view where it takes the whole axis

    A slice copies whole runs of elements, and merges with the slices and splits beside it.
    """
    shape = root.output.shape
    if root.output.type.values is not None or not (taken := _progression(indices, x.shape[axis])):
        return None
    if len(taken) == x.shape[axis]:
        return constant_view(op, x, shape)
    return sliced(op, x, {axis: Cut.of(taken)}) if indices.rank == 1 else None


@pattern(f"{VIEW}(Gather(x, index, axis=axis), ...)")
def gather_and_view_to_slice(op: Draft, root: Node, x: Value, index: Const, axis: int) -> Value | None:
    """Unsqueeze(Gather(x, i)) = Slice(x), where the Unsqueeze restores the axis that the Gather removed"""
    if root.output.shape != (*x.shape[:axis], 1, *x.shape[axis + 1 :]) or root.output.type.values is not None:
        return None
    taken = None if index.rank else _progression(index, x.shape[axis])
    return sliced(op, x, {axis: Cut.of(taken)}) if taken else None


@pattern("Gather(Gather(x, first, axis=axis), second, axis=outer)")
def merge_gathers(op: Draft, x: Value, first: Const, second: Const, axis: int, outer: int) -> Value:
    """Gather(Gather(x, i), j) = Gather(x, i[j])"""
    require(axis <= outer < axis + first.rank, "they work on different axes")
    indices = op.Gather(first, second, axis=outer - axis)
    require(indices.const, "an index is out of range")
    return op.Gather(x, indices, axis=axis)


@pattern("Gather(table, part := Slice(indices, starts, ends, ...), axis=0)", opset=10)
def slice_gathered_table(op: Draft, part: Node, table: Const, indices: Const, starts: Value, ends: Value) -> Value:
    """Gather(table, Slice(constant)) = Slice(Gather(table, constant)), as for position embeddings

    The lookup then has constant indices, and is done ahead of time.
    """
    listed, count = read_indices(indices).ravel(), table.shape[0] if table.shape else 0
    require(listed.min() >= 0 and op.proves_ge(count, int(listed.max()) + 1), "an index is out of range")
    is_all = count == listed.size and (listed == np.arange(listed.size)).all()
    rows = require_view(op, table, (*indices.shape, *table.shape[1:])) if is_all else op.Gather(table, indices)
    axes = op.get(part, "axes")
    return op.Slice(rows, starts, ends, axes and op.constant(axes, starts.elem_type), part.input(4))


def _leading_block(
    op: Draft, progressions: Progressions, x: Value, axis: int, counts: list[Dim], shape: Shape
) -> Value:
    """The first `counts` positions on the axes from `axis` on, in `shape`. Only the last axis may be cut short."""
    *outer, last = counts
    end = axis + len(outer)
    require(tuple(outer) == x.shape[axis:end], "an outer axis is not taken whole")
    if last == x.shape[end]:
        return require_view(op, x, shape)
    counter = progressions.counter(last)
    if counter is None:
        counter = op.constant(np.arange(fixed_size(last, "the elements that no range counts"), dtype=np.int64))
    if op.proves_ge(x.shape[end], last) or all(op.proves_ge(size, 1) for size in outer):
        return require_view(op, op.Gather(x, counter, axis=end), shape)
    # On an empty batch the original has no indices, so it runs however short the axis is. A Gather would fail.
    return op.view(op.Slice(x, starts=[0], ends=op.Shape(counter), axes=[end]), shape, counter)


@pattern("Gather(data, indices := (Range | Add | Unsqueeze | Reshape)(...), axis=axis)", shared=True)
def remove_counting_gather(op: Draft, root: Node, data: Value, indices: Value, axis: int) -> Value | None:
    """Gather(Flatten(x), i * columns + j) = x[i, j], which is a view where i and j count through their axes

    Exporters build attention masks in this way. The nodes that compute the indices go too.
    """
    progressions, shape = Progressions(op), root.output.shape
    progression = progressions.of(indices)
    moving = [(size, stride) for size, stride in zip(indices.shape, progression.strides) if size != 1]
    if progression.offset != 0 or not moving or moving[-1][1] != 1:
        return None
    counts, strides = map(list, zip(*moving))
    sizes = [*counts[:-1], strides[-2]] if len(moving) > 1 else counts
    require(strides == [product(sizes[index + 1 :]) for index in range(len(sizes))], "the indices skip or repeat")
    require(product(sizes) == data.shape[axis] and op.proves_ge(sizes[-1], 0), "the indices stop short")
    node = data.producer
    source = node.inputs[0] if node and node.op in VIEWS and node.inputs[0] else data
    if sizes != counts:
        unfolded = (*data.shape[:axis], *sizes, *[size for size in data.shape[axis + 1 :] if size != 1])
        return _leading_block(op, progressions, require_view(op, source, unfolded), axis, counts, shape)
    return require_view(op, source, shape)


@pattern("GatherND(x, indices)")
def remove_counting_gather_nd(op: Draft, root: Node, x: Value, indices: Value) -> Value:
    """GatherND(x, every index in order) = a view of x

    Exporters build attention masks in this way. The nodes that compute the indices go too.
    """
    progressions, shape = Progressions(op), root.output.shape
    box = progressions.box(indices)
    require(all(start == 0 for start, _ in box), "the indices do not start at 0")
    return _leading_block(op, progressions, x, 0, [count for _, count in box], shape)


def _assigned(op: Draft, data: Value, indices: Value, updates: Value) -> tuple[int | None, Dim, Value]:
    """Reads `data[..., start:end, ...] = updates`. Returns the axis, the start, and the updates in the data's rank."""
    box = Progressions(op).box(indices)
    require(len(box) <= data.rank, "there are more indices than axes")
    partial = [axis for axis, span in enumerate(box) if span != (0, data.shape[axis])]
    require(len(partial) <= 1, "several axes are written in part")
    block = require_view(op, updates, (*[count for _, count in box], *data.shape[len(box) :]))
    return (partial[0], box[partial[0]][0], block) if partial else (None, 0, block)


@pattern("ScatterND(data, indices, updates)")
def scatter_to_concat(op: Draft, data: Value, indices: Value, updates: Value) -> Value | None:
    """ScatterND(d, a block of indices, u) = u where that is all of d, and else a Concat of u with the rest of d

    This is how exporters write assignment to a slice. The nodes that compute the indices go too.
    """
    axis, start, block = _assigned(op, data, indices, updates)
    if axis is None:
        return block
    size, count = data.shape[axis], block.shape[axis]
    if not (isinstance(start, int) and isinstance(count, int) and isinstance(size, int)):
        raise Declined("the block is only known at run time")
    start += size if start + count <= 0 else 0
    require(0 <= start <= size - count, "the block wraps around")
    require(indices.const is None and all(node.op == "ScatterND" for node in indices.uses), "the indices would stay")
    require(indices.shape[-1] == data.rank and size <= _MAX_COPIES * count, "it writes long rows, or few elements")
    before = [sliced(op, data, {axis: Cut(0, start)})] if start else []
    after = [sliced(op, data, {axis: Cut(start + count, END)})] if start + count < size else []
    return op.Concat(*before, block, *after, axis=axis)


@pattern("And(GreaterOrEqual(positions, least), mask)", shared=True)
def remove_true_comparison(op: Draft, positions: Value, least: int, mask: Value) -> Value:
    """And(Range(0, n) >= 0, mask) = Expand(mask)

    Exported attention masks contain this comparison, which is always true.
    """
    progression = Progressions(op).of(positions)
    require(
        op.proves_ge(progression.offset, least) and all(op.proves_ge(s, 0) for s in progression.strides),
        "it may be false",
    )
    return op.Expand(mask, op.Shape(positions))


@pattern("Range(0, limit, step) + shift")
def shift_range(op: Draft, limit: Value, step: Value, shift: Value) -> Value | None:
    """Range(0, n) + k = Range(k, n + k), for sizes n and k

    The addition is then done on one number, and not on each element.
    """
    sizes = [*(limit.type.values or (None,)), *(shift.type.values or (None,))]
    if shift.elem_type != TensorProto.INT64 or shift.shape or limit.shape or None in sizes:
        return None
    require(all(op.proves_ge(size, 0) for size in sizes), "a bound is no size")
    require(not any(isinstance(size, int) and size >= 2**31 for size in sizes), "the sum may overflow")
    return op.Range(shift, op.Add(limit, shift), step)
