"""Holds arrays in memory up to a limit, and the rest in temporary files."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

from onnxwright.errors import SaveError
from onnxwright.ir import Array, MemoryTensor, Tensor, dtype_of, elem_type_of

HELD_BYTES = 96 << 20


class ArrayStore:
    """Gives a tensor for each array. Its memory or file is released when nothing refers to the tensor any more."""

    def __init__(self) -> None:
        self._room = HELD_BYTES

    def put(self, array: Array) -> Tensor:
        if array.nbytes > self._room:
            return _Spilled(array)
        array = np.array(array, order="C")  # A view would keep all of its base alive.
        self._room -= array.nbytes
        weakref.finalize(array, self._give_back, array.nbytes)
        return MemoryTensor.of(array)

    def _give_back(self, count: int) -> None:
        self._room += count


class _Spilled(Tensor):
    __slots__ = ("__weakref__", "_path")

    def __init__(self, array: Array) -> None:
        super().__init__(elem_type_of(array.dtype), array.shape)
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="onnxwright-")
            weakref.finalize(self, os.remove, self._path)
            with open(descriptor, "wb") as file:
                file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise SaveError(f"cannot write a temporary file in {tempfile.gettempdir()!r}: {error.strerror}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryTensor.of, (self.array(),)

    def array(self) -> Array:
        return np.fromfile(self._path, dtype_of(self.elem_type)).reshape(self.shape)

    def rows(self, start: int, stop: int, under: tuple[int, ...] = ()) -> Array:
        if under:
            return super().rows(start, stop, under)
        span, width, dtype = range(self.shape[0])[start:stop], prod(self.shape[1:]), dtype_of(self.elem_type)
        flat = np.fromfile(self._path, dtype, len(span) * width, offset=span.start * width * dtype.itemsize)
        return flat.reshape(len(span), *self.shape[1:])


class Column:
    """The arrays that one value has in each of several runs."""

    def __init__(self, store: ArrayStore, items: Iterable[Any] = ()) -> None:
        self._store = store
        self._items: list[Any] = []
        for item in items:
            self.append(item)

    def append(self, item: Any) -> None:
        is_numbers = isinstance(item, np.ndarray) and item.dtype.kind in "biuf"
        self._items.append(self._store.put(item) if is_numbers else item)

    def select(self, indices: Iterable[int]) -> Column:
        selected = Column(self._store)
        selected._items = [self._items[index] for index in indices]
        return selected

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return (item.array() if isinstance(item, Tensor) else item for item in self._items)
