"""Recognizes the parts of a rotary embedding: pieces of a head, and tables that hold each angle twice."""

from __future__ import annotations

import numpy as np

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by, unviewed
from onnxwright.analysis.slices import Piece, piece_of
from onnxwright.dim import Dim
from onnxwright.ir import Node, Tensor, Value, dtype_of
from onnxwright.ops.element_types import UP_TO_FLOAT32
from onnxwright.ops.traits import VIEWS

_MOST_STEPS = 16
_ROWS_AT_ONCE = 4096


def entries_of(context: Context, value: Value) -> Piece | None:
    """Which entries of a head the value holds, looking through cuts of the last axis. An uncut value holds its own."""
    if not value.shape or not isinstance(width := value.shape[-1], int):
        return None
    piece = piece_of(context, value)
    is_cut = piece and piece.axis == value.rank - 1 and piece.positions.step > 0
    if piece and is_cut and (outer := entries_of(context, piece.whole)):
        taken = piece.positions
        return outer._replace(positions=outer.positions[taken.start : taken.stop : taken.step])
    return Piece(value, value.rank - 1, range(width))


def joined_pair(context: Context, value: Value) -> tuple[Value, Value, bool] | None:
    """The two halves that are concatenated along the value's last axis, and whether their entries alternate."""
    concat = made_by(unviewed(value), "Concat")
    if concat is None or len(concat.inputs) != 2 or context.get(concat, "axis") != concat.output.rank - 1:
        return None
    first, second = concat.operands
    if first.shape != second.shape:
        return None
    if concat.output.shape == value.shape:
        return first, second, False
    if first.rank < 2 or first.shape[-1] != 1 or value.shape != (*first.shape[:-2], 2 * first.shape[-2]):
        return None
    return first, second, True


def symmetry(context: Context, table: Value, interleaved: bool, budget: int = _MOST_STEPS) -> int:
    """1 if the two entries of each pair on the last axis are equal, -1 if they are opposite, and 0 if neither."""
    if not table.shape or table.shape[-1] == 1:
        return 1
    if table.const is not None:
        known = context.state(_constant_symmetries)
        if (table, interleaved) not in known:
            known[table, interleaved] = _constant_symmetry(table.const, interleaved)
        return known[table, interleaved]
    node = table.producer
    if node is None or not budget:
        return 0
    if _repeats(table, interleaved):
        return 1
    if node.op in ("Mul", "Div"):
        first, second = (symmetry(context, value, interleaved, budget // 2) for value in node.operands)
        return first * second
    if node.op in ("Cos", "Sin", "Cast", "Neg") or _keeps_last_axis(context, node):
        found = symmetry(context, node.operand(), interleaved, budget - 1)
        if node.op == "Cast" and not {table.elem_type, node.operand().elem_type}.issubset(UP_TO_FLOAT32):
            return max(found, 0)
        return abs(found) if node.op == "Cos" else found
    if node.op == "Gather" and (indices := node.operand(1)).const is not None and indices.rank:
        return max(symmetry(context, indices, interleaved), 0)
    return 0


def _repeats(table: Value, interleaved: bool) -> bool:
    """Whether the nodes that make the table write each entry twice."""
    node = made_by(unviewed(table), "Concat", "Expand", "Tile")
    if node is None or (node.op == "Concat" and len(set(node.inputs)) != 1):
        return False
    before, after, width = node.operand().shape, node.output.shape, table.shape[-1]
    tail: tuple[Dim, ...] = (1, 2) if interleaved else (width // 2, width)
    return bool(before) and (before[-1], after[-1]) == tail and width % 2 == 0


def _keeps_last_axis(context: Context, node: Node) -> bool:
    if node.op not in ("Transpose", "Gather", "Slice", "Expand") and node.op not in VIEWS:
        return False
    shape = node.operand().shape
    if shape[-1:] != node.output.shape[-1:]:
        return False
    last = len(shape) - 1
    if node.op == "Slice":
        axes = context.get(node, "axes")
        return axes is not None and last not in axes
    if node.op == "Transpose":
        return bool(context.get(node, "perm")[-1] == last)
    return node.op != "Gather" or context.get(node, "axis") != last


def _constant_symmetries(context: Context) -> dict[tuple[Value, bool], int]:
    return {}


def _constant_symmetry(table: Tensor, interleaved: bool) -> int:
    half, signs = table.shape[-1] // 2, [1, -1]
    if table.shape[-1] % 2 or dtype_of(table.elem_type).kind not in "fi":
        return 0
    starts = range(0, table.shape[0], _ROWS_AT_ONCE)
    for rows in (table.rows(start, start + _ROWS_AT_ONCE) for start in starts) if table.shape[1:] else [table.array()]:
        first, second = (rows[..., ::2], rows[..., 1::2]) if interleaved else (rows[..., :half], rows[..., half:])
        signs = [sign for sign in signs if np.array_equal(first, second if sign > 0 else -second)]
    return signs[0] if signs else 0
