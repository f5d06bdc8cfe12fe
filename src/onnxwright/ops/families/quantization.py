"""Operators between real numbers and the integers that stand for them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from onnxwright.ir import Array, Shape, Type, dtype_of, elem_type_of, tensor_type
from onnxwright.ops.axes import Axes, axis_rule
from onnxwright.ops.call import Call, same_shape
from onnxwright.ops.contents import FLOAT, UINT8
from onnxwright.ops.families.elementwise import cast
from onnxwright.ops.families.products import (
    matmul_integer,
    matrix_product,
)
from onnxwright.ops.kernels import along, axis_of, kernel, widened
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import KEEPS_AXES, QUANTIZED, QUANTIZERS, declare

declare("QuantizeLinear", QUANTIZERS)
declare("DynamicQuantizeLinear", QUANTIZERS, KEEPS_AXES)
declare("DequantizeLinear QLinearMatMul", QUANTIZED)


# Shapes and axes


@shape_rule("QLinearMatMul")
def infer_quantized_mat_mul(call: Call) -> Type:
    return tensor_type(call.input(7).elem_type, matrix_product(call, call.shape(0), call.shape(3)))


@shape_rule("QuantizeLinear")
def infer_quantize(call: Call) -> Type:
    return same_shape(call, call.input(2).elem_type if call.has(2) else call.attrs.get("output_dtype") or UINT8)


@shape_rule("DequantizeLinear")
def infer_dequantize(call: Call) -> Type:
    return same_shape(call, call.attrs.get("output_dtype") or call.input(1).elem_type)


@axis_rule("QuantizeLinear", "DequantizeLinear")
def quantization_axes(call: Call, output: Shape) -> Axes | None:
    if call.attrs.get("block_size"):  # Runtimes choose their kernels by the axis of the blocks.
        return None
    if call.shape(1) in ((), (1,)):
        return Axes()
    axis = call.axis(call.attrs.get("axis", 1), len(output))
    scales = {index: (axis,) for index in (1, 2) if call.has(index)}
    return Axes(naming={"axis": axis}, inputs=scales) if call.opset >= 13 else None


@shape_rule("DynamicQuantizeLinear")
def infer_dynamic_quantize(call: Call) -> list[Type]:
    return [same_shape(call, UINT8), tensor_type(FLOAT, ()), tensor_type(UINT8, ())]


# Kernels


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Any:
    """A scale or zero point for the whole tensor, for each slice or for each block, in a shape that broadcasts."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return parameter.repeat(block_size, axis)[along(axis, slice(x.shape[axis]))]
    return parameter.reshape(-1, *[1] * (x.ndim - axis - 1))


@kernel("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    steps = np.asarray(widened(x) / _spread(widened(scale), x, axis, block_size))
    offset = 0 if zero is None else _spread(zero, x, axis, block_size).astype(np.float32)
    if "int" not in dtype.name:
        return cast(np.asarray(steps + offset), to=elem_type_of(dtype), saturate=saturate)
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    np.rint(steps, out=steps)
    steps += offset
    return steps.clip(int(limits.min), int(limits.max), out=steps).astype(dtype)


@kernel("DequantizeLinear")
def dequantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Array:
    result = x.astype(np.float32)
    if zero is not None:
        result -= _spread(zero, x, axis, block_size).astype(np.float32)
    result *= _spread(scale, x, axis, block_size).astype(np.float32)
    return result.astype(dtype_of(output_dtype) if output_dtype else scale.dtype, copy=False)


def requantize(sums: Array, factor: Array, zero: Array) -> Any:
    """Sums of integer products in the steps of the result. The scales are one factor, as in onnxruntime."""
    return quantize(np.asarray(sums.astype(np.float32) * factor), np.ones((), np.float32), zero)


@kernel("QLinearMatMul")
def quantized_matmul(
    a: Array, a_scale: Array, a_zero: Array, b: Array, b_scale: Array, b_zero: Array, y_scale: Array, y_zero: Array
) -> Any:
    a_scale = a_scale[:, None] if a_scale.ndim == 1 and a.ndim > 1 else a_scale
    factor = widened(a_scale) * widened(b_scale) / widened(y_scale)
    if "int" not in a.dtype.name or "int" not in b.dtype.name:
        return requantize((a.astype(np.float32) - a_zero) @ (b.astype(np.float32) - b_zero), factor, y_zero)
    return requantize(matmul_integer(a, b, a_zero, b_zero), factor, y_zero)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / np.float32(255) if high != low else 1, np.float32)
    zero = np.asarray(np.rint(np.clip(-low / scale, 0, 255)), np.uint8)
    return quantize(x, scale, zero), scale, zero
