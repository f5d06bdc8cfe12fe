"""Reductions for which onnxruntime has a faster kernel under another name."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.rewrite import Draft, Ints, Node, Stage, Value, pattern, require

_COUNTS = range(32, 4097)
_MIN_WIDTH = 16


@pattern("(ReduceSum | ReduceMean)(x, ..., axes=axes, keepdims=keep)", rounds=True, grows=True, stage=Stage.TARGET)
def reduce_by_product(op: Draft, root: Node, x: Value, axes: Ints, keep: int) -> Value | None:
    """ReduceSum(x, axes=[1]) = [1, 1, ...] @ x on three axes, and likewise ReduceMean

    With a batch of one, the runtime's reduction walks the tensor column by column.
    """
    if axes != (1,) or x.rank != 3 or x.elem_type != TensorProto.FLOAT:
        return None
    _, count, width = x.shape
    require(isinstance(count, int) and count in _COUNTS, "the rows are too few, too many or not counted")
    require(not isinstance(width, int) or width >= _MIN_WIDTH, "the rows are short")
    assert isinstance(count, int)
    weights = np.full((1, count) if keep else count, 1 / count if root.op == "ReduceMean" else 1, np.float32)
    return op.MatMul(weights, x)
