"""Attention: less work at any opset, and one node from opset 23 on.

A block first becomes the plainest `Attention`. The patterns after that fold its surroundings in, one kind each, so
they also serve a model that was exported with the operator.
"""

from __future__ import annotations

from math import sqrt

from onnx import TensorProto

from onnxwright.errors import Declined
from onnxwright.ir import Shape
from onnxwright.patterns.algebra.guards import made_by, require_smooth_readers
from onnxwright.patterns.transformers.axes import HEADS, results, transposed, without_repeats
from onnxwright.patterns.transformers.blocks import SECOND_PRODUCT, find_block
from onnxwright.patterns.transformers.fusing import fused_attention, require_kernel
from onnxwright.patterns.transformers.reading import (
    counted,
    made_once,
    padded,
    read_by,
    unscaled,
    unviewed,
)
from onnxwright.patterns.transformers.tokens import TRANSPOSE_COST, VIEW_COST, by_token, cost, split_heads, token_shape
from onnxwright.rewrite import Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import VIEWS, constant_view, runtime_view


@pattern(SECOND_PRODUCT, opset=23, rounds=True, shared=True, grows=True)
def fuse_attention(op: Draft, root: Node) -> Value:
    """Softmax(q @ kᵀ * scale + mask) @ v = Attention(q, k, v, mask)"""
    require(root.output.elem_type == TensorProto.FLOAT, "it is not in float32")
    return fused_attention(op, root, may_be_empty=False)


@pattern("Einsum(a, b, equation=equation)", opset=23, rounds=True)
def write_attention_with_products(op: Draft, root: Node, a: Value, b: Value, equation: str) -> Value:
    """An Einsum before or after a softmax = a MatMul between transposes, which `Attention` can then take in"""
    require(made_by(a, "Softmax") or made_by(b, "Softmax") or _reaches_softmax(root.output), "no softmax is near")
    require_kernel(op, root)
    require_smooth_readers(op, root.output)
    terms, _, result = equation.replace(" ", "").partition("->")
    left, _, right = terms.partition(",")
    require(all(term.isalpha() and len(set(term)) == len(term) for term in (left, right, result)), "it is no product")
    if made_by(b, "Softmax") or (result[-1] not in right and not made_by(a, "Softmax")):
        a, b, left, right = b, a, right, left
    order = left if made_by(a, "Softmax") else result
    batch = "".join(index for index in order if index in left and index in right and index in result)
    rows, columns, summed = (
        "".join(set(first) & set(second) - set(third))
        for first, second, third in ((left, result, right), (right, result, left), (left, right, result))
    )
    sizes = {len(term) - len(batch) for term in (left, right, result)}
    require(len(rows) == len(columns) == len(summed) == 1 and sizes == {2}, "it is no product")
    require(a.shape[left.index(summed)] == b.shape[right.index(summed)], "the summed axis may be broadcast")

    def reordered(value: Value, given: str, wanted: str) -> Value:
        return value if given == wanted else op.Transpose(value, perm=[given.index(index) for index in wanted])

    made = op.MatMul(reordered(a, left, batch + rows + summed), reordered(b, right, batch + summed + columns))
    return reordered(made, batch + rows + columns, result)


def _reaches_softmax(scores: Value) -> bool:
    for _ in range(4):
        if not (node := read_by(scores, "Add", "Sub", "Mul", "Div", "Where")):
            break
        scores = node.output
    return read_by(scores, "Softmax") is not None


@pattern(SECOND_PRODUCT, rounds=True, shared=True, grows=True, stage=Stage.LATE)
def group_queries(op: Draft, root: Node) -> Value:
    """Query heads that share a key head are one longer head, so keys and values need not be repeated

    With 3 heads to a group, [batch, 9, length, width] is viewed as [batch, 3, 3 * length, width].
    """
    block = find_block(op, root)
    queries, shape = block.queries, block.steps[0].scores.shape
    require(len(shape) == 4 and not any(node.op in VIEWS for node, _ in block.steps), "the scores are not by head")
    require(all(value.shape[:-2] == shape[:2] for value in (queries, block.keys, block.values)), "a product broadcasts")
    found = without_repeats(op, transposed(op, block.keys), block.values)
    if found is None:
        raise Declined("the keys and values do not repeat each head in a row")
    keys, values = found
    group = counted(shape[HEADS], "the heads") // counted(keys.shape[HEADS], "the heads")
    scaled = queries if block.scale == 1 else op.Mul(queries, block.scale)
    scores = op.MatMul(_grouped(op, scaled, group), transposed(op, keys))
    for node, before in block.steps:
        inputs = [scores if value is before else value and _side(op, value, shape, group) for value in node.inputs]
        scores = op.rebuild(node, *inputs)
        if node.op == "Softmax" and block.is_guarded:
            scores = op.Where(op.IsNaN(scores), 0, scores)
    return op.view(op.rebuild(root, scores, values), root.output.shape, queries)


def _grouped(op: Draft, x: Value, group: int) -> Value:
    batch, heads, length, width = x.shape
    shape = (batch, heads // group, group * length, width)
    if viewed := constant_view(op, x, shape):
        return viewed
    sizes = op.Mul(op.sizes((batch, heads // group, length, width), x), [1, 1, group, 1])
    return runtime_view(op, x, shape, sizes)


def _side(op: Draft, value: Value, scores: Shape, group: int) -> Value:
    """A mask, a bias or a number for the grouped scores."""
    _, heads, length, _ = shape = padded(value.shape, 4)
    if heads == length == 1:
        return value
    require(heads in (1, scores[1]) and length == scores[2], "a bias differs by head but not by query")

    def make() -> Value:
        if heads == 1:
            return op.Tile(value, [1, 1, group, 1][-value.rank :])  # type: ignore[no-any-return]
        return _grouped(op, op.view(value, shape), group)

    return made_once(op, ("grouped", value, group), make)


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def fold_scale_into_attention(op: Draft, root: Node, q: Value, k: Value) -> tuple[Value, ...] | None:
    """Attention(q * a, k * b, scale=s) = Attention(q, k, scale=a * b * s)"""
    queries, query_scale = _without_scale(op, q)
    keys, key_scale = (k, 1.0) if root.input(4) or any(root.outputs[1:]) else _without_scale(op, k)
    if queries is q and keys is k:
        return None
    width = q.shape[-1] // (root.attrs["q_num_heads"] if q.rank == 3 else 1)
    require_kernel(op, root)
    require_smooth_readers(op, root.output)
    scale = (root.attrs.get("scale") or 1 / sqrt(counted(width, "a head's entries"))) * query_scale * key_scale
    require(1e-30 < scale < 1e30, "the scale is not positive")
    return op.rebuild(root, queries, keys, *root.inputs[2:], scale=scale)  # type: ignore[no-any-return]


def _without_scale(op: Draft, value: Value) -> tuple[Value, float]:
    bare, scale = unscaled(inner := unviewed(value))
    return (value, 1.0) if bare is inner else (op.view(bare, value.shape), scale)


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def share_key_heads(op: Draft, root: Node, q: Value, k: Value, v: Value) -> tuple[Value, ...] | None:
    """Attention(q, k with each head repeated, v likewise) = Attention(q, k, v)"""
    if q.rank != 4 or root.input(4) or any(root.outputs[1:3]) or not (found := without_repeats(op, k, v)):
        return None
    require_kernel(op, root)
    return op.rebuild(root, q, *found, *root.inputs[3:], kv_num_heads=None, q_num_heads=None)  # type: ignore[no-any-return]


@pattern(
    "Attention(q, k := Concat(past_k, new_k, axis=2), v := Concat(past_v, new_v, axis=2), ...)",
    opset=23,
    rounds=True,
    shared=True,
)
def fold_cache_into_attention(
    op: Draft, root: Node, q: Value, k: Value, v: Value, past_k: Value, new_k: Value, past_v: Value, new_v: Value
) -> dict[Value, Value]:
    """Attention(q, Concat(past, k), Concat(past, v)) = Attention(q, k, v, with the past), which also gives the two"""
    require(q.rank == 4 and not any(root.inputs[4:]) and not any(root.outputs[1:]), "it has a cache already")
    require_kernel(op, root)
    require(k is not v and k.graph is v.graph is root.graph, "the cache is not the block's own")
    windows = [root.attrs.get(name, -1) for name in ("left_window_size", "right_window_size")]
    require(not root.attrs.get("is_causal") and windows == [-1, -1], "a past would shift its causal mask or window")
    length = new_k.shape[2]
    require(length == new_v.shape[2], "the keys and the values have different pasts")
    require(length == q.shape[2] or op.proves_ge(length, 1), "there may be no new key")
    outputs = op.Attention(q, new_k, new_v, root.input(3), past_k, past_v, outputs=3, **root.attrs)
    return dict(zip((root.output, k, v), outputs))


@pattern("Attention(q, k, v, ...)", opset=23, rounds=True)
def fold_heads_into_attention(op: Draft, root: Node, q: Value, k: Value, v: Value) -> dict[Value, Value] | None:
    """Attention on [batch, length, heads * width] splits and joins the heads itself"""
    if q.rank != 4:
        return None
    require_kernel(op, root)
    heads, key_heads = (counted(value.shape[HEADS], "the heads") for value in (q, k))
    require(root.input(4) or not any(root.outputs[1:3]), "it gives a cache without taking one")
    inputs = [by_token(op, value) for value in (q, k, v)]
    joined, saved, passed = None, -VIEW_COST - TRANSPOSE_COST, -cost(root.output)
    for step in results(op, root.output):
        passed += cost(step.value)
        if step.is_ordered(0, 2, 1, 3):
            joined, saved = step.value, passed - VIEW_COST * (step.value.shape != token_shape(root.output.shape))
    require(saved + sum(found.saved for found in inputs) > 0, "it would save nothing")
    values = [found.value for found in inputs]
    made = op.rebuild(root, *values, *root.inputs[3:], q_num_heads=heads, kv_num_heads=key_heads)
    result, *rest = made if isinstance(made, tuple) else (made,)
    redirects = {old: new for old, new in zip(root.outputs[1:], rest) if old}
    if joined:
        return {joined: op.view(result, joined.shape), **redirects}
    return {root.output: split_heads(op, result, root.output.shape), **redirects}
