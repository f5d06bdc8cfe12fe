"""Finds weights that hold the same elements in different forms: samples suggest a pair, and streaming proves it."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from onnxwright.ir import Tensor, dtype_of
from onnxwright.ops.recipes.blocks import PIECE_BYTES, item_size, runs

_STRIP_BYTES = 40 << 20


def corners(tensor: Tensor) -> Hashable:
    """The first and the last element, which no view and no transpose moves."""
    *outer, width = tensor.shape
    first, last = tensor.rows(0, 1, (0,) * len(outer)), tensor.rows(width - 1, width, tuple(size - 1 for size in outer))
    return first.tobytes(), last.tobytes()


def is_transpose(a: Tensor, b: Tensor) -> bool:
    """Whether two matrices of one plain element type have the same bits in swapped axes. Each is read once.

    The wide one is gathered in strips of columns, each of which is compared with rows of the tall one.
    """
    if len(a.shape) != 2 or a.shape != b.shape[::-1]:
        return False
    wide, tall = sorted((a, b), key=lambda tensor: tensor.shape)
    (height, width), bits = wide.shape, f"u{item_size(a)}"
    if (
        wide.rows(height // 2, height // 2 + 1)[0, -1].tobytes()
        != tall.rows(width - 1, width)[0, height // 2].tobytes()
    ):
        return False
    column_bytes = height * item_size(a)
    strip = np.empty((height, min(max(_STRIP_BYTES // column_bytes, 1), width)), dtype_of(a.elem_type))
    for columns in runs(range(width), strip.shape[1]):
        for row in range(height):
            strip[row, : len(columns)] = wide.rows(columns.start, columns.stop, (row,))
        for piece in runs(range(len(columns)), PIECE_BYTES // column_bytes):
            rows = tall.rows(columns.start + piece.start, columns.start + piece.stop)
            if not np.array_equal(strip.view(bits)[:, piece.start : piece.stop], rows.view(bits).T):
                return False
    return True
