"""How large the numbers in a constant are, found in bounded memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright.ir import Tensor
from onnxwright.ops.recipes.blocks import PIECE_BYTES, BoxReader, cut, grain, whole


class Magnitude(NamedTuple):
    largest: float
    """The largest absolute value among the finite elements."""
    is_finite: bool


def magnitude(tensor: Tensor) -> Magnitude:
    largest, is_finite = 0.0, True
    for box in cut(whole(tensor.shape), PIECE_BYTES, grain(tensor)):
        sizes = np.abs(BoxReader().fill(tensor, box))
        peak = sizes.max(initial=0)
        if not np.isfinite(peak):
            peak, is_finite = sizes[np.isfinite(sizes)].max(initial=0), False
        largest = max(largest, float(peak))
    return Magnitude(largest, is_finite)
