"""The common operators of `com.microsoft`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call, Unknown, replaced, same_shape
from onnxwright.ops.contents import FLOAT, INT32
from onnxwright.ops.families import convolution, image, pooling, products, quantization
from onnxwright.ops.families.activations import gelu, leaky_relu, sigmoid
from onnxwright.ops.families.normalization import layer_normalization
from onnxwright.ops.families.pooling import average_pool
from onnxwright.ops.families.products import matmul, matmul_integer
from onnxwright.ops.families.quantization import dequantize, dynamic_quantize, quantize
from onnxwright.ops.families.reductions import softmax
from onnxwright.ops.kernels import Ints, kernel
from onnxwright.ops.registry import ShapeRule, shape_rule
from onnxwright.ops.traits import POOLS, QUANTIZED, QUANTIZERS, declare


def _in_domain(names: str) -> str:
    return " ".join(f"com.microsoft::{name}" for name in names.split())


declare(_in_domain("DynamicQuantizeLSTM DynamicQuantizeMatMul QuantizeLinear"), QUANTIZERS)
declare(_in_domain("DequantizeLinear MatMulBnb4 MatMulIntegerToFloat MatMulNBits QAttention QGemm"), QUANTIZED)


# Shapes and axes


def _rule(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    return shape_rule(*[f"com.microsoft::{op}" for op in ops])


_rule(
    *("BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "GroupNorm", "MoE", "QLinearLeakyRelu"),
    *("QLinearSigmoid", "QLinearSoftmax", "QMoE", "QuickGelu", "RotaryEmbedding", "Trilu"),
)(same_shape)
_rule("FusedConv")(convolution.infer_conv)
_rule("GridSample")(image.infer_grid_sample)
_rule("FusedGemm")(products.infer_gemm)
_rule("QuantizeLinear")(quantization.infer_quantize)
_rule("DequantizeLinear")(quantization.infer_dequantize)

# Where onnxruntime saves a graph that it has optimized, these work on channels in blocks. Shapes stay channels first.
shape_rule("com.microsoft.nchwc::Conv")(convolution.infer_conv)


@shape_rule(*[f"com.microsoft.nchwc::{op}" for op in ("ReorderInput", "ReorderOutput", *POOLS)])
def infer_blocked_channels(call: Call) -> Type:
    shape, is_last = call.shape(0, 4), call.attrs.get("channels_last")
    if call.op.endswith("ReorderInput"):  # It pads the channels to a block, whose size depends on the processor.
        shape = (shape[0], call.fresh(), *(shape[1:3] if is_last else shape[2:]))
    elif call.op.endswith("ReorderOutput"):
        channels = call.attrs["channels"]
        shape = (shape[0], *shape[2:], channels) if is_last else replaced(shape, 1, channels)
    else:
        shape = pooling.pooled(call, shape) if "kernel_shape" in call.attrs else (*shape[:2], 1, 1)
    return tensor_type(call.elem_type, shape)


@_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def infer_skip_normalization(call: Call) -> list[Type]:
    statistic = tensor_type(FLOAT, None)
    return [same_shape(call), statistic, statistic, same_shape(call)]


@_rule("EmbedLayerNormalization")
def infer_embed_normalization(call: Call) -> list[Type]:
    batch, length = call.shape(0, 2)
    result = tensor_type(call.input(2).elem_type, (batch, length, call.shape(2, 2)[1]))
    return [result, tensor_type(INT32, (batch,)), result]


@_rule("BiasSplitGelu")
def infer_split_gelu(call: Call) -> Type:
    batch, length, width = call.shape(0, 3)
    return tensor_type(call.elem_type, (batch, length, width // 2))


@_rule("FusedMatMul")
def infer_fused_mat_mul(call: Call) -> Type:
    def operand(index: int, name: str) -> Shape:
        shape = call.shape(index)
        if call.attrs.get(f"transBatch{name}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.attrs.get(f"trans{name}") else shape

    return tensor_type(call.elem_type, products.matrix_product(call, operand(0, "A"), operand(1, "B")))


@_rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def infer_mat_mul_to_float(call: Call) -> Type:
    return tensor_type(call.input(2).elem_type, products.matrix_product(call, call.shape(0), call.shape(1)))


@_rule("MatMulNBits", "MatMulBnb4")
def infer_mat_mul_packed(call: Call) -> Type:
    return tensor_type(call.elem_type, (*call.shape()[:-1], call.attrs["N"]))


@axis_rule("com.microsoft::MatMulNBits")
def packed_product_axes(call: Call, output: Shape) -> Axes:
    return in_fixed_order({0: leading(len(output) - 1, len(output))}, rounds=True)


@_rule("QGemm")
def infer_quantized_gemm(call: Call) -> Type:
    return tensor_type(call.input(8).elem_type if call.has(8) else FLOAT, products.gemm_shape(call, 0, 3))


@_rule("QLinearAdd", "QLinearMul")
def infer_quantized_binary(call: Call) -> Type:
    return tensor_type(call.elem_type, call.broadcast([call.shape(0), call.shape(3)]))


@_rule("QLinearConcat")
def infer_quantized_concat(call: Call) -> Type:
    shapes = [call.shape(index) for index in range(2, len(call.inputs), 3)]
    axis = call.axis(call.attrs["axis"], len(shapes[0]))
    frame = tuple([sizes[0] if len(set(sizes)) == 1 else call.fresh() for sizes in zip(*shapes)])
    return tensor_type(call.input(1).elem_type, replaced(frame, axis, sum([shape[axis] for shape in shapes])))


@_rule("QLinearAveragePool", "QLinearGlobalAveragePool")
def infer_quantized_pool(call: Call) -> Type:
    shape, is_last = call.shape(), call.attrs.get("channels_last")
    if is_last:
        shape = (shape[0], shape[-1], *shape[1:-1])
    shape = pooling.pooled(call, shape) if "kernel_shape" in call.attrs else (*shape[:2], *[1] * len(shape[2:]))
    return tensor_type(call.elem_type, (shape[0], *shape[2:], shape[1]) if is_last else shape)


@_rule("Attention", "QAttention")
def infer_attention(call: Call) -> list[Type]:
    batch, length, _ = call.shape(0, 3)
    widths, past = call.attrs.get("qkv_hidden_sizes"), 8 if call.op.endswith("QAttention") else 4
    width, heads = widths[2] if widths else call.shape(1, 2)[1] // 3, call.attrs["num_heads"]
    total = call.shape(past, 5)[3] if call.has(past) else 0
    total += 0 if call.attrs.get("past_present_share_buffer") else length
    shapes = (batch, length, width), (2, batch, heads, total, width // heads)
    return [tensor_type(call.input(2).elem_type if past == 8 else call.elem_type, shape) for shape in shapes]


@_rule("MultiHeadAttention")
def infer_multi_head_attention(call: Call) -> list[Type]:
    query, heads = call.shape(), call.attrs["num_heads"]
    if len(query) == 5:
        return [tensor_type(call.elem_type, (*query[:2], query[2] * query[4]))]
    value = call.shape(2) if call.has(2) else query
    if len(query) != 3 or len(value) not in (3, 4):
        raise Unknown
    width = value[2] if len(value) == 3 else value[1] * value[3]
    total = call.fresh()
    if len(value) == 3 and call.has(2) and not call.has(8):
        total = value[1] + (call.shape(6, 4)[2] if call.has(6) else 0)  # type: ignore[assignment]
    caches = [(query[0], heads, total, size // heads) for size in (query[2], width)]
    return [tensor_type(call.elem_type, shape) for shape in ((*query[:2], width), *caches)]


@_rule("GroupQueryAttention")
def infer_group_query_attention(call: Call) -> list[Type]:
    batch, length, width = call.shape(0, 3)
    heads, shared = call.attrs["num_heads"], call.attrs["kv_num_heads"]
    head = width // (heads if call.has(1) else heads + 2 * shared)
    # The cache may be a buffer longer than the total, and may be quantized.
    past = call.input(3) if call.has(3) else tensor_type(call.elem_type, (batch, shared, 0, head))
    total = call.fresh()
    if past.shape is not None and call.scalar(6) is not None:
        total = call.maximum(past.shape[2], call.scalar(6))  # type: ignore[assignment]
    cache = tensor_type(past.elem_type, (batch, shared, total, past.shape[3] if past.shape else call.fresh()))
    return [tensor_type(call.elem_type, (batch, length, heads * head)), cache, cache]


# Kernels


def _kernel(*ops: str, wide: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return kernel(*[f"com.microsoft::{op}" for op in ops], wide=wide)


def _quantized_like(x: Array, result: Array, scale: Array, zero: Array | None = None) -> Any:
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
    return _quantized_like(given[0], dequantize(*given[:3]) + dequantize(*given[3:6]), *given[6:])


@_kernel("QLinearMul")
def quantized_mul(*given: Any) -> Any:
    return _quantized_like(given[0], dequantize(*given[:3]) * dequantize(*given[3:6]), *given[6:])


@_kernel("QLinearWhere")
def quantized_where(condition: Array, *given: Any) -> Any:
    return quantize(np.where(condition, dequantize(*given[:3]), dequantize(*given[3:6])), *given[6:])


@_kernel("QLinearConcat")
def quantized_concat(scale: Array, zero: Array, *given: Any, axis: int) -> Any:
    parts = [dequantize(*given[start : start + 3]) for start in range(0, len(given), 3)]
    return quantize(np.concatenate(parts, axis), scale, zero)


@_kernel("QLinearSigmoid")
def quantized_sigmoid(x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array | None = None) -> Any:
    return _quantized_like(x, sigmoid(dequantize(x, scale, zero)), y_scale, y_zero)


@_kernel("QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array | None = None, *, alpha: float = 0.01
) -> Any:
    return _quantized_like(x, leaky_relu(dequantize(x, scale, zero), alpha=alpha), y_scale, y_zero)


@_kernel("QLinearSoftmax")
def quantized_softmax(
    x: Array, scale: Array, zero: Array | None, y_scale: Array, y_zero: Array, *, axis: int = -1, opset: int
) -> Any:
    """Here `opset` is an attribute: that of the `Softmax` that was quantized."""
    return _quantized_like(x, softmax(dequantize(x, scale, zero), axis=axis, opset=opset), y_scale, y_zero)


@_kernel("QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Array, scale: Array, zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0
) -> Any:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return _quantized_like(x, dequantize(x, scale, zero).mean(axes, keepdims=True), y_scale, y_zero)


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
    return _quantized_like(x, np.moveaxis(pooled, 1, channels), y_scale, y_zero)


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
    return result if y_scale is None else _quantized_like(a, result, y_scale, y_zero)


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
