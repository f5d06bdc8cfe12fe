"""How far apart two outputs are, and how far rounding can take them."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Array, Model

TOLERANCES: dict[int, float] = {
    TensorProto.DOUBLE: 1e-9,
    TensorProto.FLOAT: 2e-4,
    TensorProto.FLOAT16: 3e-2,
    TensorProto.BFLOAT16: 1e-1,
}

_FILL_VALUES = 1e9
"""From here on a number is taken for what a mask writes, and says nothing of the size of the others."""


class Gap(NamedTuple):
    error: float
    """Relative to the size of the values. Infinite where rounding explains nothing, as for another shape."""
    text: str
    is_exact: bool = False
    """Whether the values are integers or the like, for which no tolerance holds."""

    def exceeds(self, tolerance: float) -> bool:
        return self.error > (0 if self.is_exact else tolerance)


NO_GAP = Gap(0.0, "")


def tolerance_of(model: Model) -> float:
    """That of the coarsest type that the model computes in, whatever the type of its outputs. It needs types."""
    kinds = {value.type.elem_type for value in model.values.values() if value.const is None}
    return max([TOLERANCES[kind] for kind in kinds.intersection(TOLERANCES)], default=TOLERANCES[TensorProto.FLOAT])


def count_values(output: Any, finite: bool = True) -> int:
    if isinstance(output, list | dict):
        return sum(count_values(item, finite) for item in (output.values() if isinstance(output, dict) else output))
    if output is None:
        return 0
    array = np.asarray(output)
    return int(np.isfinite(array).sum()) if finite and array.dtype.kind in "fc" else array.size


def measure(want: Any, got: Any) -> Gap:
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        return measure(np.array(list(want.values())), np.array([got[key] for key in want]))
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            return Gap(inf, f"has {len(got)} items, not {len(want)}")
        gaps = list(map(measure, want, got))
        return max(gaps, key=lambda gap: (gap.is_exact, gap.error), default=NO_GAP)
    if not (isinstance(want, np.ndarray) and isinstance(got, np.ndarray)):
        return NO_GAP if want is None and got is None else Gap(inf, "is another kind of value, or has other keys")
    if want.shape != got.shape:
        return Gap(inf, f"has the shape {list(got.shape)}, not {list(want.shape)}")
    if np.array_equal(want, got):
        return NO_GAP
    errors = _errors(want, got)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if not errors[worst]:
        return NO_GAP
    place = f" at {list(map(int, worst))}" if worst else ""
    return Gap(float(errors[worst]), f"is {got[worst]!s}{place}, not {want[worst]!s}", want.dtype.kind != "f")


def _errors(want: Array, got: Array) -> Array:
    """Each difference over the value plus the root mean square of all, since a sum's error follows its terms' size."""
    if want.dtype.kind not in "biuf" or got.dtype.kind not in "biuf":
        return np.where(want == got, 0, inf)
    with np.errstate(all="ignore"):
        wide = np.float64 if want.dtype.itemsize > 4 else np.float32
        sizes, distances = np.abs(want.astype(wide)), np.abs(want.astype(wide) - got.astype(wide))
        ordinary = sizes[sizes < _FILL_VALUES]
        scale = float(np.sqrt(np.square(ordinary).mean())) if ordinary.size else 0.0
        if want.dtype.kind == "f":
            # What is left of terms that cancel has no size to be relative to.
            errors = np.maximum(distances - np.finfo(wide).eps, 0) / (sizes + scale + np.finfo(wide).tiny)
        else:
            errors = np.maximum(distances, 1) / (sizes + scale + 1)
        same = (want == got) | ((want != want) & (got != got))
        return np.where(same, 0, np.where(np.isnan(errors), inf, errors))
