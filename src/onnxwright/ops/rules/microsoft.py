"""The common operators of onnxruntime's own domain, `com.microsoft`."""

from __future__ import annotations

from collections.abc import Callable

from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call, Unknown, replaced
from onnxwright.ops.contents import FLOAT, INT32
from onnxwright.ops.registry import ShapeRule, shape_rule
from onnxwright.ops.rules import convolution, image, linear
from onnxwright.ops.rules.elementwise import same_shape
from onnxwright.ops.traits import POOLS


def _rule(*ops: str) -> Callable[[ShapeRule], ShapeRule]:
    return shape_rule(*[f"com.microsoft::{op}" for op in ops])


_rule(
    *("BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "GroupNorm", "MoE", "QLinearLeakyRelu"),
    *("QLinearSigmoid", "QLinearSoftmax", "QMoE", "QuickGelu", "RotaryEmbedding", "Trilu"),
)(same_shape)
_rule("FusedConv")(convolution.conv)
_rule("GridSample")(image.grid_sample)
_rule("FusedGemm")(linear.gemm)
_rule("QuantizeLinear")(linear.quantize)
_rule("DequantizeLinear")(linear.dequantize)

# Where onnxruntime saves a graph that it has optimized, these work on channels in blocks. Shapes stay channels first.
shape_rule("com.microsoft.nchwc::Conv")(convolution.conv)


@shape_rule(*[f"com.microsoft.nchwc::{op}" for op in ("ReorderInput", "ReorderOutput", *POOLS)])
def blocked_channels(call: Call) -> Type:
    shape, is_last = call.shape(0, 4), call.attrs.get("channels_last")
    if call.op.endswith("ReorderInput"):  # It pads the channels to a block, whose size depends on the processor.
        shape = (shape[0], call.fresh(), *(shape[1:3] if is_last else shape[2:]))
    elif call.op.endswith("ReorderOutput"):
        channels = call.attrs["channels"]
        shape = (shape[0], *shape[2:], channels) if is_last else replaced(shape, 1, channels)
    else:
        shape = convolution.pooled(call, shape) if "kernel_shape" in call.attrs else (*shape[:2], 1, 1)
    return tensor_type(call.elem_type, shape)


@_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_normalization(call: Call) -> list[Type]:
    statistic = tensor_type(FLOAT, None)
    return [same_shape(call), statistic, statistic, same_shape(call)]


@_rule("EmbedLayerNormalization")
def embed_normalization(call: Call) -> list[Type]:
    batch, length = call.shape(0, 2)
    result = tensor_type(call.input(2).elem_type, (batch, length, call.shape(2, 2)[1]))
    return [result, tensor_type(INT32, (batch,)), result]


@_rule("BiasSplitGelu")
def split_gelu(call: Call) -> Type:
    batch, length, width = call.shape(0, 3)
    return tensor_type(call.elem_type, (batch, length, width // 2))


@_rule("FusedMatMul")
def fused_mat_mul(call: Call) -> Type:
    def operand(index: int, name: str) -> Shape:
        shape = call.shape(index)
        if call.attrs.get(f"transBatch{name}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if call.attrs.get(f"trans{name}") else shape

    return tensor_type(call.elem_type, linear.matrix_product(call, operand(0, "A"), operand(1, "B")))


@_rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def mat_mul_to_float(call: Call) -> Type:
    return tensor_type(call.input(2).elem_type, linear.matrix_product(call, call.shape(0), call.shape(1)))


@_rule("MatMulNBits", "MatMulBnb4")
def mat_mul_packed(call: Call) -> Type:
    return tensor_type(call.elem_type, (*call.shape()[:-1], call.attrs["N"]))


@axis_rule("com.microsoft::MatMulNBits")
def packed_product_axes(call: Call, output: Shape) -> Axes:
    return in_fixed_order({0: leading(len(output) - 1, len(output))}, rounds=True)


@_rule("QGemm")
def quantized_gemm(call: Call) -> Type:
    return tensor_type(call.input(8).elem_type if call.has(8) else FLOAT, linear.gemm_shape(call, 0, 3))


@_rule("QLinearAdd", "QLinearMul")
def quantized_binary(call: Call) -> Type:
    return tensor_type(call.elem_type, call.broadcast([call.shape(0), call.shape(3)]))


@_rule("QLinearConcat")
def quantized_concat(call: Call) -> Type:
    shapes = [call.shape(index) for index in range(2, len(call.inputs), 3)]
    axis = call.axis(call.attrs["axis"], len(shapes[0]))
    frame = tuple([sizes[0] if len(set(sizes)) == 1 else call.fresh() for sizes in zip(*shapes)])
    return tensor_type(call.input(1).elem_type, replaced(frame, axis, sum([shape[axis] for shape in shapes])))


@_rule("QLinearAveragePool", "QLinearGlobalAveragePool")
def quantized_pool(call: Call) -> Type:
    shape, is_last = call.shape(), call.attrs.get("channels_last")
    if is_last:
        shape = (shape[0], shape[-1], *shape[1:-1])
    shape = convolution.pooled(call, shape) if "kernel_shape" in call.attrs else (*shape[:2], *[1] * len(shape[2:]))
    return tensor_type(call.elem_type, (shape[0], *shape[2:], shape[1]) if is_last else shape)


@_rule("Attention", "QAttention")
def attention(call: Call) -> list[Type]:
    batch, length, _ = call.shape(0, 3)
    widths, past = call.attrs.get("qkv_hidden_sizes"), 8 if call.op.endswith("QAttention") else 4
    width, heads = widths[2] if widths else call.shape(1, 2)[1] // 3, call.attrs["num_heads"]
    total = call.shape(past, 5)[3] if call.has(past) else 0
    total += 0 if call.attrs.get("past_present_share_buffer") else length
    shapes = (batch, length, width), (2, batch, heads, total, width // heads)
    return [tensor_type(call.input(2).elem_type if past == 8 else call.elem_type, shape) for shape in shapes]


@_rule("MultiHeadAttention")
def multi_head_attention(call: Call) -> list[Type]:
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
def group_query_attention(call: Call) -> list[Type]:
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
