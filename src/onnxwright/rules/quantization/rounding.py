"""Rounds a weight to the nearest integers. The result is a recipe, so no weight is ever held whole."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Array, MemoryTensor, Tensor
from onnxwright.ops.recipes.algebra import cast, derive, pad_rows, reshape
from onnxwright.ops.recipes.blocks import PIECE_BYTES, BoxReader, grain, replaced, runs, whole
from onnxwright.rules.quantization.layers import LayerKind, Weight

LEAST_SCALE = 1e-30
"""The scale of a channel of zeros, since a scale must be positive."""

PAIR_LIMIT = 128
"""The most that two neighbouring weights of one sign may add up to.

Without VNNI, an x86 processor multiplies unsigned by signed bytes two at a time, and adds the two products into 16 bits
with saturation. An activation is at most 255, and 255 * 128 fits. Weights of opposite signs only shrink the sum.
"""


class Scheme(NamedTuple):
    """Which integers a matrix may hold, and how many of them share a scale."""

    low: int
    """If it is 0, each scale comes with a zero point."""
    high: int
    block: int = 0
    """How many rows of a column share a scale. 0 stands for all."""
    is_paired: bool = False
    """Whether rows 0 and 1, 2 and 3, and so on keep to `PAIR_LIMIT`."""

    @property
    def bits(self) -> int:
        return 4 if self.high < 16 else 8


FULL = Scheme(-127, 127)
"""For weights that are never multiplied as integers."""
PAIRED = Scheme(-127, 127, is_paired=True)
NARROW = Scheme(-PAIR_LIMIT // 2, PAIR_LIMIT // 2)
"""Keeps `PAIR_LIMIT` for any two weights, since kernels pair them differently on an odd number of input channels."""


class Rounded(NamedTuple):
    """The matrix `(steps - zero) * scale`."""

    scheme: Scheme
    steps: Tensor
    """The integers, stored as int8 in every scheme."""
    scale: Tensor
    """[channels], or [blocks, channels]."""
    zero: Tensor | None = None


def scheme_for(weight: Weight, blocks: Scheme | None) -> Scheme:
    """Chooses the scheme for a weight. `blocks` is the 4-bit scheme, if that is wanted. Only products can use it."""
    if blocks and weight.of_kind(LayerKind.PRODUCT) == weight.layers:
        return blocks
    multiplied = weight.of_kind(LayerKind.PRODUCT, LayerKind.CONVOLUTION)
    if not multiplied:
        return FULL
    return NARROW if any(layer.sizes[-2] % 2 for layer in multiplied) else PAIRED


def round_to_nearest(matrix: Tensor, scheme: Scheme, least_scale: Array | float = LEAST_SCALE) -> Rounded:
    return _round_blocks(matrix, scheme) if scheme.block else _round_channels(matrix, scheme, least_scale)


def _round_channels(matrix: Tensor, scheme: Scheme, least_scale: Array | float) -> Rounded:
    """Rounds with a scale for each column. A pair sums to at most 127 steps, plus half a step each from rounding."""
    scale = np.maximum(_peaks(matrix, scheme.is_paired) / scheme.high, least_scale).astype(np.float32)
    stored = MemoryTensor.of(scale)
    return Rounded(scheme, cast(derive("Round", derive("Div", matrix, stored)), TensorProto.INT8), stored)


def _peaks(matrix: Tensor, of_pairs: bool) -> Array:
    """The largest magnitude in each column, and with `of_pairs` also among the sums of its pairs."""
    everything, along = whole(matrix.shape), grain(matrix)
    pairs_at_once = max(PIECE_BYTES // 8 // matrix.shape[1 - along], 1)
    peaks, reader = np.zeros(matrix.shape[1], np.float32), BoxReader()
    for run in runs(everything[along], 2 * pairs_at_once):
        box = replaced(everything, along, run)
        piece, found = reader.read(matrix, box), peaks[box[1].start : box[1].stop]
        for numbers in (piece, piece[::2] + piece[1::2]) if of_pairs else (piece,):
            np.maximum(found, np.abs(numbers).max(0), out=found)
    return peaks


def _round_blocks(matrix: Tensor, scheme: Scheme) -> Rounded:
    """Rounds with a scale for each block. The scales are recipes too, as a large model's would not fit in memory."""
    terms, channels = matrix.shape
    blocks = reshape(pad_rows(matrix, scheme.block), (-1, scheme.block, channels))
    low = derive("Min", derive("ReduceMin", blocks, [1]), 0)
    high = derive("Max", derive("ReduceMax", blocks, [1]), 0)
    if scheme.low:
        scale = derive("Max", derive("Div", low, scheme.low), derive("Div", high, scheme.high), LEAST_SCALE)
        zero, steps = None, derive("Round", derive("Div", blocks, scale))
    else:
        scale = derive("Max", derive("Div", derive("Sub", high, low), scheme.high), LEAST_SCALE)
        zero = derive("Round", derive("Div", derive("Neg", low), scale))
        steps = derive("Min", derive("Add", derive("Round", derive("Div", blocks, scale)), zero), scheme.high)
    steps = reshape(cast(steps, TensorProto.INT8), (-1, channels))
    return Rounded(
        scheme,
        steps if steps.shape[0] == terms else derive("Slice", steps, [0], [terms]),
        reshape(scale, (-1, channels)),
        zero and reshape(cast(zero, TensorProto.INT8), (-1, channels)),
    )
