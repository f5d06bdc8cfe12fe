"""The `com.microsoft` operators that onnxruntime's quantizer writes, and its simplest fusions.

onnx has no schemas for them, so the defaults of their attributes stand here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.activations import gelu, leaky_relu, sigmoid, softmax
from onnxwright.ops.kernels.normalization import layer_normalization
from onnxwright.ops.kernels.pooling import average_pool
from onnxwright.ops.kernels.products import matmul, matmul_integer
from onnxwright.ops.kernels.quantization import dequantize, dynamic_quantize, quantize
from onnxwright.ops.kernels.registry import Ints, kernel


def _kernel(*ops: str, wide: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return kernel(*[f"com.microsoft::{op}" for op in ops], wide=wide)


def _like(x: Array, result: Array, scale: Array, zero: Array | None = None) -> Any:
    """A result, quantized to the type of `x`."""
    return quantize(result, scale, np.zeros((), x.dtype) if zero is None else zero)


@_kernel("QuantizeLinear")
def quantize_linear(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1) -> Any:
    return quantize(x, scale, zero, axis=axis)


@_kernel("DequantizeLinear")
def dequantize_linear(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1) -> Any:
    return dequantize(x, scale, zero, axis=axis)


@_kernel("QLinearAdd")
def quantized_add(*given: Any) -> Any:
    return _like(given[0], dequantize(*given[:3]) + dequantize(*given[3:6]), *given[6:])


@_kernel("QLinearMul")
def quantized_mul(*given: Any) -> Any:
    return _like(given[0], dequantize(*given[:3]) * dequantize(*given[3:6]), *given[6:])


@_kernel("QLinearWhere")
def quantized_where(condition: Array, *given: Any) -> Any:
    return quantize(np.where(condition, dequantize(*given[:3]), dequantize(*given[3:6])), *given[6:])


@_kernel("QLinearConcat")
def quantized_concat(scale: Array, zero: Array, *given: Any, axis: int) -> Any:
    parts = [dequantize(*given[start : start + 3]) for start in range(0, len(given), 3)]
    return quantize(np.concatenate(parts, axis), scale, zero)


@_kernel("QLinearSigmoid")
def quantized_sigmoid(x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array | None = None) -> Any:
    return _like(x, sigmoid(dequantize(x, scale, zero)), y_scale, y_zero)


@_kernel("QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array | None = None, *, alpha: float = 0.01
) -> Any:
    return _like(x, leaky_relu(dequantize(x, scale, zero), alpha=alpha), y_scale, y_zero)


@_kernel("QLinearSoftmax")
def quantized_softmax(
    x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array, *, axis: int = -1, opset: int
) -> Any:
    """Here `opset` is an attribute: that of the `Softmax` that was quantized."""
    return _like(x, softmax(dequantize(x, scale, zero), axis=axis, opset=opset), y_scale, y_zero)


@_kernel("QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Array, scale: Array, zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0
) -> Any:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return _like(x, dequantize(x, scale, zero).mean(axes, keepdims=True), y_scale, y_zero)


@_kernel("QLinearAveragePool")
def quantized_average_pool(
    x: Array,
    scale: Array,
    zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Any:
    channels = -1 if channels_last else 1
    pooled = average_pool(
        np.moveaxis(dequantize(x, scale, zero), channels, 1),
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        count_include_pad=count_include_pad,
        ceil_mode=ceil_mode,
        pads=pads,
        strides=strides,
    )
    return _like(x, np.moveaxis(pooled, 1, channels), y_scale, y_zero)


@_kernel("QGemm")
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero) + (0 if bias is None else bias)
    result = sums.astype(np.float32) * (alpha * a_scale * b_scale)
    return result if y_scale is None else _like(a, result, y_scale, y_zero)


@_kernel("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Any:
    result = matmul_integer(a, b, a_zero, b_zero).astype(np.float32) * (a_scale * b_scale)
    return (result if bias is None else result + bias).astype(a_scale.dtype, copy=False)


@_kernel("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Any:
    steps, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, a_scale, b_scale, a_zero, b_zero, bias)


@_kernel("MatMulNBits", wide=True)
def matmul_in_blocks(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    block_of_row: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Any:
    """At accuracy level 4, each block of the activations is first rounded to 8 bits."""

    def unpacked(packed: Array) -> Array:
        fields = [packed.reshape(N, -1) >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
        return np.stack(fields, -1).reshape(N, -1)

    if block_of_row is not None:
        raise ValueError("rows that are assigned to blocks by index are not supported")
    scales = scales.reshape(N, -1, 1)
    weights = unpacked(b).reshape(N, -1, block_size).astype(np.float32)
    if zeros is None:
        weights -= 1 << bits - 1
    else:
        weights -= (unpacked(zeros) if zeros.dtype == np.uint8 else zeros.reshape(N, -1))[:, : scales.shape[1], None]
    weights *= scales
    if accuracy_level == 4:
        steps = np.maximum.reduceat(np.abs(a), range(0, K, block_size), -1).repeat(block_size, -1)[..., :K] / 127
        a = np.rint(a / np.where(steps, steps, 1)) * steps
    result = matmul(a, weights.reshape(N, -1)[:, :K].T)
    return result if bias is None else result + bias


@_kernel("Gelu", "BiasGelu", wide=True)
def bias_gelu(x: Array, bias: Array | None = None) -> Any:
    return gelu(x if bias is None else x + bias, approximate="none")


@_kernel("FastGelu", wide=True)
def fast_gelu(x: Array, bias: Array | None = None) -> Any:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@_kernel("QuickGelu", wide=True)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Any:
    return x * sigmoid(np.asarray(alpha * x))


@_kernel("FusedMatMul", wide=True)
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def turned(x: Array, matrices: int, batches: int) -> Array:
        x = np.moveaxis(x, 0, -2) if batches else x
        return x.swapaxes(-1, -2) if matrices and x.ndim > 1 else x

    return matmul(turned(a, transA, transBatchA), turned(b, transB, transBatchB)) * alpha


@_kernel("SkipLayerNormalization", wide=True)
def skip_layer_normalization(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = x + skip if bias is None else x + skip + bias
    return *layer_normalization(total, scale, shift, axis=-1, epsilon=epsilon), total
