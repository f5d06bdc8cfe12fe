"""What is known of a value before the model runs."""

from __future__ import annotations

from threading import Lock
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

from onnxwright.dim import Dim

Shape: TypeAlias = tuple[Dim, ...]
Kind: TypeAlias = Literal["tensor", "sequence", "optional", "map", "other"]


class Type:
    """Types are interned and immutable: equal types are one object, so they compare and hash in constant time.

    Make one with `tensor_type` or `container_type`.
    """

    __slots__ = ("__weakref__", "elem_type", "element", "items", "kind", "shape", "values")

    kind: Kind
    elem_type: int
    """A `TensorProto` data type; 0 where it is unknown, and for all but tensors."""
    shape: Shape | None
    """None where the rank is unknown. An unknown size is a symbol of its own."""
    values: tuple[Any, ...] | None
    """The flattened contents of a small tensor: a `Dim` for each integer or boolean element, None for an unknown one.
    Those of a float tensor serve shape inference alone."""
    element: Type | None
    """What all the items of a container have in common."""
    items: tuple[Type, ...] | None
    """The items of a sequence whose length is known."""


_interned: WeakValueDictionary[tuple[Any, ...], Type] = WeakValueDictionary()
_interning = Lock()


def _intern(*fields: Any) -> Type:
    found = _interned.get(fields)
    if found is None:
        found = Type()
        found.kind, found.elem_type, found.shape, found.values, found.element, found.items = fields
        with _interning:  # Another thread may have made it meanwhile.
            found = _interned.setdefault(fields, found)
    return found


def tensor_type(elem_type: int, shape: Shape | None, values: tuple[Any, ...] | None = None) -> Type:
    return _intern("tensor", elem_type, shape, values, None, None)


def container_type(kind: Kind, element: Type | None, items: tuple[Type, ...] | None = None) -> Type:
    return _intern(kind, 0, None, None, element, items)


UNKNOWN = container_type("other", None)
