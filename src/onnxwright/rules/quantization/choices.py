"""What is decided about a model before any of it is quantized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxwright.ir import Array
from onnxwright.rules.quantization.forms import Grid
from onnxwright.rules.quantization.layers import Kind, Weight
from onnxwright.rules.quantization.rounding import Rounded, Scheme, round_to_nearest, scheme_for


@dataclass(frozen=True)
class Choice:
    """How one layer is quantized."""

    rounded: Rounded
    is_tied: bool
    """Whether a product reads the matrix. A table is then stored as the product needs it."""
    has_grid: bool = False
    """Whether the activations are rounded to a fixed grid."""
    by_rows: bool = True
    """Whether the rows of the activations may differ so much in size that each needs a scale of its own."""
    correction: Array | None = None
    """What is added to the bias."""

    @classmethod
    def without_data(cls, weight: Weight, rounded: Rounded) -> Choice:
        return cls(rounded, is_tied=bool(weight.of_kind(Kind.PRODUCT)))


@dataclass(frozen=True)
class Choices:
    """They go by names, so they fit any copy of the model. A layer that is left out stays in floats."""

    layers: Mapping[tuple[str, int], Choice]
    grids: Mapping[str, Grid] = field(default_factory=dict)


def choose_without_data(weights: Sequence[Weight], blocks: Scheme | None) -> Choices:
    layers = {}
    for weight in weights:
        choice = Choice.without_data(weight, round_to_nearest(weight.matrix, scheme_for(weight, blocks)))
        layers.update({layer.key: choice for layer in weight.layers})
    return Choices(layers)
