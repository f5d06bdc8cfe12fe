"""Heads as a product makes them, side by side in each token, and what it costs to take them apart."""

from __future__ import annotations

from typing import NamedTuple

from onnxwright.dim import Dim
from onnxwright.ir import Shape
from onnxwright.patterns.algebra.guards import made_by
from onnxwright.patterns.transformers.axes import HEADS, PICKED, Step, sources
from onnxwright.patterns.transformers.reading import counted, operands
from onnxwright.rewrite import Draft, Value

VIEW_COST, TRANSPOSE_COST = 1, 2


class ByToken(NamedTuple):
    """A tensor as [batch, length, heads * width]."""

    value: Value
    saved: int
    """How much less that costs than [batch, heads, length, width]."""


def cost(value: Value) -> int:
    return TRANSPOSE_COST if made_by(value, "Transpose") else VIEW_COST


def token_shape(shape: Shape) -> tuple[Dim, Dim, Dim]:
    batch, heads, length, width = shape
    return batch, length, heads * width


def by_token(op: Draft, value: Value) -> ByToken:
    shape = token_shape(value.shape)
    choices: list[tuple[int, Step]] = []
    passed = 0
    for step in sources(op, value):
        if step.size(HEADS) != value.shape[HEADS]:
            break
        if step.is_ordered(0, 2, PICKED, 1, 3):
            choices.append((passed - VIEW_COST * (step.pick is not None or step.value.shape != shape), step))
        rotary = made_by(step.value, "RotaryEmbedding")
        # A `Shape` will find its sizes elsewhere.
        if sum(reader.op != "Shape" for reader in step.value.uses) > 1 and step.pick is None:
            break
        if rotary and step.pick is None and step.value.shape == value.shape and step.is_ordered(0, 1, 2, 3):
            inner = by_token(op, operands(rotary)[0])
            turned = op.rebuild(rotary, inner.value, *rotary.inputs[1:], num_heads=value.shape[HEADS])
            return ByToken(turned, passed + inner.saved)
        passed += cost(step.value)
    if not choices:
        return ByToken(joined_heads(op, value), -VIEW_COST - TRANSPOSE_COST)
    saved, step = max(choices, key=lambda choice: choice[0])
    if step.pick is None:
        return ByToken(op.view(step.value, shape), saved)
    count, width = counted(step.size(PICKED), "the pieces"), counted(shape[2], "a head's entries")
    together = op.view(step.value, (*shape[:2], count * width))
    return ByToken(op.Split(together, split=[width] * count, axis=2)[step.pick], saved)


def joined_heads(op: Draft, value: Value) -> Value:
    return op.view(op.Transpose(value, perm=[0, 2, 1, 3]), token_shape(value.shape))


def split_heads(op: Draft, value: Value, shape: Shape) -> Value:
    batch, heads, length, width = shape
    return op.Transpose(op.view(value, (batch, length, heads, width)), perm=[0, 2, 1, 3])  # type: ignore[no-any-return]


def key_count(op: Draft, values: Value) -> Value:
    """As a vector of one. It is not read from a cache's `Concat`, which could then not be folded in."""
    *_, (source, _, _) = sources(op, values)
    if (cache := made_by(source, "Concat")) and source.rank == 4 and len(cache.inputs) == 2:
        past, new = operands(cache)
        if op.get(cache, "axis") == 2 and source.shape[2] == values.shape[2]:
            return op.Add(op.sizes(past.shape[2:3], past), op.sizes(new.shape[2:3], new))  # type: ignore[no-any-return]
    return op.sizes(values.shape[2:3], values, source)
