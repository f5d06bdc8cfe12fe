"""Fuses an attention block into the `Attention` operator with four axes and no cache. Later rules fold in the rest."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.attention import SECOND_PRODUCT, Block, Link, find_block
from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.heads import earlier_arrangements
from onnxwright.analysis.neighbours import factor_of, made_by, read_by, unviewed
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.views import fixed_size, with_rank
from onnxwright.dim import Dim, exact_div, product
from onnxwright.errors import Declined
from onnxwright.ir import Shape
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Draft, Node, Value, pattern, require
from onnxwright.rules.attention.head_layout import key_count, transposed
from onnxwright.rules.attention.nan_guards import guard_result, keeps_scores_finite, require_bounded_scores
from onnxwright.target import Defect


class _Scores(NamedTuple):
    """What the softmax reads: `softcap * tanh(scale * product / softcap) + mask`."""

    scale: float
    softcap: float | None
    mask: Value | None
    shape: Shape
    """The shape to which the mask is broadcast."""
    fills: list[float]
    """The numbers that a `Where` puts in place of scores, and that the mask adds to them instead."""


@pattern(SECOND_PRODUCT, opset=23, rounds=True, shared=True, grows=True)
def fuse_attention(op: Draft, root: Node) -> Value:
    """Softmax(q @ kᵀ * scale + mask) @ v = Attention(q, k, v, mask)

    A runtime can then use its own kernel for the whole block, and need not store each step's scores.
    """
    require(root.output.elem_type == TensorProto.FLOAT, "it is not in float32")
    return _fused(op, root, may_be_empty=Defect.ATTENTION_REFUSES_EMPTY not in op.target.defects)


@pattern(SECOND_PRODUCT, opset=23, rounds=True, shared=True, grows=True)
def fuse_non_empty_attention(op: Draft, root: Node) -> Value:
    """Softmax(q @ kᵀ * scale + mask) @ v = Attention(q, k, v, mask), taking the batch and the lengths not to be 0

    The operator is defined for empty inputs, but a runtime may refuse them. This also fuses float16, whose
    scores a runtime may keep in float32 only while the block is written out.
    """
    return _fused(op, root, may_be_empty=True)


@pattern("Einsum(a, b, equation=equation)", opset=23, rounds=True)
def write_attention_with_products(op: Draft, root: Node, a: Value, b: Value, equation: str) -> Value:
    """An Einsum before or after a softmax = a MatMul between transposes

    The block can then be fused into `Attention`.
    """
    require(made_by(a, "Softmax") or made_by(b, "Softmax") or _reaches_softmax(root.output), "no softmax is near")
    require_kernel(op, root)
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


def require_kernel(op: Draft, node: Node) -> None:
    """Declines unless the target has a kernel. Other runtimes run ONNX's definition, which takes fewer forms."""
    require(op.supports("Attention", node.output.elem_type), "the target has no kernel for this Attention")


def _fused(op: Draft, root: Node, *, may_be_empty: bool) -> Value:
    block = find_block(op, root)
    require_kernel(op, root)
    require(block.queries.elem_type == root.output.elem_type, "the products differ in type")
    scores = _read_scores(op, block)
    (batch, heads, length, total), mask = _layout(op, block, scores)
    width, value_width = block.keys.shape[-2], block.values.shape[-1]
    key_heads = _key_heads(block.keys, block.steps[0].scores.shape, batch, heads)
    require(key_heads == _key_heads(block.values, root.operand().shape, batch, heads), "the heads do not pair up")
    sizes = (batch, length, total, width, value_width)
    require(
        all(op.proves_ge(size, 1) or (may_be_empty and size != 0) for size in sizes),
        "a size may be 0, which the target's Attention refuses",
    )
    queries = op.view(block.queries, (batch, heads, length, width))
    keys = transposed(op, op.view(block.keys, (batch, key_heads, width, total)))
    values = op.view(block.values, (batch, key_heads, total, value_width))
    needs_guard = block.is_guarded
    if block.is_guarded or scores.fills:
        try:
            require_bounded_scores(op, (queries, keys, values), scores.scale, scores.fills)
            needs_guard = block.is_guarded and not keeps_scores_finite(op, mask)
        except Declined:
            if scores.fills:
                raise
    if mask is not None:
        mask = _mask_for_kernel(op, mask, queries, values)
    result = op.Attention(queries, keys, values, mask, scale=scores.scale, softcap=scores.softcap)
    if needs_guard:
        result = guard_result(op, result, keys, values)
    return op.view(result, root.output.shape, *root.operands)


def _read_scores(op: Draft, block: Block) -> _Scores:
    scale, inner_scale = block.scale, None
    mask: Value | None = None
    shape: Shape | None = None
    fills = []
    for link in block.steps:
        node = link.node
        if node.op == "Softmax":
            shape = shape or link.scores.shape
        elif node.op == "Cast":
            require(node.output.elem_type in (TensorProto.FLOAT, block.queries.elem_type), "the scores are narrowed")
        elif node.op in VIEWS:
            continue
        elif (found := factor_of(node)) and mask is None:
            scale *= found[1]
        elif node.op == "Tanh" and mask is None and inner_scale is None:
            scale, inner_scale = 1.0, scale
        elif node.op in ("Add", "Sub", "Where"):
            if mask and shape and shape != link.scores.shape:
                mask = _with_heads_apart(op, mask, shape, link.scores.shape)
            mask, shape = _with_mask(op, block, link, mask), link.scores.shape
            if node.op == "Where":
                fills.append(scalar(link.others[1]))
        else:
            raise Declined("the scores pass through more than a scale, a soft cap and masks")
    assert shape is not None
    require(all(1e-30 < number < 1e30 for number in (scale, inner_scale or 1)), "the scale is not positive")
    if inner_scale is None:
        return _Scores(scale, None, mask, shape, fills)
    return _Scores(inner_scale * scale, scale, mask, shape, fills)


def _with_heads_apart(op: Draft, mask: Value, joined: Shape, apart: Shape) -> Value:
    """Reshapes a mask for scores of [batch * heads, queries, keys] to fit scores of [batch, heads, queries, keys]."""
    require((len(joined), len(apart)) == (3, 4) and joined[1:] == apart[2:], "two masks have different axes")
    leading, *rest = with_rank(mask.shape, 3)
    return mask if leading == 1 else op.view(mask, (*apart[:2], *rest))


def _with_mask(op: Draft, block: Block, link: Link, mask: Value | None) -> Value:
    """The additive mask after one more step."""
    node, scores = link
    require(scores.elem_type == block.queries.elem_type, "the mask has another type than the queries")
    require(len(link.others) == len(node.inputs) - 1, "the scores are read twice")
    if node.op == "Where":
        require((scalar(link.others[1]) or 0) < 0, "masked scores are not replaced by a number below 0")
        rest = mask or op.constant(0, scores.elem_type)
        return op.Where(*[rest if value is scores else value for value in node.inputs])
    (term,) = link.others
    if node.op == "Sub":
        require(node.inputs[0] is scores, "the scores are subtracted")
        term = op.Neg(term)
    return op.Add(mask, term) if mask else term


def _layout(op: Draft, block: Block, scores: _Scores) -> tuple[Shape, Value | None]:
    """The sizes (batch, heads, queries, keys), and the mask as it is broadcast to those."""
    shape, mask = scores.shape, scores.mask
    mask_shape = with_rank(mask.shape if mask else (), len(shape))
    if len(shape) == 2:
        return (1, 1, *shape), mask
    if len(shape) == 3:
        if mask and mask_shape[0] != 1:
            return (shape[0], 1, *shape[1:]), op.Unsqueeze(mask, axes=[1])
        heads = _heads_in_batch(op, block.queries)
        return (exact_div(shape[0], heads) or 0, heads, *shape[1:]), mask
    require(len(shape) == 4, "the scores have more than four axes")
    # With grouped queries, the scores are [batch, key heads, group * queries, keys].
    before = unviewed(block.queries).type.shape or ()
    if len(before) == 4 and (before[0], before[3]) == (shape[0], block.queries.shape[-1]) and mask_shape[1] == 1:
        group, copies = exact_div(before[1], shape[1]), made_by(mask, "Concat")
        if isinstance(group, int) and group * before[2] == shape[2]:
            if mask_shape[2] == 1:
                return (*before[:3], shape[3]), mask
            if copies and copies.inputs == copies.inputs[:1] * group and copies.operand().shape[-2:-1] == before[2:3]:
                return (*before[:3], shape[3]), copies.operand()
    return shape, mask


def _heads_in_batch(op: Draft, queries: Value) -> int:
    """The number of heads in queries of [batch * heads, length, width], if earlier views show it, and else 1."""
    if queries.rank == 3:
        for step in earlier_arrangements(op, queries):
            if [factor.label for factor in step.factors] == [(0, 0), (1,), (0, 1), (2,)]:
                heads = step.factors[2].size
                return heads if isinstance(heads, int) else 1
    return 1


def _key_heads(operand: Value, scores: Shape, batch: Dim, heads: Dim) -> int:
    """The number of heads of the keys or values. Each must serve the same number of consecutive query heads."""
    require(operand.rank <= len(scores), "the values have more axes than the weights")
    leading = list(with_rank(operand.shape, len(scores))[:-2])
    while leading and leading[-1] == 1:
        leading.pop()
    require(tuple(leading) == scores[: len(leading)], "keys or values are broadcast over the batch")
    count = fixed_size(exact_div(product(leading), batch) if batch != 0 else None, "the heads")
    require(fixed_size(heads, "the heads") % count == 0, "the heads do not pair up")
    return count


def _mask_for_kernel(op: Draft, mask: Value, queries: Value, values: Value) -> Value:
    """The mask as the target needs it: with an entry for each query and key, and none at the lowest finite number."""
    length, total = queries.shape[2], values.shape[2]

    def make() -> Value:
        lifted = _above_lowest(op, mask) if mask.elem_type == TensorProto.FLOAT else _minus_row_maximum(op, mask)
        if mask.shape[-2:] == (length, total) or Defect.ATTENTION_NEEDS_FULL_MASK not in op.target.defects:
            return lifted
        if mask.shape[-1:] == (total,):
            return op.Expand(lifted, op.sizes((length, 1), queries))
        sizes = op.Concat(op.sizes((length,), queries), key_count(op, values), axis=0)
        return op.Expand(lifted, sizes)

    return op.once(("mask", mask, length, total), make)


def _minus_row_maximum(op: Draft, mask: Value) -> Value:
    """Subtract each row's maximum, so that in float16 a wholly masked row does not round its scores away.

    A softmax gives the same result for any shift of a row.
    """
    return op.Sub(mask, op.ReduceMax(mask, axes=[-1]) if mask.rank else mask)


def _above_lowest(op: Draft, mask: Value) -> Value:
    """Replaces the lowest finite number in a mask by the next higher one, which masks just as well.

    If a whole row has the lowest number, a softmax weighs all values evenly, but some `Attention` kernels give zeros.
    """
    if Defect.ATTENTION_ZEROES_LOWEST not in op.target.defects:
        return mask
    lowest = np.finfo(np.float32).min
    with suppress(Declined):
        if Bounds(op).of(mask).low > lowest or (mask.const and lowest not in mask.const.array()):
            return mask
    if (where := made_by(mask, "Where")) and all(value.const for value in where.operands[1:]):
        condition, *choices = where.operands
        lifted = [_above_lowest(op, choice) for choice in choices]
        return mask if lifted == choices else op.Where(condition, *lifted)
    return op.Where(op.Equal(mask, lowest), np.nextafter(lowest, np.float32(0)), mask)
