"""Sequences and optional values."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright.ir import Type, container_type, tensor_type
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.contents import BOOL, FLOAT, INT64, filled
from onnxwright.ops.lattice import VARIES, any_item, common
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules.joining import concatenated, pieces

MAX_ITEMS = 256
"""The items of a longer sequence are not followed one by one."""


def _sequence(items: Sequence[Type], elem_type: int) -> Type:
    element = common(items) if items else tensor_type(elem_type, None)
    return container_type("sequence", element, tuple(items) if len(items) <= MAX_ITEMS else None)


def _position(call: Call, index: int, default: int, last: int) -> int | None:
    """The position in the sequence that an input gives, if that and the items are known."""
    items, position = call.input().items, call.scalar(index) if call.has(index) else default
    if items is None or not isinstance(position, int):
        return None
    call.require(-len(items) <= position <= last, f"there is no position {position} among {len(items)} items")
    return position + len(items) if position < 0 else position


@shape_rule("SequenceEmpty")
def empty(call: Call) -> Type:
    return _sequence((), call.attrs.get("dtype", FLOAT))


@shape_rule("SequenceConstruct")
def construct(call: Call) -> Type:
    return _sequence(call.given, call.elem_type)


@shape_rule("SequenceLength")
def length(call: Call) -> Type:
    items = call.input().items
    return filled(INT64, (), None if items is None else [len(items)])


@shape_rule("SequenceAt")
def item_at(call: Call) -> Type:
    items = call.input().items or ()
    position = _position(call, 1, 0, len(items) - 1)
    return any_item(call.input(), call.fresh) if position is None else items[position]


@shape_rule("SequenceInsert")
def insert(call: Call) -> Type:
    sequence, item = call.input(), call.input(1)
    items = sequence.items or ()
    position = _position(call, 2, len(items), len(items))
    if position is not None:
        return _sequence([*items[:position], item, *items[position:]], item.elem_type)
    return container_type("sequence", item if sequence.items == () else common([sequence.element, item]))


@shape_rule("SequenceErase")
def erase(call: Call) -> Type:
    sequence = call.input()
    items = sequence.items or ()
    position = _position(call, 1, -1, len(items) - 1)
    if position is None:
        return container_type("sequence", sequence.element)
    return _sequence([*items[:position], *items[position + 1 :]], items[0].elem_type)


@shape_rule("SplitToSequence")
def split_to_sequence(call: Call) -> Type:
    x = call.input()
    if x.shape is None or (call.has(1) and call.input(1).shape is None):
        return container_type("sequence", tensor_type(x.elem_type, None))
    axis = call.axis(call.attrs.get("axis", 0), len(x.shape))
    total, keeps = x.shape[axis], call.attrs.get("keepdims", 1)
    if call.has(1) and call.shape(1):
        if call.input(1).values is not None:
            sizes = call.sizes(1)
            call.require_equal(total, sum(sizes))
            return _sequence(pieces(x, axis, sizes), x.elem_type)
        return container_type("sequence", tensor_type(x.elem_type, replaced(x.shape, axis, VARIES)))
    if call.has(1) and not keeps:
        # The specification ignores `keepdims` here, and some releases of onnxruntime do not.
        return container_type("sequence", tensor_type(x.elem_type, None))
    chunk = call.scalar(1) if call.has(1) else 1
    item = tensor_type(x.elem_type, replaced(x.shape, axis, *[1 if chunk == 1 else VARIES] * bool(keeps)))
    if not (isinstance(total, int) and isinstance(chunk, int) and 0 < total <= chunk * MAX_ITEMS):
        return container_type("sequence", item)
    sizes = tuple([min(chunk, total - start) for start in range(0, total, chunk)])
    return _sequence(pieces(x, axis, sizes) if keeps else [item] * total, x.elem_type)


@shape_rule("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Type:
    sequence, axis, stacks = call.input(), call.attrs["axis"], call.attrs.get("new_axis")
    parts = list(sequence.items or [any_item(sequence, call.fresh)])
    if any(part.shape is None for part in parts):
        return tensor_type(parts[0].elem_type, None)
    shapes = [part.shape or () for part in parts]
    axis = call.axis(axis, len(shapes[0]) + bool(stacks))
    if stacks:
        parts = [filled(part.elem_type, (*s[:axis], 1, *s[axis:]), part.values) for part, s in zip(parts, shapes)]
    result = concatenated(call, parts, axis)
    return result if sequence.items else tensor_type(result.elem_type, replaced(result.shape or (), axis, call.fresh()))


@shape_rule("Optional")
def optional(call: Call) -> Type:
    return container_type("optional", call.input() if call.has(0) else None)


@shape_rule("OptionalHasElement")
def has_element(call: Call) -> Type:
    return tensor_type(BOOL, ())


@shape_rule("OptionalGetElement")
def get_element(call: Call) -> Type:
    return any_item(call.input(), call.fresh) if call.input().kind == "optional" else call.input()
