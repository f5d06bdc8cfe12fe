"""A plan's constants as arrays, each read once and when it is first needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from onnx import SparseTensorProto

from onnxwright.errors import BuildError, Declined
from onnxwright.ir import Array, Graph, Tensor, Value
from onnxwright.serde import tensor_from_proto


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def stored(graph: Graph) -> dict[Value, Tensor]:
    """The initializers, with those that a feed can override."""
    sparse = {value: SparseTensor(proto) for value, proto in graph.sparse.items()}
    return {**graph.defaults, **{value: value.const for value in graph.constants if value.const}, **sparse}


class SparseTensor(Tensor):
    __slots__ = ("_proto",)

    def __init__(self, proto: SparseTensorProto) -> None:
        super().__init__(proto.values.data_type, tuple(proto.dims), 0)
        self._proto = proto

    def array(self) -> Array:
        values, indices = (tensor_from_proto(part).array() for part in (self._proto.values, self._proto.indices))
        dense = np.full(self.shape, "" if values.dtype == object else 0, values.dtype)
        dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), self.shape), values)
        return dense


class Weights:
    def __init__(self) -> None:
        self._arrays: dict[Tensor, Array] = {}

    def read(self, name: str, tensor: Tensor) -> Array:
        array = self._arrays.get(tensor)
        if array is None:
            try:
                array = self._arrays[tensor] = read_only(tensor.array())
            except (Declined, ValueError, IndexError, TypeError) as error:
                raise BuildError(f"the weight {name!r} cannot be converted: {error}") from error
        return array


class LazyMapping(Mapping[str, Any]):
    """A read-only mapping in which each tensor is read as it is looked up."""

    def __init__(self, items: Mapping[str, Any], read: Callable[[str, Tensor], Array]) -> None:
        self._items = items
        self._read = read

    def __getitem__(self, name: str) -> Any:
        item = self._items[name]
        return self._read(name, item) if isinstance(item, Tensor) else item

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr({name: ... if isinstance(item, Tensor) else item for name, item in self._items.items()})
