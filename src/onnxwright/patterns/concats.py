"""`Concat` and `Split`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from onnxwright.dim import Dim
from onnxwright.patterns.slices import Cut, cuts_of, sliced, span_of
from onnxwright.rewrite import Declined, Draft, Node, Value, pattern, require
from onnxwright.rewrite.operands import elements


def joined(op: Draft, root: Node, parts: list[Value]) -> Value:
    return parts[0] if len(parts) == 1 else op.rebuild(root, *parts)


@pattern("Concat(x, axis=_)", "Split(x, ...)")
def remove_single_piece(op: Draft, root: Node, x: Value) -> Value | None:
    """A Concat of one input, or a Split into one output, = x"""
    return x if len(root.outputs) == 1 else None


@pattern("Concat(*parts, axis=axis)")
def remove_empty_parts(op: Draft, root: Node, parts: list[Value], axis: int) -> Value | None:
    """Concat(a, empty, b) = Concat(a, b)"""
    # onnxruntime takes an input with no elements in any shape, and exporters rely on that.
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
    # Only the outermost acts, which keeps a long chain linear.
    if not any(_is_nested(op, part, root) for part in parts) or _is_nested(
        op, root.output, next(iter(root.output.uses), root)
    ):
        return None
    flat, pending = [], [(part, root) for part in reversed(parts)]
    while pending:
        part, outer = pending.pop()
        if part.producer and _is_nested(op, part, outer):
            pending += [(value, part.producer) for value in reversed(part.producer.inputs) if value]
        else:
            flat.append(part)
    return joined(op, root, flat)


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
        part, node, count = parts[index], parts[index].producer, 1
        if node is not None and node.op in ("Split", "Slice") and (whole := node.inputs[0]):
            if node.op == "Slice":
                part, count = _adjacent_slices(op, whole, parts, index, axis)
            elif part is node.outputs[0] and parts[index : index + len(node.outputs)] == list(node.outputs):
                part, count = (whole, len(node.outputs)) if op.get(node, "axis") == axis else (part, 1)
        yield part
        index += count


def _adjacent_slices(op: Draft, whole: Value, parts: list[Value], first: int, axis: int) -> tuple[Value, int]:
    """What the slices of `whole` from `parts[first]` on amount to, and how many they are."""
    nodes: list[Node] = []
    spans: list[range] = []
    for index in range(first, len(parts)):
        node = parts[index].producer
        span = node and node.op == "Slice" and node.inputs[0] is whole and span_of(op, node, axis)
        if not node or not span or (spans and spans[-1].stop != span.start):
            break
        nodes.append(node)
        spans.append(span)
    if len(spans) > 1:
        if spans[-1].stop - spans[0].start == whole.shape[axis]:
            return whole, len(spans)
        if all(len(node.output.uses) == 1 for node in nodes):
            return sliced(op, whole, {axis: Cut(spans[0].start, spans[-1].stop)}), len(spans)
    return parts[first], 1


def _offsets(parts: list[Value], axis: int) -> list[Dim]:
    """Where each part starts, and where the last one ends."""
    return list(accumulate([part.shape[axis] for part in parts], initial=0))


def _holder(parts: list[Value], axis: int, low: int, high: int) -> tuple[Value, int]:
    """The part that has these two positions, and its offset."""
    for part, start in zip(parts, _offsets(parts, axis)):
        size = part.shape[axis]
        if isinstance(start, int) and isinstance(size, int) and start <= low and high < start + size:
            return part, start
    raise Declined("it reads from several parts")


def _same_shape(result: Value, root: Node) -> Value:
    """A part with no elements may have any shape."""
    require(result.shape == root.output.shape, "the parts may differ in shape")
    return result


@pattern("Slice(whole := Concat(*parts, axis=axis), ...)", shared=True)
def slice_of_concat(op: Draft, root: Node, whole: Value, parts: list[Value], axis: int) -> Value | None:
    """Slice(Concat(a, b)) = Slice(a), where it reads from a alone"""
    cuts = cuts_of(op, root)
    if axis not in cuts or not all(cut.is_constant for cut in cuts.values()):
        return None
    cut, size = cuts.pop(axis), root.output.shape[axis]
    if cut.step == 1:
        start = cut.start if cut.start >= 0 else whole.shape[axis] + cut.start
        for part, offset in zip(parts, _offsets(parts, axis)):
            if offset == start and part.shape[axis] == size:
                return _same_shape(sliced(op, part, cuts), root)
    taken = cut.positions(whole.shape[axis])
    require(taken, "the slice is empty")
    part, offset = _holder(parts, axis, *sorted((taken[0], taken[-1])))
    cuts[axis] = Cut.of(range(taken.start - offset, taken.stop - offset, taken.step))
    return _same_shape(sliced(op, part, cuts), root)


@pattern("Gather(whole := Concat(*parts, axis=axis), indices, axis=axis)", shared=True)
def gather_of_concat(
    op: Draft, root: Node, whole: Value, parts: list[Value], indices: Value, axis: int
) -> Value | None:
    """Gather(Concat(a, b), i) = Gather(a, i), where it reads from a alone"""
    taken, size = elements(indices), whole.shape[axis]
    if not taken or root.output.type.values is not None or not isinstance(size, int):
        return None
    taken = tuple([index + size if index < 0 else index for index in taken])
    part, offset = _holder(parts, axis, min(taken), max(taken))
    moved = op.Reshape(op.constant([index - offset for index in taken], indices.elem_type), list(indices.shape))
    return _same_shape(op.rebuild(root, part, moved), root)


@pattern("Split(Concat(*parts, axis=axis), ..., axis=axis)", shared=True)
def split_of_concat(op: Draft, root: Node, parts: list[Value]) -> list[Value] | None:
    """Split(Concat(a, b)) = a, b, where it cuts at the seams"""
    return parts if [part.shape for part in parts] == [piece and piece.shape for piece in root.outputs] else None


@pattern("Split(x, ..., axis=axis)")
def split_to_slice(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """A Split of which one piece is read = Slice"""
    pieces = [piece for piece in root.outputs if piece]
    read = [index for index, piece in enumerate(pieces) if piece.uses]
    if len(read) != 1 or len(pieces) != len(root.outputs):
        return None
    cut = Cut(*_offsets(pieces, axis)[read[0] : read[0] + 2])
    require(cut.is_constant and isinstance(x.shape[axis], int), "the sizes are only known at run time")
    return {pieces[read[0]]: sliced(op, x, {axis: cut})}
