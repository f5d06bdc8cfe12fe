"""Finds equal weights with little reading: a few samples suggest a pair, and a streaming comparison proves it."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Tensor, dtype_of
from onnxwright.ops.recipes.blocks import PIECE_BYTES, BoxReader, item_size, runs

_STRIP_BYTES = 40 << 20
_SAMPLE_ELEMENTS = 64
_SAMPLED_WHOLE = 64 << 10
"""Reading this many bytes at once is quicker than reading two rows."""


def sample_key(tensor: Tensor) -> Hashable:
    """Equal for tensors with the same contents, and seldom for others. It reads two rows of each stored tensor.

    The samples are from the middle and the end: tables often begin with a row of zeros. A product is the exception to
    both claims: it reads what it sums over, and its samples can differ in rounding from the same values when stored.
    """
    if tensor.is_small or not tensor.shape:
        return tensor.key()
    *outer, width = tensor.shape
    middle = (*[range(size // 2, size // 2 + 1) for size in outer], range(width)[width // 2 :][:_SAMPLE_ELEMENTS])
    end = (*[range(size - 1, size) for size in outer], range(width)[-_SAMPLE_ELEMENTS:])
    reader = BoxReader(whole_up_to=_SAMPLED_WHOLE)
    samples = np.concatenate([reader.read(tensor, box).ravel() for box in (middle, end)])
    return tensor.elem_type, tensor.shape, tuple(samples) if samples.dtype == object else samples.tobytes()


def same_contents(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have the same type, shape and bits."""
    if a.elem_type != b.elem_type or a.shape != b.shape:
        return False
    if a.key() == b.key():
        return True
    if a.is_small or sample_key(a) != sample_key(b):
        return False
    if a.elem_type == TensorProto.STRING:
        return bool(np.array_equal(a.array(), b.array()))
    theirs, pending = b.chunks(), np.empty(0, np.uint8)
    for chunk in a.chunks():  # the two may be cut at different places
        ours = np.frombuffer(chunk, np.uint8)
        while ours.size:
            if not pending.size:
                pending = np.frombuffer(next(theirs), np.uint8)
            count = min(ours.size, pending.size, PIECE_BYTES)
            if not np.array_equal(ours[:count], pending[:count]):
                return False
            ours, pending = ours[count:], pending[count:]
    return True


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
