"""Rules for rotary embeddings, which turn each pair (a, b) of a head's entries into (a cos - b sin, b cos + a sin)."""

from __future__ import annotations

import numpy as np

from onnxwright.analysis.neighbours import made_by, unviewed
from onnxwright.analysis.rotary import entries_of, joined_pair, symmetry
from onnxwright.analysis.slices import Piece
from onnxwright.analysis.views import fixed_size, with_rank
from onnxwright.errors import Declined
from onnxwright.ir import Shape, dtype_of
from onnxwright.ops.element_types import UP_TO_FLOAT32
from onnxwright.rewrite import Draft, Node, Stage, Value, pattern, require


@pattern(
    "x * cos + (turned := (Concat | Reshape)(_, ...)) * sin", opset=23, rounds=True, shared=("turned",), grows=True
)
def fuse_rotary_embedding(op: Draft, root: Node, x: Value, cos: Value, turned: Value, sin: Value) -> Value | None:
    """x * cos + Concat(-x₂, x₁) * sin = RotaryEmbedding(x), where the tables hold each angle twice"""
    if not (pair := joined_pair(op, turned)):
        return None
    interleaved = pair[2]
    (high, high_sign), (low, low_sign) = map(_unsigned, pair[:2])
    require(turned.shape == x.shape, "the halves are not those of the head")
    require(_paired(op, low, high, interleaved) == entries_of(op, x), "the halves are not those of the head")
    require(root.output.shape == x.shape and cos.shape[-1:] == sin.shape[-1:] == x.shape[-1:], "a table broadcasts")
    is_rotation = symmetry(op, cos, interleaved) == 1 and symmetry(op, sin, interleaved) == -high_sign * low_sign
    require(is_rotation, "the halves of a table may differ")
    return _rotated(
        op, x, _second_half(op, cos, interleaved, 1), _second_half(op, sin, interleaved, low_sign), interleaved
    )


@pattern(
    "Concat(a * cos - b * sin, b * cos + a * sin, *rest, axis=3)",
    opset=23,
    rounds=True,
    grows=True,
)
def fuse_rotated_halves(op: Draft, root: Node, a: Value, b: Value, cos: Value, sin: Value, rest: list[Value]) -> Value:
    """Concat(x₁ * cos - x₂ * sin, x₂ * cos + x₁ * sin) = RotaryEmbedding(x)"""
    whole, _, positions = _paired(op, a, b, interleaved=False)
    x = whole
    if len(positions) != whole.shape[-1]:
        x = op.Slice(whole, starts=[positions.start], ends=[positions.stop], axes=[-1], steps=[positions.step])
    require(op.Mul(op.Mul(a, cos), sin).shape == a.shape, "a table broadcasts")
    rotated = _rotated(op, x, cos, sin, interleaved=False)
    return op.Concat(rotated, *rest, axis=3) if rest else rotated


@pattern(
    "Concat(rotary := RotaryEmbedding(x, ...), rest, axis=3)",
    "Concat(Reshape(rotary := RotaryEmbedding(Reshape(x, ...), ...), ...), rest, axis=3)",
    opset=23,
)
def fold_rest_into_rotary_embedding(op: Draft, root: Node, rotary: Node, x: Value, rest: Value) -> Value:
    """Concat(RotaryEmbedding(the start of x), the rest of x) = RotaryEmbedding(x, rotary_embedding_dim)"""
    require(x.rank == 4, "the heads are not on the last of four axes")
    start, end = entries_of(op, x), entries_of(op, rest)
    if not (start and end and start.whole is end.whole):
        raise Declined("the pieces are not those of one head")
    whole, positions = start.whole, [*start.positions, *end.positions]
    require(positions == list(range(fixed_size(whole.shape[-1], "a head's entries"))), "the pieces leave a gap")
    if rotary.output.shape != x.shape:
        batch, length, heads, width = x.shape
        is_by_token = rotary.output.shape == (batch, length, heads * width) and rotary.attrs.get("num_heads") == heads
        require(is_by_token, "the views do more than join the heads")
        whole = op.view(whole, (batch, length, heads * len(positions)))
    rotated = rotary.attrs.get("rotary_embedding_dim") or len(start.positions)
    # Some runtimes want the number of heads beside that attribute, even where the heads have an axis.
    count = rotary.attrs.get("num_heads") or fixed_size(x.shape[1], "the heads")
    result = op.rebuild(rotary, whole, *rotary.inputs[1:], rotary_embedding_dim=rotated, num_heads=count)
    return op.view(result, root.output.shape)


@pattern("Concat(-a, b, axis=axis) * table", stage=Stage.LATE)
def move_sign_into_table(op: Draft, root: Node, a: Value, b: Value, axis: int, table: Value) -> Value:
    """Concat(-a, b) * table = Concat(a, b) * (table * signs), where all layers share the table or it is constant

    The sign is then applied once, and not by a `Neg` in each layer.
    """
    require(dtype_of(a.elem_type).kind == "f" and axis == a.rank - 1, "it is not the last axis of floats")
    first, second = a.shape[-1], b.shape[-1]
    if not (isinstance(first, int) and isinstance(second, int) and table.shape[-1:] == (first + second,)):
        raise Declined("the table has no entry for each position")
    require(table.const is not None or len(table.uses) > 1, "nothing else reads the table")
    signs = np.repeat([-1, 1], [first, second]).astype(dtype_of(a.elem_type))
    signed = op.once(("signed", table, first), lambda: op.Mul(table, signs))
    return op.rebuild(root, op.Concat(a, b, axis=axis), signed)


def _unsigned(value: Value) -> tuple[Value, int]:
    """The value without its views and negations, and the sign that those give."""
    sign = 1
    while negation := made_by(value := unviewed(value), "Neg"):
        value, sign = negation.operand(), -sign
    return value, sign


def _paired(op: Draft, low: Value, high: Value, interleaved: bool) -> Piece:
    """The piece whose pairs have their first entries in `low` and their second in `high`."""
    first, second = entries_of(op, low), entries_of(op, high)
    if first and second and first.whole is second.whole and (half := len(first.positions)):
        both = range(first.positions.start, first.positions.start + 2 * half)
        if (first.positions, second.positions) == (
            (both[::2], both[1::2]) if interleaved else (both[:half], both[half:])
        ):
            return first._replace(positions=both)
    raise Declined("the halves are not those of the head")


def _second_half(op: Draft, table: Value, interleaved: bool, sign: int) -> Value:
    def make() -> Value:
        width = fixed_size(table.shape[-1], "a head's entries")
        start, step = (1, 2) if interleaved else (width // 2, 1)
        half = op.Slice(table, starts=[start], ends=[width], axes=[-1], steps=[step])
        return half if sign > 0 else op.Neg(half)

    return op.once(("half", table, interleaved, sign), make)


def _rotated(op: Draft, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Applies `RotaryEmbedding` to x. Its heads are on axis 1 or 2, whichever the tables do not vary along."""
    require(x.rank == 4 and x.elem_type in UP_TO_FLOAT32, "it is not floats in four axes")
    shapes = [with_rank(table.shape, 4) for table in (cos, sin)]
    heads_axis = next((axis for axis in (1, 2) if all(shape[axis] == 1 for shape in shapes)), None)
    if heads_axis is None:
        raise Declined("the tables differ by head")
    heads = fixed_size(x.shape[heads_axis], "the heads")
    batch, length, width = x.shape[0], x.shape[3 - heads_axis], x.shape[3]
    tables = [_for_each_token(op, table, heads_axis, (batch, length, width // 2), x) for table in (cos, sin)]
    if heads_axis == 1:
        return op.RotaryEmbedding(x, *tables, interleaved=int(interleaved) or None)
    by_token = op.view(x, (batch, length, heads * width))
    return op.view(
        op.RotaryEmbedding(by_token, *tables, num_heads=heads, interleaved=int(interleaved) or None), x.shape
    )


def _for_each_token(op: Draft, table: Value, heads_axis: int, shape: Shape, x: Value) -> Value:
    """Expands a table to [batch, length, width / 2], since the operator does not broadcast its tables."""
    sizes = with_rank(table.shape, 4)
    viewed = op.view(table, sizes[:heads_axis] + sizes[heads_axis + 1 :])
    return viewed if viewed.shape == shape else op.Expand(viewed, op.sizes(shape, x))
