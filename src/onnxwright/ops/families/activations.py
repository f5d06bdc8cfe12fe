"""Activation functions. Their shapes and axes follow from being element-wise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.families.elementwise import erf
from onnxwright.ops.kernels import cached_blocks, kernel
from onnxwright.ops.traits import (
    ACTIVATIONS,
    BOUNDED,
    CHOOSES_AMONG_ZEROS,
    DISCONTINUOUS,
    HOMOGENEOUS,
    NEVER_ROUNDS,
    NON_EXPANSIVE,
    PARAMETRIC,
    PIECEWISE_LINEAR,
    POSITION_INDEPENDENT,
    declare,
)

declare(
    "Relu",
    NEVER_ROUNDS,
    POSITION_INDEPENDENT,
    ACTIVATIONS,
    CHOOSES_AMONG_ZEROS,
    PIECEWISE_LINEAR,
    NON_EXPANSIVE,
    HOMOGENEOUS,
)
declare("LeakyRelu", ACTIVATIONS, POSITION_INDEPENDENT, HOMOGENEOUS)
declare("PRelu", ACTIVATIONS, PARAMETRIC, POSITION_INDEPENDENT, HOMOGENEOUS)
declare("Gelu HardSwish Mish Swish", ACTIVATIONS, NON_EXPANSIVE)
declare("HardSigmoid Sigmoid Softsign", ACTIVATIONS, BOUNDED)
declare("Celu Elu Selu Softplus", ACTIVATIONS)
declare("Shrink ThresholdedRelu", ACTIVATIONS, DISCONTINUOUS)


@kernel("Gelu", wide=True)
def gelu(x: Array, *, approximate: str) -> Any:
    if approximate == "tanh":
        gate = np.tanh(x * (math.sqrt(2 / math.pi) * (1 + 0.044715 * (x * x))))
    else:
        gate = erf(np.asarray(x * math.sqrt(0.5), x.dtype))
    gate += 1
    gate *= 0.5
    gate *= x
    return np.asarray(gate, x.dtype)


@kernel("Relu", wide=True)
def relu(x: Array) -> Any:
    return x.clip(x.dtype.type(0), x.dtype.type(np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max))


@kernel("PRelu", wide=True)
def prelu(x: Array, slope: Array, *, out: Array | None = None) -> Any:
    """`out` may be `x` itself, or a slice of a larger array. No temporary is larger than the cache."""
    # A maximum is many times quicker than a selection. A slope of 0 is left out, since it makes NaN of infinity.
    is_gentle = x.dtype.kind == "f" and ((slope > 0) & (slope <= 1)).all()
    is_finite = is_gentle or np.isfinite(slope).all()
    x, slope = np.broadcast_arrays(x, slope)
    out = np.empty(x.shape, x.dtype) if out is None else out
    for block in cached_blocks(x.shape):
        part, target = x[block], out[block]
        if is_gentle:
            np.maximum(part, part * slope[block], out=target)
        elif is_finite:
            np.add(relu(part), np.minimum(part, x.dtype.type(0)) * slope[block], out=target)
        else:
            target[...] = np.where(part < 0, part * slope[block], part)
    return out


@kernel("LeakyRelu", wide=True)
def leaky_relu(x: Array, *, alpha: float, out: Array | None = None) -> Any:
    return prelu(x, np.asarray(alpha, x.dtype), out=out)


@kernel("Sigmoid", wide=True)
def sigmoid(x: Array) -> Array:
    result: Array = np.negative(x, out=np.empty_like(x))
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


@kernel("HardSigmoid", wide=True)
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    result: Array = np.multiply(x, alpha, out=np.empty_like(x))
    result += beta
    return result.clip(0, 1, out=result)


@kernel("HardSwish", wide=True)
def hard_swish(x: Array) -> Any:
    gate = hard_sigmoid(x, alpha=1 / 6, beta=0.5)
    gate *= x
    return gate


@kernel("Swish", wide=True)
def swish(x: Array, *, alpha: float) -> Any:
    return x * sigmoid(x * x.dtype.type(alpha))


@kernel("Softplus", wide=True)
def softplus(x: Array) -> Any:
    return relu(x) + np.log1p(np.exp(-np.abs(x)))


@kernel("Softsign", wide=True)
def softsign(x: Array) -> Any:
    return x / (x.dtype.type(1) + np.abs(x))


@kernel("Mish", wide=True)
def mish(x: Array) -> Any:
    return x * np.tanh(softplus(x))


@kernel("Elu", wide=True)
def elu(x: Array, *, alpha: float) -> Any:
    return np.where(x < 0, x.dtype.type(alpha) * np.expm1(x), x)


@kernel("Selu", wide=True)
def selu(x: Array, *, alpha: float, gamma: float) -> Any:
    return x.dtype.type(gamma) * elu(x, alpha=alpha)


@kernel("Celu", wide=True)
def celu(x: Array, *, alpha: float) -> Any:
    scale = x.dtype.type(alpha)
    return np.where(x < 0, scale * np.expm1(x / scale), x)


@kernel("ThresholdedRelu", wide=True)
def thresholded_relu(x: Array, *, alpha: float) -> Any:
    return np.where(x > alpha, x, x.dtype.type(0))


@kernel("Shrink", wide=True)
def shrink(x: Array, *, bias: float, lambd: float) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)
