"""Random inputs for a model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np
from onnx import ModelProto

from onnxwright.ir import Array, dtype_of
from onnxwright.shapes.declared import is_fixed

Inputs: TypeAlias = Mapping[str, tuple[int, Sequence[Hashable]]]
"""The element type and the shape of each input. A size that is no integer is a symbol, and one symbol is one size."""

_SPECIAL_VALUES = (0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan)


def declared_inputs(model: ModelProto) -> Inputs:
    """The inputs that have no default."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    tensors = {value.name: value.type.tensor_type for value in model.graph.input if value.name not in defaults}
    return {
        name: (
            tensor.elem_type,
            [
                size.dim_value if is_fixed(size) else size.dim_param or (name, axis)
                for axis, size in enumerate(tensor.shape.dim)
            ],
        )
        for name, tensor in tensors.items()
    }


def choose_sizes(
    rng: np.random.Generator, inputs: Inputs, sizes: Sequence[int], limit: int
) -> list[dict[Hashable, int]]:
    """Every way to give the symbols these sizes. Past `limit` ways: those with one size for all, and `limit` others."""
    symbols = list(dict.fromkeys(size for _, shape in inputs.values() for size in shape if not isinstance(size, int)))
    choices: list[Sequence[int]]
    if len(sizes) ** len(symbols) <= limit:
        choices = list(product(sizes, repeat=len(symbols)))
    else:
        choices = [[size] * len(symbols) for size in sizes] + rng.choice(sizes, (limit, len(symbols))).tolist()
    return [dict(zip(symbols, choice)) for choice in choices]


def random_feeds(
    rng: np.random.Generator, inputs: Inputs, sizes: Mapping[Hashable, int], turn: int, special: bool
) -> dict[str, Array]:
    """On even turns the integers are valid as indices, and a single boolean is false.

    With `special`, some of the floats are signed zeros, ones, infinities and NaN.
    """
    return {
        name: _random(rng, elem_type, [size if isinstance(size, int) else sizes[size] for size in shape], turn, special)
        for name, (elem_type, shape) in inputs.items()
    }


def _random(rng: np.random.Generator, elem_type: int, shape: list[int], turn: int, special: bool) -> Array:
    dtype = dtype_of(elem_type)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5 if shape else turn % 2, dtype)
    if dtype.kind in "iu":
        low, high = (-9 if dtype.kind == "i" else 0, 10) if turn % 2 else (0, 2)
        return np.asarray(rng.integers(low, high, shape), dtype)
    values = 2 * rng.standard_normal(shape)
    if special:
        values = np.where(rng.random(shape) < 0.3, rng.choice(_SPECIAL_VALUES, shape), values)
    return np.asarray(values).astype(dtype)
