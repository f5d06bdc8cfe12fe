"""Estimates the sizes of tensors with symbolic shapes, for rules that compare the costs of two computations."""

from __future__ import annotations

from functools import lru_cache
from math import prod

from onnx import TensorProto

from onnxwright.dim import Dim, evaluate, symbols
from onnxwright.errors import ExpressionError
from onnxwright.ir import Type, byte_size
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES

GUESSES = (64, 1024)
"""The values that are tried for every symbolic size. A rule chooses by the first, and the choice must pay with both."""

_MOST_ELEMENTS = 1 << 128


@lru_cache(maxsize=4096)
def _guessed(size: Dim, guess: int) -> int:
    try:
        return max(evaluate(size, {name: min(max(guess, name.low), name.high) for name in symbols(size)}), 1)
    except ExpressionError:
        return guess


@lru_cache(maxsize=4096)
def size_in_bytes(type_: Type, guess: int = GUESSES[0]) -> int:
    count = min(prod([_guessed(size, guess) for size in type_.shape or ()]), _MOST_ELEMENTS)
    return byte_size(type_.elem_type if type_.elem_type in KNOWN_ELEM_TYPES else TensorProto.FLOAT, (count,))
