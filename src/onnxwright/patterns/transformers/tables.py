"""The parts of a rotary embedding: pieces of a head, and tables that hold each angle twice."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnxwright.dim import Dim
from onnxwright.ir import Tensor, dtype_of
from onnxwright.patterns.algebra.guards import made_by
from onnxwright.patterns.transformers.reading import FUSED_TYPES, operands, unviewed
from onnxwright.rewrite import Draft, Node, Value
from onnxwright.rewrite.operands import parameter
from onnxwright.rewrite.views import VIEWS

_MOST_STEPS = 16
_ROWS_AT_ONCE = 4096


class Span(NamedTuple):
    """Some positions on the last axis of a tensor."""

    whole: Value
    positions: range


def span_of(op: Draft, value: Value) -> Span | None:
    """What the value is cut from by any number of `Slice` and `Split` nodes; at least, all of itself."""
    if not value.shape or not isinstance(width := value.shape[-1], int):
        return None
    node = made_by(value, "Slice", "Split")
    source = operands(node)[0] if node else value
    if node and source.type.shape is not None and source.shape[:-1] == value.shape[:-1]:
        cut, outer = _cut(op, node, value), span_of(op, source)
        if cut and outer:
            return Span(outer.whole, outer.positions[cut])
    return Span(value, range(width))


def _cut(op: Draft, node: Node, value: Value) -> slice | None:
    last = value.rank - 1
    if node.op == "Split":
        before = [piece.shape[-1] if piece else None for piece in node.outputs[: list(node.outputs).index(value) + 1]]
        sizes = [size for size in before if isinstance(size, int)]
        return slice(sum(sizes[:-1]), sum(sizes)) if op.get(node, "axis") == last and sizes == before else None
    starts, ends, axes, steps = (parameter(node, name, op.opset) for name in ("starts", "ends", "axes", "steps"))
    if axes != (last,) or Value in map(type, (starts, ends, steps)) or (steps and steps[0] < 1):
        return None
    return slice(starts[0], ends[0], steps and steps[0])


def joined_pair(op: Draft, value: Value) -> tuple[Value, Value, bool] | None:
    """The two halves that the value is made of on its last axis, and whether they are interleaved (and so columns)."""
    concat = made_by(unviewed(value), "Concat")
    if concat is None or len(concat.inputs) != 2 or op.get(concat, "axis") != concat.output.rank - 1:
        return None
    first, second = operands(concat)
    if first.shape != second.shape:
        return None
    if concat.output.shape == value.shape:
        return first, second, False
    if first.rank < 2 or first.shape[-1] != 1 or value.shape != (*first.shape[:-2], 2 * first.shape[-2]):
        return None
    return first, second, True


def symmetry(op: Draft, table: Value, interleaved: bool, budget: int = _MOST_STEPS) -> int:
    """1 if the two entries of each pair on the last axis are equal, -1 if they are opposite, and 0 if neither."""
    if not table.shape or table.shape[-1] == 1:
        return 1
    if table.const is not None:
        known = op.state(_constant_symmetries)
        if (table, interleaved) not in known:
            known[table, interleaved] = _constant_symmetry(table.const, interleaved)
        return known[table, interleaved]
    node = table.producer
    if node is None or not budget:
        return 0
    if _repeats(op, table, interleaved):
        return 1
    if node.op in ("Mul", "Div"):
        first, second = (symmetry(op, value, interleaved, budget // 2) for value in operands(node))
        return first * second
    if node.op in ("Cos", "Sin", "Cast", "Neg") or _keeps_last_axis(op, node):
        found = symmetry(op, operands(node)[0], interleaved, budget - 1)
        if node.op == "Cast" and not {table.elem_type, operands(node)[0].elem_type}.issubset(FUSED_TYPES):
            return max(found, 0)
        return abs(found) if node.op == "Cos" else found
    if node.op == "Gather" and (indices := operands(node)[1]).const is not None and indices.rank:
        return max(symmetry(op, indices, interleaved), 0)
    return 0


def _repeats(op: Draft, table: Value, interleaved: bool) -> bool:
    """Whether the table is made by putting down each entry twice."""
    node = made_by(unviewed(table), "Concat", "Expand", "Tile")
    if node is None or (node.op == "Concat" and len(set(node.inputs)) != 1):
        return False
    before, after, width = operands(node)[0].shape, node.output.shape, table.shape[-1]
    tail: tuple[Dim, ...] = (1, 2) if interleaved else (width // 2, width)
    return bool(before) and (before[-1], after[-1]) == tail and width % 2 == 0


def _keeps_last_axis(op: Draft, node: Node) -> bool:
    if node.op not in ("Transpose", "Gather", "Slice", "Expand") and node.op not in VIEWS:
        return False
    shape = operands(node)[0].shape
    if shape[-1:] != node.output.shape[-1:]:
        return False
    last = len(shape) - 1
    if node.op == "Slice":
        axes = op.get(node, "axes")
        return axes is not None and last not in axes
    if node.op == "Transpose":
        return bool(op.get(node, "perm")[-1] == last)
    return node.op != "Gather" or op.get(node, "axis") != last


def _constant_symmetries(op: Draft) -> dict[tuple[Value, bool], int]:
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
