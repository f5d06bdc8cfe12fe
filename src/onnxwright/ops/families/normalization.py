"""Normalizations."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, aligned, axis_rule, in_fixed_order, keeps_last, leading
from onnxwright.ops.call import Call, same_shape
from onnxwright.ops.contents import FLOAT
from onnxwright.ops.families.joining import padded
from onnxwright.ops.families.reductions import mean
from onnxwright.ops.kernels import axis_of, kernel, widened
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import (
    CHANNELS_FIRST,
    COMPRESSIVE,
    KEEPS_AXES,
    NORMALIZATIONS,
    TRAILING_NORMALIZATIONS,
    declare,
)

declare("LRN", CHANNELS_FIRST)
declare("BatchNormalization GroupNormalization InstanceNormalization", NORMALIZATIONS, KEEPS_AXES)
declare("LayerNormalization RMSNormalization", TRAILING_NORMALIZATIONS)
declare("LpNormalization", COMPRESSIVE, KEEPS_AXES)
declare("MeanVarianceNormalization", KEEPS_AXES)


# Shapes and axes


shape_rule(
    *("GroupNormalization", "InstanceNormalization", "LpNormalization", "LRN", "MeanVarianceNormalization"),
    "RotaryEmbedding",
)(same_shape)


@shape_rule("BatchNormalization")
def infer_batch_normalization(call: Call) -> list[Type]:
    mean = call.input(3)
    return [same_shape(call), *[tensor_type(mean.elem_type, mean.shape)] * 4]


@shape_rule("LayerNormalization")
def infer_layer_normalization(call: Call) -> list[Type]:
    shape = call.input().shape
    if shape is not None:
        axis = call.axis(call.attrs.get("axis", -1), len(shape))
        shape = (*shape[:axis], *[1] * (len(shape) - axis))
    return [same_shape(call), *[tensor_type(call.attrs.get("stash_type", FLOAT), shape)] * 2]


@shape_rule("RMSNormalization", "SimplifiedLayerNormalization")
def infer_rms_normalization(call: Call) -> Type:
    return same_shape(call, call.input(1).elem_type)


@axis_rule("LayerNormalization", "RMSNormalization")
def normalization_axes(call: Call, output: Shape) -> Axes:
    count = len(output) - call.axis(call.attrs.get("axis", -1), len(output))
    per_row = any(len(call.shape(index)) > count for index in (1, 2) if call.has(index))
    return Axes(
        accepts=keeps_last(count),
        permutes=not per_row and call.output_count == 1,
        mixed=range(len(output) - count, len(output)),
        inputs=aligned(call, output, 1, 2),
    )


@axis_rule("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN")
def per_item_axes(call: Call, output: Shape) -> Axes | None:
    if call.op != "BatchNormalization":
        return in_fixed_order({0: leading(1, len(output))}, rounds=True)
    if call.output_count > 1 or call.attrs.get("training_mode") or not call.attrs.get("spatial", 1) or call.opset < 7:
        return None
    return in_fixed_order({0: range(len(output)), **dict.fromkeys(range(1, 5), (1,))}, rounds=True)


@axis_rule("LpNormalization")
def lp_normalization_axes(call: Call, output: Shape) -> Axes:
    return Axes(permutes=False, mixed=[call.axis(call.attrs.get("axis", -1), len(output))], rounds=True)


# Kernels


def _per_channel(values: Array, rank: int) -> Array:
    return values.reshape(*values.shape, *[1] * (rank - 1 - values.ndim))


def _standardize(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    """Over all axes from `axis` on: a new standardized array, the mean, and the inverse of the deviation."""
    axes = tuple(range(axis, x.ndim))
    centre = mean(x, axes)
    result = x - centre
    inverse = 1 / np.sqrt(mean(result * result, axes) + epsilon)
    result *= inverse
    return result, centre, inverse


@kernel("BatchNormalization")
def batch_normalization(
    x: Array,
    *statistics: Array,
    epsilon: float,
    momentum: float,
    output_count: int,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    source, (scale, bias, centre, variance) = widened(x), map(widened, statistics)
    running: list[Array] = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        centre, variance = source.mean(axes), source.var(axes)
        pairs = zip(statistics[2:], (centre, variance))
        running = [(old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in pairs]
    elif output_count > 1:
        raise ValueError("statistics are computed only with training_mode")
    factor = scale / np.sqrt(variance + epsilon)
    result = source * _per_channel(factor, x.ndim)
    result += _per_channel(bias - centre * factor, x.ndim)
    return result.astype(x.dtype, copy=False), *running


@kernel("InstanceNormalization", wide=True)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=x.shape[1])


@kernel("GroupNormalization", wide=True)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Array:
    """`scale` and `bias` hold a value for each group in opset 18, and for each channel from 21 on."""
    area = prod(x.shape[1:])
    result = _standardize(x.reshape(len(x), num_groups, area // num_groups), 2, epsilon)[0]
    result = result.reshape(len(x), scale.size, area // scale.size)
    result *= scale[:, None]
    result += bias[:, None]
    return result.reshape(x.shape)


@kernel("LayerNormalization")
def layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float
) -> tuple[Array, ...]:
    result, *statistics = _standardize(widened(x), axis_of(axis, x.ndim), epsilon)
    result *= widened(scale)
    if bias is not None:
        result += widened(bias)
    return result.astype(x.dtype, copy=False), *[values.astype(np.float32, copy=False) for values in statistics]


@kernel("RMSNormalization")
def rms_normalization(x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int) -> Any:
    x = widened(x)
    result = x / np.sqrt(mean(x * x, tuple(range(axis_of(axis, x.ndim), x.ndim))) + epsilon)
    result *= widened(scale)
    return result.astype(scale.dtype, copy=False)


@kernel("LpNormalization", wide=True)
def lp_normalization(x: Array, *, axis: int, p: int) -> Any:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norm == 0, norm, x / norm)


@kernel("LRN", wide=True)
def local_response_normalization(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    squares = padded(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * total) ** beta
