"""Residual connections, spelled so that onnxruntime keeps to its fast kernels."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.rewrite import Draft, Stage, Value, pattern


@pattern(
    "LayerNormalization(total := a + b, ...)",
    "(total := a + b) - ReduceMean(total, ...)",
    shared=True,
    stage=Stage.TARGET,
)
def sum_before_normalization(op: Draft, total: Value, a: Value, b: Value) -> dict[Value, Value] | None:
    """LayerNormalization(a + b) = LayerNormalization(Sum(a, b))

    Where shapes are known to be equal, onnxruntime fuses the `Add` into `SkipLayerNormalization`, whose CPU kernel
    takes seven times as long as the two nodes. Our results show such shapes where their sources did not.
    """
    if total.elem_type != TensorProto.FLOAT or total.rank != 3 or a.shape != b.shape:
        return None
    return {total: op.Sum(a, b)}
