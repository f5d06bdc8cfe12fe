"""Converts between [batch, heads, length, width] and [batch, length, heads * width] with the fewest new nodes."""

from __future__ import annotations

from typing import NamedTuple

from onnxwright.analysis.heads import HEADS, PICKED, Arrangement, earlier_arrangements
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.views import fixed_size
from onnxwright.dim import Dim
from onnxwright.ir import Shape
from onnxwright.rewrite import Draft, Value

VIEW_COST, TRANSPOSE_COST = 1, 2


class ByToken(NamedTuple):
    """A tensor as [batch, length, heads * width]."""

    value: Value
    saved: int
    """How much less the views and transposes cost than those that make [batch, heads, length, width]."""


def rearranging_cost(value: Value) -> int:
    return TRANSPOSE_COST if made_by(value, "Transpose") else VIEW_COST


def token_shape(shape: Shape) -> tuple[Dim, Dim, Dim]:
    batch, heads, length, width = shape
    return batch, length, heads * width


def by_token(op: Draft, value: Value) -> ByToken:
    shape = token_shape(value.shape)
    choices: list[tuple[int, Arrangement]] = []
    passed = 0
    for step in earlier_arrangements(op, value):
        if step.size(HEADS) != value.shape[HEADS]:
            break
        if step.is_ordered(0, 2, PICKED, 1, 3):
            choices.append((passed - VIEW_COST * (step.pick is not None or step.value.shape != shape), step))
        rotary = made_by(step.value, "RotaryEmbedding")
        # A `Shape` does not count as a reader, since it can read the same sizes elsewhere.
        if sum(reader.op != "Shape" for reader in step.value.uses) > 1 and step.pick is None:
            break
        if rotary and step.pick is None and step.value.shape == value.shape and step.is_ordered(0, 1, 2, 3):
            inner = by_token(op, rotary.operand())
            turned = op.rebuild(rotary, inner.value, *rotary.inputs[1:], num_heads=value.shape[HEADS])
            return ByToken(turned, passed + inner.saved)
        passed += rearranging_cost(step.value)
    if not choices:
        return ByToken(joined_heads(op, value), -VIEW_COST - TRANSPOSE_COST)
    saved, step = max(choices, key=lambda choice: choice[0])
    if step.pick is None:
        return ByToken(op.view(step.value, shape), saved)
    count, width = fixed_size(step.size(PICKED), "the pieces"), fixed_size(shape[2], "a head's entries")
    together = op.view(step.value, (*shape[:2], count * width))
    return ByToken(op.Split(together, split=[width] * count, axis=2, outputs=count)[step.pick], saved)


def joined_heads(op: Draft, value: Value) -> Value:
    return op.view(op.Transpose(value, perm=[0, 2, 1, 3]), token_shape(value.shape))


def split_heads(op: Draft, value: Value, shape: Shape) -> Value:
    batch, heads, length, width = shape
    return op.Transpose(op.view(value, (batch, length, heads, width)), perm=[0, 2, 1, 3])


def key_count(op: Draft, values: Value) -> Value:
    """The number of keys, as a vector. It is not read from a cache's `Concat`, which could then not be fused."""
    *_, (source, _, _) = earlier_arrangements(op, values)
    if (cache := made_by(source, "Concat")) and source.rank == 4 and len(cache.inputs) == 2:
        past, new = cache.operands
        if op.get(cache, "axis") == 2 and source.shape[2] == values.shape[2]:
            return op.Add(op.sizes(past.shape[2:3], past), op.sizes(new.shape[2:3], new))
    return op.sizes(values.shape[2:3], values, source)


def transposed(op: Draft, keys: Value) -> Value:
    """Swaps the last two of four axes."""
    if (node := made_by(keys, "Transpose")) and op.get(node, "perm") == (0, 1, 3, 2):
        return node.operand()
    return op.Transpose(keys, perm=[0, 1, 3, 2])


def without_repeats(op: Draft, keys: Value, values: Value) -> tuple[Value, Value] | None:
    """The keys and values from before their heads were repeated, if both were repeated alike."""
    chains = [[step for step in earlier_arrangements(op, value) if step.pick is None] for value in (keys, values)]
    heads = chains[0][-1].size(HEADS)
    if heads != chains[1][-1].size(HEADS) or heads == keys.shape[HEADS] or not isinstance(heads, int):
        return None

    def narrowest(chain: list[Arrangement]) -> Value:
        steps = [step for step in chain if step.size(HEADS) == heads]
        step = next((step for step in reversed(steps) if step.is_ordered(0, 1, 2, 3)), steps[-1])
        batch, _, *rest = chain[0].value.shape
        return _arranged(op, step, (batch, heads, *rest))

    return narrowest(chains[0]), narrowest(chains[1])


def _arranged(op: Draft, step: Arrangement, shape: Shape) -> Value:
    """Restores the original order of the axes, and views the result in this shape."""
    if step.is_ordered(*range(len(shape))):
        return op.view(step.value, shape)
    split = op.view(step.value, [factor.size for factor in step.factors])
    perm = sorted(range(len(step.factors)), key=lambda index: step.factors[index].label)
    return op.view(op.Transpose(split, perm=perm), shape)
