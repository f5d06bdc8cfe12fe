"""Whether rounding explains a difference between the outputs of two models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from onnxwright.ir import Array, dtype_of
from onnxwright.testing.shaking import ERRORS, shaken
from onnxwright.verify.runtime import Feeds, open_session

_MARGIN = 4
"""An element may be off by this many times the most that shaking the source moved it."""
_MAX_RUNS = 32
_RUNS_PER_COPY = 4


class Rounding:
    """Judges each element by how far it moves when the source is shaken.

    `precision` is an element type to which any operation may round, whatever its own.
    """

    def __init__(self, source: ModelProto, precision: int = TensorProto.DOUBLE) -> None:
        self._source, self._precision = source, precision
        self._session = cache(self._open)

    def unexplained(self, feeds: Feeds, want: Sequence[Any], got: Sequence[Any]) -> str | None:
        """A description of the first difference that is too large, if there is one. `want` are the source's outputs."""
        for index, declared in enumerate(self._source.graph.output):
            wanted, found = tensors(want[index]), tensors(got[index])
            if _forms(wanted) != _forms(found):
                return f"output {declared.name!r} is {_describe(found)}, not {_describe(wanted)}"
            for item, pair in enumerate(zip(wanted, found)):
                if text := self._compare(*pair, self._shaken_values(feeds, index, item, _forms(wanted))):
                    return f"output {declared.name!r} is {text}"
        return None

    def _compare(self, want: Array, got: Array, shaken_values: Iterator[Array]) -> str | None:
        if want.tobytes() == got.tobytes():
            return None
        distance, allowed = _distance(want, got), self._last_bits(want)
        # Most differences need no shaken run, or only a few.
        while (wrong := distance > allowed).any():
            if (other := next(shaken_values, None)) is None:
                place = np.unravel_index(np.where(wrong, distance, 0).argmax(), want.shape)
                return f"{got[place]!s} at {list(map(int, place))}, not {want[place]!s} ± {allowed[place]:.1g}"
            allowed = np.maximum(allowed, _MARGIN * _distance(want, other))
        return None

    def _last_bits(self, want: Array) -> Array:
        if want.dtype.kind != "f":
            return np.zeros(want.shape)
        elem_type = max(helper.np_dtype_to_tensor_dtype(want.dtype), self._precision, key=lambda t: ERRORS.get(t, 1))
        sizes = np.abs(np.where(np.isfinite(want), want, 0), dtype=np.float64)
        return np.asarray(_MARGIN * ERRORS.get(elem_type, 0) * sizes + float(np.finfo(dtype_of(elem_type)).tiny))

    def _shaken_values(self, feeds: Feeds, index: int, item: int, forms: object) -> Iterator[Array]:
        for run in range(_MAX_RUNS):
            session = self._session(run // _RUNS_PER_COPY)
            # Where a size is computed in floats, a run may fail or give another shape, and then it explains nothing.
            try:
                values = tensors(session.run(None, feeds)[index])
            except Exception:
                continue
            if _forms(values) == forms:
                yield values[item]

    def _open(self, seed: int) -> Any:
        return open_session(shaken(self._source, ERRORS[self._precision], seed), threads=1)


def tensors(output: Any) -> list[Array]:
    """The tensors of an output, which may be a sequence, or an optional that holds nothing."""
    return output if isinstance(output, list) else [] if output is None else [output]


def _forms(arrays: list[Array]) -> object:
    return [(array.dtype, array.shape) for array in arrays]


def _describe(arrays: list[Array]) -> str:
    return ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays) or "empty"


def _distance(a: Array, b: Array) -> Array:
    """It is 0 between two NaN, and infinite between NaN and a number. Unequal integers are at least 1 apart."""
    same = (a == b) | ((a != a) & (b != b))
    if a.dtype.kind not in "biuf":
        return np.where(same, 0, np.inf)
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b)
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, np.maximum(gap, a.dtype.kind != "f")))
