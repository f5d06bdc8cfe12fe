"""Keeps onnxruntime from a fusion that is slower than the nodes that it replaces."""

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
    takes seven times as long as the two nodes. Many converters and providers have no `Sum`.
    """
    if total.elem_type != TensorProto.FLOAT or total.rank != 3 or a.shape != b.shape:
        return None
    return {total: op.Sum(a, b)}
