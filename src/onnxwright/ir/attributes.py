"""A node's attributes, as plain Python values."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Mapping
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from onnxwright.ir.tensor import Tensor


class OpaqueAttribute(NamedTuple):
    """An attribute that we only carry along, as a serialized `AttributeProto`."""

    proto: bytes


class Attributes(dict[str, Any]):
    """Interned and never changed, so equal attributes are one object and hash in constant time.

    A value is an int, a float that float32 holds, a str, a `Tensor`, a tuple of one of those (the empty tuple is one of
    ints), or an `OpaqueAttribute`. Graphs are not here but in `Node.bodies`. Make one with `attributes`.
    """

    __slots__ = ("__weakref__",)
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is interned too."""
        return attributes, (dict(self),)


_interned: WeakValueDictionary[Hashable, Attributes] = WeakValueDictionary()
_interning = Lock()


def _key(value: Any) -> Hashable:
    """Tells apart what `==` does not: 1 from 1.0, and 0.0 from -0.0."""
    kind = type(value)
    if kind is float:
        return float, repr(value)
    if kind is tuple and value and type(value[0]) is float:
        return float, array("d", value).tobytes()
    if kind is tuple and value and isinstance(value[0], Tensor):
        return tuple(map(_key, value))
    return value.key() if isinstance(value, Tensor) else value


def attributes(values: Mapping[str, Any]) -> Attributes:
    items = sorted(values.items())
    key = tuple([(name, _key(value)) for name, value in items])
    found = _interned.get(key)
    if found is None:
        found = Attributes(items)
        with _interning:  # Another thread may have made it meanwhile.
            found = _interned.setdefault(key, found)
    return found


NO_ATTRIBUTES = attributes({})
