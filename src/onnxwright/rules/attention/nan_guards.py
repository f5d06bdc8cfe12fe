"""Proves that `Attention` may replace a block that hides NaN among its scores, by a NaN guard or by a `Where` mask.

`Attention` does not hide them. The two still agree if queries, keys and values are products of one normalized tensor.
While that tensor holds no NaN, the scores are bounded. A NaN in it fills a row of the values, which makes that item of
the batch NaN in both forms whatever the weights are, since `0 * NaN` is NaN too.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.heads import HEADS, PICKED, Arrangement, AxisPart, earlier_arrangements
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.views import fixed_size
from onnxwright.errors import Declined
from onnxwright.ops.traits import MOVES_DATA, TRAILING_NORMALIZATIONS
from onnxwright.rewrite import Draft, Value, require
from onnxwright.rules.attention.head_layout import by_token, joined_heads, key_count, split_heads, without_repeats

_ENTRIES = 3
_LOWEST = float(np.finfo(np.float32).min)
_VANISHING = 2.0**-25
"""A float32 does not change when this fraction of it is added to it."""
_WITHIN_A_TOKEN = (*TRAILING_NORMALIZATIONS, "Add", "Mul", "Div", "Cast", "RotaryEmbedding")
_NOT_SHARED = "it hides NaN among the scores, which need not come with one among the values"


def require_bounded_scores(op: Draft, inputs: tuple[Value, Value, Value], scale: float, fills: list[float]) -> None:
    """Declines unless the scores are finite for all values without NaN, and too small to change any of the fills."""
    queries, keys, _ = inputs
    require(queries.elem_type == TensorProto.FLOAT, "it hides scores that overflow float16")
    origins = [_origin(op, value) for value in inputs]
    require(origins[0] == origins[1] == origins[2], _NOT_SHARED)
    x = source = origins[0][0]
    while node := made_by(source, *MOVES_DATA - {"Concat"}):
        source = node.operand()
    if not (norm := made_by(source, *TRAILING_NORMALIZATIONS)) or source is not norm.outputs[0]:
        raise Declined("it hides scores that overflow, and their input is not normalized")
    bounds = Bounds(op, {x: Bounds(op).normalized(norm)})
    width = fixed_size(queries.shape[_ENTRIES], "a head's entries")
    largest = bounds.of(queries).size * bounds.of(keys).size * width * max(1, scale)
    require(largest < -max([_LOWEST, *fills]) * _VANISHING, "masked scores are replaced by a moderate number")


def keeps_scores_finite(op: Draft, mask: Value | None) -> bool:
    """Whether bounded scores stay free of NaN and of positive infinity when the mask is added."""
    try:
        return mask is None or Bounds(op).of(mask).high < -_LOWEST / 2
    except Declined:
        return False


def guard_result(op: Draft, result: Value, keys: Value, values: Value) -> Value:
    """Applies the NaN guard to the result of `Attention`, which is smaller than the weights that it was applied to."""
    *_, values = without_repeats(op, keys, values) or (values,)
    heads, key_heads = (fixed_size(value.shape[HEADS], "the heads") for value in (result, values))
    width, found = fixed_size(values.shape[_ENTRIES], "a head's entries"), by_token(op, values)
    fill = product_with_zeros(op, found.value if found.saved > 0 else values, key_count(op, values))
    fill = op.view(fill, (values.shape[0], 1, key_heads * width))
    if heads != key_heads:
        columns = np.arange(key_heads * width, dtype=np.int32).reshape(-1, width)
        fill = op.Gather(fill, columns.repeat(heads // key_heads, axis=0).ravel(), axis=2)
    joined = joined_heads(op, result)
    return split_heads(op, op.Where(op.IsNaN(joined), fill, joined), result.shape)


def product_with_zeros(op: Draft, values: Value, count: Value) -> Value:
    """Multiplies a row of `count` zeros by the values. That gives 0, or NaN for a column that is not finite."""
    zero = op.constant([[0]], values.elem_type)
    zeros = op.once(("zeros", values.shape[-2], values.elem_type), lambda: op.Expand(zero, count))
    return op.MatMul(zeros, values)


def _origin(op: Draft, tensor: Value) -> tuple[Value, list[AxisPart]]:
    """The input of the product that makes the tensor, and how that input's rows map to the batch and the tokens."""
    step = Arrangement.of(tensor)
    while True:
        *_, step = earlier_arrangements(op, step)
        node = made_by(step.value, "MatMul", "Gemm", "Split", "Slice", *_WITHIN_A_TOKEN)
        if node is None:
            raise Declined(_NOT_SHARED)
        source, *others = node.operands
        if node.op in ("Add", "Mul") and source.const is not None:
            source, others = others[0], [source]
        require(source.shape[:-1] == step.value.shape[:-1], _NOT_SHARED)
        require(node.op == "RotaryEmbedding" or all(value.const for value in others), _NOT_SHARED)
        if node.op in _WITHIN_A_TOKEN:
            step = step._replace(value=source)
            continue
        rows = step.rows()
        if rows is None or any(factor.label[0] in (PICKED, _ENTRIES) for factor in rows):
            raise Declined(_NOT_SHARED)
        if node.op in ("MatMul", "Gemm"):
            return source, rows
        require(node.op == "Split" or op.get(node, "axes") == (source.rank - 1,), _NOT_SHARED)
        step = Arrangement(source, [*rows, AxisPart((_ENTRIES,), source.shape[-1])], step.pick)
