"""The decisions about how to quantize a model, which are all made before any layer is changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from onnxwright.ir import Array
from onnxwright.rules.quantization.balancing import balance_channels, imbalances_of_gains
from onnxwright.rules.quantization.forms import Forms, Grid
from onnxwright.rules.quantization.layers import LayerKind, Weight, find_weights
from onnxwright.rules.quantization.rounding import Rounded, round_to_nearest, scheme_for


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
        return cls(rounded, is_tied=bool(weight.of_kind(LayerKind.PRODUCT)))


@dataclass(frozen=True)
class Choices:
    """The choices for a model, by name, so that they fit any copy of it. A layer that is left out stays in floats."""

    layers: Mapping[tuple[str, int], Choice]
    grids: Mapping[str, Grid] = field(default_factory=dict)


def choose_without_data(forms: Forms, bits: int) -> tuple[list[Weight], Choices]:
    """Balances the channels that the weights show to be uneven, and rounds each weight to nearest."""
    weights, layers = find_weights(forms.op.model), {}
    if forms.scales_at_run_time and (imbalances := imbalances_of_gains(weights)):
        balance_channels(forms.op, weights, imbalances)
        weights = find_weights(forms.op.model)
    for weight in weights:
        scheme = scheme_for(weight, forms.int4_scheme(weight.matrix.shape[0], has_data=False) if bits == 4 else None)
        choice = Choice.without_data(weight, round_to_nearest(weight.matrix, scheme))
        layers.update({layer.key: choice for layer in weight.layers})
    return weights, Choices(layers)
