"""Activation functions. Most of their time is memory traffic, so they work in place on their own temporaries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.registry import axis_of, cached_blocks, kernel

# erf(x) = tanh(x * p(x * x)): a minimax fit on [0, 4.5], past which float32 rounds erf to 1. Highest power first.
_ERF_POLYNOMIAL = (
    1.09696789e-07,
    -4.98247745e-06,
    8.28183725e-05,
    -0.000605860849,
    -0.000208216637,
    0.102775496,
    1.12837888,
)


@kernel("Erf", wide=True)
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.fromiter(map(math.erf, x.flat), np.float64, x.size).astype(x.dtype).reshape(x.shape)
    result = np.empty(x.shape, x.dtype)
    for block in cached_blocks(x.shape):
        part = x[block].clip(-4.5, 4.5)
        square = part * part
        total = np.multiply(square, _ERF_POLYNOMIAL[0], out=result[block])
        for coefficient in _ERF_POLYNOMIAL[1:-1]:
            total += coefficient
            total *= square
        total += _ERF_POLYNOMIAL[-1]
        total *= part
        np.tanh(total, out=total)
    return result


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


def _shifted(x: Array, axis: int, opset: int) -> tuple[Array, int]:
    """`x` less its maximum along the axis. Before opset 13, all axes from `axis` on count as one."""
    axis = axis_of(axis, x.ndim)
    if opset < 13:
        x = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
    return x - x.max(axis, keepdims=True, initial=-np.inf), axis


@kernel("Softmax", wide=True)
def softmax(x: Array, *, axis: int, opset: int = 13) -> Array:
    result, axis = _shifted(x, axis, opset)
    np.exp(result, out=result)
    result *= 1 / result.sum(axis, keepdims=True)
    return result.reshape(x.shape)


@kernel("LogSoftmax", wide=True)
def log_softmax(x: Array, *, axis: int, opset: int) -> Array:
    result, axis = _shifted(x, axis, opset)
    result -= np.log(np.exp(result).sum(axis, keepdims=True))
    return result.reshape(x.shape)


@kernel("Hardmax", wide=True)
def hardmax(x: Array, *, axis: int, opset: int) -> Array:
    shifted, axis = _shifted(x, axis, opset)
    result = np.zeros_like(shifted)
    if x.size:
        np.put_along_axis(result, x.reshape(shifted.shape).argmax(axis, keepdims=True), 1, axis)
    return result.reshape(x.shape)
