"""The measure of a quantized result: the 2-norm of an output's difference from the source's, over the source's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from onnxwright.ir import Array
from onnxwright.serde import printable
from onnxwright.verify.closeness import FILL_VALUES

_SHOWN = 5


class Distance(NamedTuple):
    """Sums of squares, which add up over items."""

    difference: float
    source: float


def distance(want: Any, got: Any) -> Distance:
    """Labels and other integers are right or wrong, so each counts as 1. A result of another shape is all wrong."""
    if isinstance(want, dict) and isinstance(got, dict):
        return distance(np.array(list(want.values())), np.array([got.get(key, inf) for key in want]))
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        return _total(map(distance, want, got))
    if not isinstance(want, np.ndarray):
        return Distance(float(want is not got), 1)
    is_alike = isinstance(got, np.ndarray) and got.shape == want.shape
    if want.dtype.kind not in "fV":
        return Distance(float(np.count_nonzero(want != got) if is_alike else max(want.size, 1)), want.size)
    with np.errstate(all="ignore"):
        source = np.asarray(want, np.float32).ravel()
        difference = np.asarray(got, np.float32).ravel() - source if is_alike else source
        is_ordinary = np.abs(source) < FILL_VALUES
        if not is_ordinary.all():
            source, difference = source[is_ordinary], difference[is_ordinary]
        return Distance(_squares(difference), _squares(source))


def _squares(vector: Array) -> float:
    return float(np.nan_to_num(np.einsum("i,i", vector, vector, dtype=np.float64), nan=inf, posinf=inf))


def _total(distances: Iterable[Distance]) -> Distance:
    return Distance(*map(sum, zip(Distance(0, 0), *distances)))


def relative_error(distances: Iterable[Distance]) -> float:
    difference, source = _total(distances)
    return sqrt(difference / source) if source else inf if difference else 0.0


@dataclass(frozen=True)
class LayerLoss:
    """The precision of one layer, and its part in the error."""

    name: str
    """The name of the node, or else of its output."""
    op: str
    precision: str
    """The type of its weights: "int4", "int8", or "float" if it was spared."""
    share: float | None
    """Its part of the squared error of `Loss.main_output`, if that was measured."""


@dataclass(frozen=True)
class Loss:
    """What quantizing did, and what that cost."""

    layers: Sequence[LayerLoss]
    """The layers with weights, in the order of the graph."""
    errors: Mapping[str, float] = field(default_factory=dict)
    """The error of each output, by name. It is empty if nothing was measured."""
    items: int = 0
    """How many sets of inputs were measured on. Calibration saw none of them."""
    main_output: str | None = None
    """The output whose error the layers' shares refer to."""
    notes: Sequence[str] = ()

    def as_json(self) -> dict[str, Any]:
        errors = {name: error if error < inf else None for name, error in self.errors.items()}
        return asdict(self) | {"errors": errors, "measured": bool(errors)}

    def __str__(self) -> str:
        counts = {name: sum(layer.precision == name for layer in self.layers) for name in ("int4", "int8", "float")}
        lines = ["layers: " + (", ".join(f"{count} in {name}" for name, count in counts.items() if count) or "none")]
        if self.errors:
            worst = max(self.errors, key=self.errors.__getitem__)
            shown = dict.fromkeys([*list(self.errors)[:_SHOWN], worst, self.main_output or worst])
            lines.append(f"error on {self.items} held-out {'item' if self.items == 1 else 'items'}:")
            lines += [f"  {self.errors[name]:.2g}  {name}" for name in shown]
            if rest := [error for name, error in self.errors.items() if name not in shown]:
                lines.append(f"  {min(rest):.2g} to {max(rest):.2g}  the other {len(rest)} outputs")
            if causes := sorted((layer for layer in self.layers if layer.share), key=lambda layer: -(layer.share or 0)):
                lines.append(f"the largest shares in the error of {self.main_output}:")
                lines += [f"  {layer.share:4.0%}  {layer.name} ({layer.precision})" for layer in causes[:_SHOWN]]
        return "\n".join(map(printable, [*lines, *[f"note: {note}" for note in self.notes]]))
