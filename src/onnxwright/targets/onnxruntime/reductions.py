"""Reductions for which onnxruntime has a faster kernel under another name, or in another shape."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.dim import product
from onnxwright.rewrite import Draft, Ints, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import constant_view, runtime_view

_COUNTS = range(32, 4097)
_MIN_WIDTH = 16
_FEW_ELEMENTS = 1024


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


@pattern("(Softmax | LogSoftmax)(x, axis=axis)", opset=13, stage=Stage.TARGET)
def softmax_before_one_axis(op: Draft, root: Node, x: Value, axis: int) -> Value | None:
    """Softmax(x, axis=1) = view(Softmax(x with the later axes merged, axis=1)), as over the channels of an image

    The runtime swaps the axis with the last and back. Across other axes, that takes it several times as long.
    """
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    if before[-1] == 1 or len(after) - after.count(1) < 2 or x.elem_type != TensorProto.FLOAT:
        return None
    require(not op.proves_ge(_FEW_ELEMENTS, product(x.shape)), "the tensor is small")
    shape = (*before, product(after))
    merged = constant_view(op, x, shape)
    if merged is None:
        sizes = op.Concat(op.sizes(before, x), op.ReduceProd(op.sizes(after, x)), axis=0)
        merged = runtime_view(op, x, shape, sizes)
    return op.view(op.rebuild(root, merged, axis=axis), x.shape, x)
