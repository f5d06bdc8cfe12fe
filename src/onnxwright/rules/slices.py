"""Removes and merges `Slice` and `Pad` nodes."""

from __future__ import annotations

from collections.abc import Iterable
from math import copysign
from operator import add

from onnx import TensorProto

from onnxwright.analysis.neighbours import require_not_dequantized
from onnxwright.analysis.slices import Cut, cuts_of, margins_of, slice_entries, span_of
from onnxwright.dim import Dim
from onnxwright.ir import Graph
from onnxwright.ops.spelling import END
from onnxwright.rewrite import Declined, Draft, Ints, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import sliced


@pattern("Slice(x, ...)")
def remove_slice(op: Draft, root: Node, x: Value) -> Value | None:
    """Slice(x) = x, where it takes every element in order"""
    if x.type.shape is None:
        bounds = zip(op.get(root, "starts"), op.get(root, "ends"))
        return x if all(pair == (0, END) for pair in bounds) and set(op.get(root, "steps") or ()) <= {1} else None
    return x if x.shape == root.output.shape and not cuts_of(op, root) else None


@pattern("Slice(x, starts, ends, ...)", opset=10)
def fix_slice_bounds(op: Draft, root: Node, x: Value, starts: Value, ends: Value) -> Value | None:
    """Slice(x, computed) = Slice(x, constant), where each bound is a fixed distance from an end of its axis

    The bounds are then no longer computed in each run, and other patterns can see which part is read.
    """
    if starts.const and ends.const:
        return None
    cuts = cuts_of(op, root)
    for axis, (start, end, step) in cuts.items():
        require(step > 0, "it runs backwards")
        cuts[axis] = Cut(_constant_bound(op, start, x.shape[axis]), _constant_bound(op, end, x.shape[axis]), step)
    return sliced(op, x, cuts)


def _constant_bound(op: Draft, bound: Dim | None, size: Dim) -> int:
    if isinstance(bound, int):
        return bound
    if bound is not None:
        if op.proves_ge(bound, size):
            return END
        # A negative bound counts from the end: for n = 2, n - 3 is position 1 and -3 is position 0. n - 2 is safe.
        if isinstance(back := bound - size, int) and (back >= -2 or op.proves_ge(bound, 0)):
            return back
    raise Declined("a bound is only known at run time")


@pattern("Slice(inner := Slice(x, ...), ...)", shared=True)
def merge_slices(op: Draft, root: Node, inner: Node, x: Value) -> Value:
    """Slice(Slice(x)) = Slice(x)

    The elements are then copied once. The inner slice is removed when nothing else reads it.
    """
    first, second = cuts_of(op, inner), cuts_of(op, root)
    if not all(cut.is_constant for cut in (*first.values(), *second.values())):
        return _join_computed(op, x, inner, root)
    # The pieces of a shared slice may yet become a `Split` of it.
    require(len(inner.output.uses) == 1 or first.keys().isdisjoint(second), "the first slice has another consumer")
    for axis, cut in second.items():
        first[axis] = first[axis].then(cut, x.shape[axis]) if axis in first else cut
    return sliced(op, x, first)


def _join_computed(op: Draft, x: Value, *nodes: Node) -> Value:
    """Merges slices with computed bounds. That saves a copy of the data, and adds a `Concat` that all layers share."""
    require(len(nodes[0].output.uses) == 1, "the first slice has another consumer")
    axes: list[int] = []
    steps: list[int] = []
    for node in nodes:
        listed = op.get(node, "axes") or range(len(slice_entries(op, node, "starts")))
        axes += listed
        steps += op.get(node, "steps") or [1] * len(listed)
    require(len(set(axes)) == len(axes), "computed bounds share an axis")
    pairs = [[value for node in nodes if (value := node.inputs[index])] for index in (1, 2)]
    require(all(value.elem_type == TensorProto.INT64 for pair in pairs for value in pair), "a bound is not int64")
    require(any(all(value.const for value in pair) for pair in pairs), "both starts and ends are computed")
    return op.Slice(x, *[op.Concat(*pair, axis=0) for pair in pairs], axes, steps)


def _first_slices(op: Draft) -> dict[tuple[Value, Graph], Node]:
    """For each value and graph, the first of its slices that the pattern was tried on."""
    return {}


@pattern("Slice(x, ...)", stage=Stage.LATE)
def slices_to_split(op: Draft, root: Node, x: Value) -> dict[Value, Value] | None:
    """Slices that together cover one axis of a tensor, without overlap = the pieces of one Split"""
    if len(x.uses) < 2 or x.type.values is not None or x.const:
        return None
    # The pattern runs on only one of the slices, so that many of them take linear time.
    firsts = op.state(_first_slices)
    first = firsts.get((x, root.graph))
    if first is not None and first is not root and first.alive:
        return None
    firsts[x, root.graph] = root
    require_not_dequantized(x)
    siblings = (node for node in x.uses if node.op == "Slice" and node.graph is root.graph and node.inputs[0] is x)
    nodes = sorted(siblings, key=lambda node: node.position)
    for axis, size in enumerate(x.shape):
        shorter = [node for node in nodes if node.output.type.shape and node.output.shape[axis] != size]
        spans = {span: node.output for node in shorter if (span := span_of(op, node.output, axis))}
        if isinstance(size, int) and (cover := _finest_cover(spans, size)):
            pieces = op.Split(x, split=list(map(len, cover)), axis=axis, outputs=len(cover))
            return {spans[span]: piece for span, piece in zip(cover, pieces)}
    raise Declined("the slices leave a gap")


def _finest_cover(spans: Iterable[range], size: int) -> list[range]:
    """The longest chain of spans that follow each other from 0 to `size`, or an empty list if there is no chain."""
    counts, last = {0: 0}, {}
    for span in sorted(spans, key=lambda span: span.start):
        if counts.get(span.start, -1) >= counts.get(span.stop, 0):
            counts[span.stop], last[span.stop] = counts[span.start] + 1, span
    cover = []
    while size in last:
        cover.append(last[size])
        size = last[size].start
    return cover[::-1]


@pattern("Pad(x, ..., pads=pads)")
def remove_pad(op: Draft, x: Value, pads: Ints) -> Value | None:
    """Pad(x) = x, where all pads are 0"""
    return None if any(pads) else x


@pattern("Pad(inner := Pad(x, ..., mode='constant'), ..., mode='constant')")
def merge_pads(op: Draft, root: Node, inner: Node, x: Value) -> Value:
    """Pad(Pad(x)) = Pad(x), where both add the same constant"""
    require(x.elem_type != TensorProto.STRING, "the constants are text")
    a, b = (0 if fill is None else fill for fill in (op.get(inner, "value"), op.get(root, "value")))
    require(a == b and copysign(1, a) == copysign(1, b), "the constants differ")
    first, second = margins_of(op, inner, x.shape), margins_of(op, root, x.shape)
    require(min(first + second, default=0) >= 0, "one of them crops")
    fill = root.input(2) if op.opset >= 11 else b
    return op.Pad(x, pads=list(map(add, first, second)), value=fill)


@pattern("Slice(inner := Pad(x, ...), ...)", shared=True)
def remove_sliced_padding(op: Draft, root: Node, inner: Node, x: Value) -> Value | None:
    """Slice(Pad(x)) = x, where the Slice removes exactly the padding"""
    if root.output.shape != x.shape:
        return None
    margins, cuts = margins_of(op, inner, x.shape), cuts_of(op, root)
    require(min(margins, default=0) >= 0, "the padding crops")
    require(all((cut.start, cut.step) == (margins[axis], 1) for axis, cut in cuts.items()), "it takes some padding")
    return x
