"""Folds neighbouring nodes into an `Attention` node, whether that was fused here or was in the source."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

from onnxwright.analysis.heads import HEADS, later_arrangements
from onnxwright.analysis.neighbours import unscaled, unviewed
from onnxwright.analysis.views import fixed_size
from onnxwright.ops.call import replaced
from onnxwright.rewrite import Draft, Node, Value, pattern, require
from onnxwright.rules.attention.fusion import require_kernel
from onnxwright.rules.attention.head_layout import (
    TRANSPOSE_COST,
    VIEW_COST,
    by_token,
    rearranging_cost,
    split_heads,
    token_shape,
    without_repeats,
)


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def fold_scale_into_attention(op: Draft, root: Node, q: Value, k: Value) -> Sequence[Value] | None:
    """Attention(q * a, k * b, scale=s) = Attention(q, k, scale=a * b * s)"""
    queries, query_scale = _without_scale(op, q)
    keys, key_scale = (k, 1.0) if root.input(4) or any(root.outputs[1:]) else _without_scale(op, k)
    if queries is q and keys is k:
        return None
    width = q.shape[-1] // (root.attrs["q_num_heads"] if q.rank == 3 else 1)
    require_kernel(op, root)
    scale = (root.attrs.get("scale") or 1 / sqrt(fixed_size(width, "a head's entries"))) * query_scale * key_scale
    require(1e-30 < scale < 1e30, "the scale is not positive")
    return op.rebuild_all(root, queries, keys, *root.inputs[2:], scale=scale)


def _without_scale(op: Draft, value: Value) -> tuple[Value, float]:
    bare, scale = unscaled(inner := unviewed(value))
    return (value, 1.0) if bare is inner else (op.view(bare, value.shape), scale)


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def share_key_heads(op: Draft, root: Node, q: Value, k: Value, v: Value) -> Sequence[Value] | None:
    """Attention(q, k with each head repeated, v likewise) = Attention(q, k, v)

    The operator shares each key head among its query heads, so the copies need not be made.
    """
    if q.rank != 4 or root.input(4) or any(root.outputs[1:3]) or not (found := without_repeats(op, k, v)):
        return None
    require_kernel(op, root)
    return op.rebuild_all(root, q, *found, *root.inputs[3:], kv_num_heads=None, q_num_heads=None)


@pattern(
    "Attention(q, k := Concat(past_k, new_k, axis=2), v := Concat(past_v, new_v, axis=2), ...)",
    opset=23,
    rounds=True,
    shared=True,
)
def fold_cache_into_attention(
    op: Draft, root: Node, q: Value, k: Value, v: Value, past_k: Value, new_k: Value, past_v: Value, new_v: Value
) -> dict[Value, Value]:
    """Attention(q, Concat(past_k, k), Concat(past_v, v)) = Attention(q, k, v, past_k, past_v)

    The operator also returns the two concatenations, which are the cache for the next token.
    """
    require(q.rank == 4 and not any(root.inputs[4:]) and not any(root.outputs[1:]), "it has a cache already")
    require_kernel(op, root)
    require(k is not v and k.graph is v.graph is root.graph, "the cache is not the block's own")
    windows = [root.attrs.get(name, -1) for name in ("left_window_size", "right_window_size")]
    require(not root.attrs.get("is_causal") and windows == [-1, -1], "a past would shift its causal mask or window")
    for past, new in ((past_k, new_k), (past_v, new_v)):  # A `Concat` takes an empty past in any shape.
        require(replaced(past.shape, 2) == replaced(new.shape, 2), "the past may have other sizes")
    length = new_k.shape[2]
    require(length == new_v.shape[2], "the keys and the values have different pasts")
    require(length == q.shape[2] or op.proves_ge(length, 1), "there may be no new key")
    outputs = op.Attention(q, new_k, new_v, root.input(3), past_k, past_v, outputs=3, **root.attrs)
    return dict(zip((root.output, k, v), outputs))


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def fold_heads_into_attention(op: Draft, root: Node, q: Value, k: Value, v: Value) -> dict[Value, Value] | None:
    """Attention between the nodes that split and join its heads = Attention on [batch, length, heads * width]"""
    if q.rank != 4:
        return None
    require_kernel(op, root)
    heads, key_heads = (fixed_size(value.shape[HEADS], "the heads") for value in (q, k))
    fixed_size(v.shape[-1], "the values' width")  # ONNX's inference takes an open one for 0.
    require(root.input(4) or not any(root.outputs[1:3]), "it gives a cache without taking one")
    inputs = [by_token(op, value) for value in (q, k, v)]
    joined, saved, passed = None, -VIEW_COST - TRANSPOSE_COST, -rearranging_cost(root.output)
    for step in later_arrangements(op, root.output):
        passed += rearranging_cost(step.value)
        if step.is_ordered(0, 2, 1, 3):
            joined, saved = step.value, passed - VIEW_COST * (step.value.shape != token_shape(root.output.shape))
    require(saved + sum(found.saved for found in inputs) > 0, "it would save nothing")
    values = [found.value for found in inputs]
    result, *rest = op.rebuild_all(root, *values, *root.inputs[3:], q_num_heads=heads, kv_num_heads=key_heads)
    redirects = {old: new for old, new in zip(root.outputs[1:], rest) if old}
    if joined:
        return {joined: op.view(result, joined.shape), **redirects}
    return {root.output: split_heads(op, result, root.output.shape), **redirects}
