"""Avoids copying keys and values where several query heads share one key head."""

from __future__ import annotations

from onnxwright.analysis.attention import SECOND_PRODUCT, find_block
from onnxwright.analysis.heads import HEADS
from onnxwright.analysis.views import fixed_size, with_rank
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Draft, Stage, pattern
from onnxwright.rewrite.views import constant_view, runtime_view
from onnxwright.rules.attention.head_layout import transposed, without_repeats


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
    group = fixed_size(shape[HEADS], "the heads") // fixed_size(keys.shape[HEADS], "the heads")
    scaled = queries if block.scale == 1 else op.Mul(queries, block.scale)
    scores = op.MatMul(grouped(op, scaled, group), transposed(op, keys))
    for node, before in block.steps:
        inputs = [
            scores if value is before else value and _for_grouped_scores(op, value, shape, group)
            for value in node.inputs
        ]
        scores = op.rebuild(node, *inputs)
        if node.op == "Softmax" and block.is_guarded:
            scores = op.Where(op.IsNaN(scores), 0, scores)
    return op.view(op.rebuild(root, scores, values), root.output.shape, queries)


def grouped(op: Draft, x: Value, group: int) -> Value:
    """Views [batch, heads, length, width] as [batch, heads / group, group * length, width]."""
    batch, heads, length, width = x.shape
    shape = (batch, heads // group, group * length, width)
    if viewed := constant_view(op, x, shape):
        return viewed
    sizes = op.Mul(op.sizes((batch, heads // group, length, width), x), [1, 1, group, 1])
    return runtime_view(op, x, shape, sizes)


def _for_grouped_scores(op: Draft, value: Value, scores: Shape, group: int) -> Value:
    """Rearranges a mask, a bias or a number so that it broadcasts to the grouped scores."""
    _, heads, length, _ = shape = with_rank(value.shape, 4)
    if heads == length == 1:
        return value
    require(heads in (1, scores[1]) and length == scores[2], "a bias differs by head but not by query")

    def make() -> Value:
        if heads == 1:
            return op.Concat(*[value] * group, axis=value.rank - 2)
        return grouped(op, op.view(value, shape), group)

    return op.once(("grouped", value, group), make)
