"""How far apart two outputs are, and how far rounding can take them."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Array, Graph, Value

TOLERANCES: dict[int, float] = {
    TensorProto.DOUBLE: 1e-9,
    TensorProto.FLOAT: 2e-4,
    TensorProto.FLOAT16: 3e-2,
    TensorProto.BFLOAT16: 1e-1,
}

_NOISE_MARGIN = 10
"""A difference up to this many times the source's own counts as rounding. That is measured at the inputs and weights,
while a result also rounds in between: a language model in float16 is off by 7 times as much."""
FILL_VALUES = 1e9
"""From here on a number is taken for what a mask writes, and says nothing of the size of the others."""
_REMAINDER_BITS = 4
"""What is left of terms near 1 that cancel is off by up to this many times epsilon."""
_REMAINDER_GRID = 1024
"""It is also a whole multiple of epsilon over this, which a number that is small in its own right is not."""


class Gap(NamedTuple):
    error: float
    """Relative to the size of the values. Infinite where rounding explains nothing, as for another shape."""
    text: str
    is_exact: bool = False
    """Whether the values are integers or the like, for which no tolerance holds."""
    mean: float = 0.0
    """Of the errors of all elements."""
    is_tiny: bool = False
    """Whether no element differs by more than the last bits of 1."""

    def exceeds(self, tolerance: float) -> bool:
        return self.error > (0 if self.is_exact else tolerance)

    def describe(self, tolerance: float) -> str:
        has_amount = not self.is_exact and self.error < inf
        return self.text + f" (error {self.error:.1e}, tolerance {tolerance:.0e})" * has_amount

    def is_like(self, noise: Gap) -> bool:
        """A few elements that rounding flips, as at a tie, must not excuse an output that is off everywhere."""
        return self.error <= _NOISE_MARGIN * noise.error and self.mean <= _NOISE_MARGIN * noise.mean


NO_GAP = Gap(0.0, "")


def tolerances_of(graph: Graph) -> dict[str, float]:
    """For each output, that of the coarsest type in which it is computed, whatever its own. It needs types."""

    def own(value: Value | None) -> float:
        return TOLERANCES.get(value.type.elem_type, 0) if value and value.const is None else 0

    coarsest: dict[Value | None, float] = {}
    for node in graph.ordered():
        inner = [value for body in node.bodies for each in body.all_nodes() for value in each.outputs]
        found = [coarsest.get(value) or own(value) for value in (*node.reads(), *inner, *node.outputs)]
        coarsest |= dict.fromkeys(filter(None, node.outputs), max(found, default=0))
    return {value.name: coarsest.get(value) or own(value) or TOLERANCES[TensorProto.FLOAT] for value in graph.outputs}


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
    errors, is_tiny = _errors(want, got)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    if not errors[worst]:
        return NO_GAP
    place = f" at {list(map(int, worst))}" if worst else ""
    text = f"is {got[worst]!s}{place}, not {want[worst]!s}"
    return Gap(float(errors[worst]), text, want.dtype.kind != "f", float(errors.mean(dtype=np.float64)), is_tiny)


def _errors(want: Array, got: Array) -> tuple[Array, bool]:
    """Each difference over the value plus the root mean square of all, since a sum's error follows its terms' size."""
    if want.dtype.kind not in "biuf" or got.dtype.kind not in "biuf":
        return np.where(want == got, 0, inf), False
    with np.errstate(all="ignore"):
        wide: type[np.floating[Any]] = np.float64 if want.dtype.itemsize > 4 else np.float32
        sizes, distances = np.abs(want.astype(wide)), np.abs(want.astype(wide) - got.astype(wide))
        ordinary = sizes[sizes < FILL_VALUES]
        scale = wide(np.sqrt(np.square(ordinary, dtype=np.float64).mean()) if ordinary.size else 0)
        epsilon = np.finfo(wide).eps
        last_bits = distances <= _REMAINDER_BITS * epsilon
        if want.dtype.kind == "f":
            # A remainder, such as a saturated sigmoid, has no size to be relative to.
            steps = sizes * (_REMAINDER_GRID / epsilon)
            distances = np.where(last_bits & (steps == np.rint(steps)), 0, distances)
            errors = distances / (sizes + scale + np.finfo(wide).tiny)
        else:
            errors = np.maximum(distances, 1) / (sizes + scale + 1)
        same = (want == got) | ((want != want) & (got != got))
        return np.where(same, 0, np.where(np.isnan(errors), inf, errors)), bool((last_bits | same).all())
