"""Sequences and optional values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxwright.ir import Array, Type, container_type, tensor_type
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.contents import BOOL, FLOAT, INT64, filled
from onnxwright.ops.families.joining import concatenated, pieces, split_ranges
from onnxwright.ops.kernels import along, axis_of, kernel
from onnxwright.ops.lattice import VARIES, any_item, common
from onnxwright.ops.registry import shape_rule

MAX_ITEMS = 256
"""The items of a longer sequence are not followed one by one."""


# Shapes and axes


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
def infer_empty(call: Call) -> Type:
    return _sequence((), call.attrs.get("dtype", FLOAT))


@shape_rule("SequenceConstruct")
def infer_construct(call: Call) -> Type:
    return _sequence(call.given, call.elem_type)


@shape_rule("SequenceLength")
def infer_length(call: Call) -> Type:
    items = call.input().items
    return filled(INT64, (), None if items is None else [len(items)])


@shape_rule("SequenceAt")
def infer_item_at(call: Call) -> Type:
    items = call.input().items or ()
    position = _position(call, 1, 0, len(items) - 1)
    return any_item(call.input(), call.fresh) if position is None else items[position]


@shape_rule("SequenceInsert")
def infer_insert(call: Call) -> Type:
    sequence, item = call.input(), call.input(1)
    items = sequence.items or ()
    position = _position(call, 2, len(items), len(items))
    if position is not None:
        return _sequence([*items[:position], item, *items[position:]], item.elem_type)
    return container_type("sequence", item if sequence.items == () else common([sequence.element, item]))


@shape_rule("SequenceErase")
def infer_erase(call: Call) -> Type:
    sequence = call.input()
    items = sequence.items or ()
    position = _position(call, 1, -1, len(items) - 1)
    if position is None:
        return container_type("sequence", sequence.element)
    return _sequence([*items[:position], *items[position + 1 :]], items[0].elem_type)


@shape_rule("SplitToSequence")
def infer_split_to_sequence(call: Call) -> Type:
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
def infer_concat_from_sequence(call: Call) -> Type:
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
def infer_optional(call: Call) -> Type:
    return container_type("optional", call.input() if call.has(0) else None)


@shape_rule("OptionalHasElement")
def infer_has_element(call: Call) -> Type:
    return tensor_type(BOOL, ())


@shape_rule("OptionalGetElement")
def infer_get_element(call: Call) -> Type:
    return any_item(call.input(), call.fresh) if call.input().kind == "optional" else call.input()


# Kernels


@kernel("SequenceEmpty")
def empty(*, dtype: int = 0) -> list[Array]:
    return []


@kernel("SequenceConstruct")
def construct(*items: Array) -> list[Array]:
    return list(items)


@kernel("SequenceLength")
def length(items: list[Array]) -> Array:
    return np.array(len(items), np.int64)


@kernel("SequenceAt")
def at(items: list[Array], position: Array) -> Array:
    return items[int(position.item())]


@kernel("SequenceInsert")
def insert(items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    index = len(items) if position is None else position.item()
    if abs(index) > len(items):
        raise IndexError(f"position {index} is out of range for a sequence of {len(items)}")
    return [*items[:index], item, *items[index:]]


@kernel("SequenceErase")
def erase(items: list[Array], position: Array | None = None) -> list[Array]:
    result = list(items)
    del result[-1 if position is None else position.item()]
    return result


@kernel("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if split is not None and split.ndim:
        parts = split_ranges(size, split, len(split))
    else:
        step = 1 if split is None else split.item()
        parts = [range(start, start + step) for start in range(0, size, step)]
    items = [x[along(axis, slice(part.start, part.stop))] for part in parts]
    return items if keepdims or split is not None else [item.squeeze(axis) for item in items]


@kernel("ConcatFromSequence")
def concat_from_sequence(items: list[Array], *, axis: int, new_axis: int) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


@kernel("Optional")
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def has_element(value: Any = None) -> Array:
    return np.array(value is not None)


@kernel("OptionalGetElement")
def get_element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
