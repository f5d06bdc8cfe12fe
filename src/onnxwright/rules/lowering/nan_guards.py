"""PyTorch's NaN guard, for a target that has no way to find a NaN."""

from __future__ import annotations

from math import inf

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.rewrite import Draft, Stage, Value, pattern, require

_LOWEST = float(np.finfo(np.float32).min)
_LARGEST_SCORE = 1e30
"""Such a score vanishes when the lowest float32 is added to it, and the sum is still finite."""


@pattern(
    "Where(IsNaN(w := Softmax(scores + mask, axis=axis)), 0, w)", opset=13, shared=True, rounds=True, stage=Stage.TARGET
)
def guard_by_mask(op: Draft, w: Value, scores: Value, mask: Value, axis: int) -> Value | None:
    """Where(IsNaN(w), 0, w) = the softmax with a finite mask, times 0 in rows that see no key

    A score that is NaN already is passed on, where the guard would have hidden it.
    """
    lacked = op.target.lowers
    if not lacked.bans(TensorProto.BOOL) or not lacked.objection("ThresholdedRelu", op.opset, w.elem_type):
        return None
    require(w.elem_type == TensorProto.FLOAT, "the scores are not in float32")
    added, largest = Bounds(op).of(mask), Bounds(op, allows_nan=True).of(scores).size
    require(max(added.high, largest) < _LARGEST_SCORE, "the scores may overflow")
    if added.low >= _LOWEST:
        return w
    choice = made_by(mask, "Where")
    if choice is None or (scalar(choice.operand(1), choice), scalar(choice.operand(2), choice)) != (0, -inf):
        return None
    seen = choice.operand()
    require(axis == w.rank - 1 and seen.rank > 0, "the mask is not over the keys")
    zero, one, lowest = (op.constant(number, w.elem_type) for number in (0, 1, _LOWEST))
    weights = op.Softmax(op.Add(scores, op.Where(seen, zero, lowest)), axis=axis)
    return op.Mul(weights, op.ReduceMax(op.Where(seen, one, zero), axes=[seen.rank - 1]))
