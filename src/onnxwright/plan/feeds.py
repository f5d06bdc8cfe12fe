"""Checks the arrays that a caller feeds to the executor, and makes sure that the caller owns the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TypeProto

from onnxwright.build.nodes import suggest
from onnxwright.dim import symbol_name
from onnxwright.errors import FeedError
from onnxwright.ir import Array, Graph, Type, dtype_of
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES
from onnxwright.plan.weights import Weights, read_only
from onnxwright.serde.types import innermost
from onnxwright.shapes.declared import input_types, is_fixed, name_of

_Sizes = dict[str, tuple[int, str]]
"""For each named dimension, its size and the feed that gave it."""


def arguments(graph: Graph, feeds: Mapping[str, Any], weights: Weights) -> list[Any]:
    """A value for each input of the graph."""
    if not isinstance(feeds, Mapping):
        raise FeedError(f"feeds must be a dictionary from input names to arrays, not a {type(feeds).__name__}")
    inputs = {value.name: value for value in graph.inputs}
    for name in feeds:
        if name not in inputs:
            hint = suggest(str(name), inputs) or f"; it has {', '.join(map(repr, inputs)) or 'none'}"
            raise FeedError(f"the model has no input {name!r}{hint}")
    sizes: _Sizes = {}
    types = input_types(graph)
    found = []
    for name, value in inputs.items():
        declared = value.declared.type if value.declared else TypeProto()
        if name in feeds:
            found.append(_checked(f"input {name!r}", feeds[name], declared))
            _check_names(f"input {name!r}", found[-1], innermost(types[value]), sizes)
        elif value in graph.defaults:
            found.append(weights.read(name, graph.defaults[value]))
        elif declared.HasField("optional_type"):
            found.append(None)
        else:
            raise FeedError(f"the feeds lack the input {name!r}")
    return found


def _checked(what: str, given: Any, declared: TypeProto) -> Any:
    kind = declared.WhichOneof("value")
    if kind == "optional_type":
        return None if given is None else _checked(what, given, declared.optional_type.elem_type)
    if kind == "sequence_type":
        if not isinstance(given, list | tuple):
            raise FeedError(f"{what} must be a list, not a {type(given).__name__}")
        element = declared.sequence_type.elem_type
        return [_checked(f"item {index} of {what}", item, element) for index, item in enumerate(given)]
    if kind != "tensor_type":
        return given
    array = _as_array(what, given, declared.tensor_type.elem_type)
    if declared.tensor_type.HasField("shape"):
        _check_shape(what, array.shape, declared.tensor_type)
    return read_only(array)


def _as_array(what: str, given: Any, elem_type: int) -> Array:
    """An array must have the declared type. Python numbers are converted to it, if they are of the right kind."""
    try:
        array = np.asarray(given)
        dtype = dtype_of(elem_type) if elem_type in KNOWN_ELEM_TYPES else array.dtype
        if dtype.kind == "O":
            fits = array.dtype.kind in "OU" and given is not None
        elif hasattr(given, "dtype"):
            fits = array.dtype == dtype
        else:
            fits = not array.size or array.dtype.kind in {"b": "b", "i": "iu", "u": "iu"}.get(dtype.kind, "fiu")
        if fits:
            return np.asarray(given, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise FeedError(f"{what} is not an array of its type: {error}") from None
    found = type(given).__name__ if array.dtype.kind == "O" and not array.ndim else array.dtype
    raise FeedError(f"{what} must be {'text' if dtype.kind == 'O' else dtype}, not {found}")


def _check_shape(what: str, shape: tuple[int, ...], declared: TypeProto.Tensor) -> None:
    dimensions = declared.shape.dim
    if len(shape) != len(dimensions) or any(is_fixed(d) and d.dim_value != size for d, size in zip(dimensions, shape)):
        wanted = ", ".join(str(d.dim_value) if is_fixed(d) else name_of(d) or "?" for d in dimensions)
        raise FeedError(f"{what} must have the shape [{wanted}], not {list(shape)}")


def _check_names(what: str, feed: Any, promised: Type, sizes: _Sizes) -> None:
    for name, size in zip(map(symbol_name, promised.shape or ()), getattr(feed, "shape", ())):
        earlier, source = sizes.setdefault(name or "", (size, what))
        if name and earlier != size:
            raise FeedError(f"dimension {name!r} is {earlier} in {source}, but {size} in {what}")


def owned(results: Sequence[Any], seen: set[int]) -> list[Any]:
    """Results that the caller can write to without changing a feed, a weight or another result."""
    found = []
    for result in results:
        if isinstance(result, list):
            result = owned(result, seen)
        elif isinstance(result, np.ndarray):
            if id(result) in seen or not (result.flags.owndata and result.flags.writeable):
                result = result.copy()
            seen.add(id(result))
        found.append(result)
    return found
