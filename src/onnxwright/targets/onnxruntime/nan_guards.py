"""PyTorch's NaN guard, in attention that stays written out."""

from __future__ import annotations

from onnxwright.rewrite import Draft, Node, Stage, Value, pattern, require
from onnxwright.rules.attention.nan_guards import product_with_zeros


@pattern("Where(IsNaN(weights := Softmax(_, axis=axis)), 0, weights) @ values", rounds=True, stage=Stage.TARGET)
def move_guard_to_result(op: Draft, root: Node, weights: Value, axis: int, values: Value) -> Value:
    """Where(IsNaN(w), 0, w) @ v = Where(IsNaN(w @ v), zeros @ v, w @ v), for the weights of a softmax

    Each row of those is all NaN, or has none.
    """
    require(axis == weights.rank - 1 and min(weights.rank, values.rank) >= 2, "the softmax is not over the keys")
    (length, total), width = weights.shape[-2:], values.shape[-1]
    require(op.proves_ge(length, total), "there may be few queries, for which reading the values again costs more")
    require(not op.proves_ge(width, total), "the result is no smaller than the weights")
    result, count = op.rebuild(root, weights, values), op.sizes(values.shape[-2:-1], values)
    return op.Where(op.IsNaN(result), product_with_zeros(op, values, count), result)
