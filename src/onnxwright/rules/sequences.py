"""Replaces a sequence by its tensors, where each of them is known before the model runs."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.rewrite import Declined, Draft, Node, Value, pattern, require
from onnxwright.rewrite.views import constant_view

_EDITS = ("SequenceInsert", "SequenceErase")


def _position(node: Node, default: int | None = None) -> int:
    given = node.input(2 if node.op == "SequenceInsert" else 1)
    position = default if given is None else scalar(given)
    if position is None:
        raise Declined("a position is only known at run time")
    return int(position)


def _items(op: Draft, sequence: Value) -> list[Value]:
    edits = []
    # Inference has checked each position against the length, where it knows the items.
    while (node := sequence.producer) and sequence.type.items is not None and node.op in _EDITS and node.inputs[0]:
        edits.append(node)
        sequence = node.inputs[0]
    if node is None or sequence.type.items is None:
        raise Declined("the items are only known at run time")
    if node.op == "SplitToSequence":
        items = _pieces(op, node)
    else:
        require(node.op in ("SequenceConstruct", "SequenceEmpty"), "the items are only known at run time")
        items = node.operands
    for edit in reversed(edits):
        if edit.op == "SequenceErase":
            del items[_position(edit, -1)]
        else:
            items.insert(_position(edit, len(items)), edit.operand(1))
    return items


def _pieces(op: Draft, node: Node) -> list[Value]:
    x, given, axis, items = node.inputs[0], node.input(1), op.get(node, "axis"), node.output.type.items
    require(items and node.graph is op.graph, "there are no pieces, or they are made outside")
    require(all(reader.op in ("SequenceAt", "ConcatFromSequence", *_EDITS) for reader in node.output.uses), "it stays")
    assert items is not None
    squeezes = given is None and not op.get(node, "keepdims")
    sizes = [1 if squeezes else (item.shape or ())[axis] for item in items]
    is_static = all(isinstance(size, int) for size in sizes)
    require(is_static or (given and given.elem_type == TensorProto.INT64), "the sizes are not int64")
    pieces = op.Split(x, split=sizes if is_static else given, axis=axis, outputs=len(sizes))
    return [op.Squeeze(piece, axes=[axis]) if squeezes else piece for piece in pieces]


@pattern("SequenceAt(sequence, _)")
def resolve_sequence_at(op: Draft, root: Node, sequence: Value) -> dict[Value, Value]:
    """SequenceAt(s, k) = the tensor that was put there, or an output of Split"""
    position, items = _position(root), _items(op, sequence)
    require(-len(items) <= position < len(items), "there is no such item")
    # All readers are replaced at once, so that they share one `Split`.
    readers = (node for node in sequence.uses if node.op == "SequenceAt" and node.graph is root.graph)
    positions = {node.output: scalar(node.inputs[1]) for node in readers if node.inputs[1]}
    return {value: items[at] for value, at in positions.items() if at is not None and -len(items) <= at < len(items)}


@pattern("ConcatFromSequence(sequence, axis=axis, new_axis=stacks)")
def resolve_concat_from_sequence(op: Draft, sequence: Value, axis: int, stacks: int) -> Value:
    """ConcatFromSequence(s) = Concat of the items, each with a new axis if it stacks them"""
    items = _items(op, sequence)
    require(items, "the sequence is empty")
    # A runtime may let an empty item have any other sizes, and ONNX's checker does not in a `Concat`.
    fixed = {(i, size) for item in items for i, size in enumerate(item.type.shape or ()) if isinstance(size, int)}
    axes = [i for i, _ in fixed if stacks or i != axis]
    require(len(axes) == len(set(axes)), "the items do not fit together")
    if stacks:
        # Each item would need an `Unsqueeze`, unless one view of the result adds the axis for all.
        shape = items[0].shape
        if axis < len(shape) and all(item.shape == shape for item in items):
            stacked = constant_view(op, op.Concat(*items, axis=axis), (*shape[:axis], len(items), *shape[axis:]))
            if stacked is not None:
                return stacked
        require(len(items) < 2 or not made_by(sequence, "SequenceConstruct"), "it would take more nodes")
        items = [op.Unsqueeze(item, axes=[axis]) for item in items]
    return op.Concat(*items, axis=axis)
