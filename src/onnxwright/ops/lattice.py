"""Combining two types: of values that are equal, and of values of which either may turn up."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from onnxwright.dim import Dim, Expr, anonymous, symbols
from onnxwright.ir import UNKNOWN, Type, container_type, tensor_type
from onnxwright.ops.call import cost
from onnxwright.ops.contents import filled, is_small

VARIES = anonymous("varies")
"""In the `element` type of a sequence, this marks a size in which the items may differ. No tensor's type has it."""


def meet(known: Type, other: Type) -> Type:
    """All that is known of a value that has both types. It is `known` itself unless `other` says more."""
    if known is other or other.kind != known.kind:
        return other if known is UNKNOWN else known
    if known.kind != "tensor":
        element = meet(known.element, other.element) if known.element and other.element else None
        items = other.items if known.items is None else known.items
        if items and other.items and len(items) == len(other.items):
            items = tuple(map(meet, items, other.items))
        return container_type(known.kind, element or known.element or other.element, items)
    elem_type = known.elem_type or other.elem_type
    if known.shape is None:
        return tensor_type(elem_type, other.shape, other.values if other.elem_type == elem_type else None)
    if other.shape is None or len(known.shape) != len(other.shape) or other.elem_type not in (0, elem_type):
        return tensor_type(elem_type, known.shape, known.values)
    shape, values = tuple(map(_better, known.shape, other.shape)), known.values
    if other.values is not None and other.shape == shape:
        values = other.values if values is None else tuple(map(_better, values, other.values))
    return tensor_type(elem_type, shape, values)


def _better(known: Any, other: Any) -> Any:
    if type(known) is Expr and known is not other and isinstance(other, int | Expr):
        return other if cost(other) < cost(known) else known
    return other if known is None else known


def join(a: Type, b: Type, either: Callable[[Dim, Dim], Dim]) -> Type:
    """What holds for a value of either type. `either` gives the size that stands for two different ones."""
    if a is b:
        return a
    if a.kind != b.kind:
        return UNKNOWN
    if a.kind != "tensor":
        items = None
        if a.items is not None and b.items is not None and len(a.items) == len(b.items):
            items = tuple([join(x, y, either) for x, y in zip(a.items, b.items)])
        if a.kind != "sequence":
            return container_type(a.kind, a.element and b.element and join(a.element, b.element, either))
        elements = [side.element for side in (a, b) if side.items != ()]
        return container_type(a.kind, common(elements or [a.element]), items)
    elem_type = a.elem_type or b.elem_type
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return tensor_type(elem_type, None)
    shape = tuple([x if x == y else either(x, y) for x, y in zip(a.shape, b.shape)])
    if a.values is None or b.values is None or not (a.shape == b.shape and is_small(shape)):
        return tensor_type(elem_type, shape)
    return filled(elem_type, shape, [x if x == y else None for x, y in zip(a.values, b.values)])


def common(items: Sequence[Type | None]) -> Type | None:
    """The `element` type of a sequence with these items."""
    result, *others = dict.fromkeys(items)
    for item in others:
        result = result and item and join(result, item, lambda a, b: VARIES)
    return result


def forget(known: Type, stale: Container[Expr], fresh: Callable[[], Dim]) -> Type:
    """The type with new symbols in place of all sizes that depend on the `stale` symbols."""

    def is_stale(size: Any) -> bool:
        if isinstance(size, int | Expr):
            return any(name in stale for name in symbols(size))
        return not isinstance(size, float)

    if known.kind != "tensor":
        element = known.element and forget(
            known.element, stale, (lambda: VARIES) if known.kind == "sequence" else fresh
        )
        return container_type(
            known.kind, element, known.items and tuple([forget(x, stale, fresh) for x in known.items])
        )
    if known.shape is None:
        return known
    shape = tuple([fresh() if is_stale(size) else size for size in known.shape])
    return filled(known.elem_type, shape, known.values and [None if is_stale(x) else x for x in known.values])


def any_item(sequence: Type, fresh: Callable[[], Dim]) -> Type:
    return forget(sequence.element, (VARIES,), fresh) if sequence.element else UNKNOWN
