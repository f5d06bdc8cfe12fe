"""Normalizations, as means, products and a root."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxwright.dim import product
from onnxwright.ir import Node, Value
from onnxwright.rewrite import Draft, require
from onnxwright.rules.lowering.decomposition import decomposes


def _moments(op: Draft, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The centred tensor, the mean and the variance. They are in float32 at least, since half floats would overflow.

    The definitions take the variance as `mean(x²) - mean(x)²`, which cancels.
    """
    x = _widened(op, x)
    mean = op.ReduceMean(x, axes=list(axes))
    centred = op.Sub(x, mean)
    return centred, mean, op.ReduceMean(op.Mul(centred, centred), axes=list(axes))


def _widened(op: Draft, x: Value) -> Value:
    return x if x.elem_type == TensorProto.DOUBLE else op.cast(x, TensorProto.FLOAT)


def _deviation(op: Draft, node: Node, variance: Value) -> Value:
    return op.Sqrt(op.Add(variance, op.get(node, "epsilon")))


def _normalized(op: Draft, node: Node, x: Value) -> Value:
    """Over the axes after the channels."""
    centred, _, variance = _moments(op, x, range(2, x.rank))
    return op.cast(op.Div(centred, _deviation(op, node, variance)), x.elem_type)


def _trailing_axes(op: Draft, node: Node, x: Value) -> list[int]:
    axis = op.get(node, "axis")  # It is negative only where the rank is not known.
    return list(range(axis, 0 if axis < 0 else x.rank))


def _by_channel(op: Draft, vector: Value, x: Value) -> Value:
    return op.Reshape(vector, [-1] + [1] * (x.rank - 2))


@decomposes("LayerNormalization")
def _with_bias(op: Draft, node: Node, x: Value, scale: Value, bias: Value | None = None) -> Value | None:
    is_plain = bias is None and scale.const is not None and not any(node.outputs[1:])
    return op.rebuild(node, x, scale, np.zeros_like(scale.tensor.array())) if is_plain else None


@decomposes("LayerNormalization", rounds=True)
def _layer_normalization(op: Draft, node: Node, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    centred, mean, variance = _moments(op, x, _trailing_axes(op, node, x))
    deviation = _deviation(op, node, variance)
    y = op.Mul(op.cast(op.Div(centred, deviation), x.elem_type), scale)
    statistics = (mean, op.Div(1, deviation)) if any(node.outputs[1:]) else ()
    return [op.Add(y, bias) if bias else y, *(op.cast(each, op.get(node, "stash_type")) for each in statistics)]


@decomposes("RMSNormalization", rounds=True)
def _rms_normalization(op: Draft, node: Node, x: Value, scale: Value) -> Value:
    wide = _widened(op, x)
    y = op.Div(wide, _deviation(op, node, op.ReduceMean(op.Mul(wide, wide), axes=_trailing_axes(op, node, x))))
    return op.Mul(op.cast(op.cast(y, x.elem_type), scale.elem_type), scale)


@decomposes("MeanVarianceNormalization", rounds=True)
def _standardization(op: Draft, node: Node, x: Value) -> Value:
    """Its epsilon is added after the root."""
    centred, _, variance = _moments(op, x, op.get(node, "axes"))
    return op.cast(op.Div(centred, op.Add(op.Sqrt(variance), node.attrs.get("epsilon", 1e-9))), x.elem_type)


@decomposes("InstanceNormalization", rounds=True)
def _instance_normalization(op: Draft, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    return op.Add(op.Mul(_normalized(op, node, x), _by_channel(op, scale, x)), _by_channel(op, bias, x))


@decomposes("GroupNormalization", rounds=True)
def _group_normalization(op: Draft, node: Node, x: Value, scale: Value, bias: Value) -> Value:
    grouped = op.view(x, (x.shape[0], node.attrs["num_groups"], product(x.shape[1:]) // node.attrs["num_groups"]))
    y = _normalized(op, node, grouped)
    y = y if op.opset < 21 else op.view(y, x.shape, x)  # Earlier, each group has one scale and one bias.
    return op.view(op.Add(op.Mul(y, _by_channel(op, scale, y)), _by_channel(op, bias, y)), x.shape, x)


@decomposes("BatchNormalization", rounds=True)
def _batch_normalization(op: Draft, node: Node, x: Value, *statistics: Value) -> Value:
    require(not node.attrs.get("training_mode") and node.attrs.get("spatial", 1), "it trains, or has spatial=0")
    scale, bias, mean, variance = (_by_channel(op, vector, x) for vector in statistics)
    return op.Add(op.Mul(op.Sub(x, mean), op.Div(scale, _deviation(op, node, variance))), bias)
