"""Operators that make a tensor from sizes, from a formula or at random."""

from __future__ import annotations

import math
from math import ceil
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.ir import Array, Type, dtype_of, elem_type_of, tensor_type
from onnxwright.ops import scalars
from onnxwright.ops.call import Call
from onnxwright.ops.contents import FLOAT, INT32, INT64, constant_type, filled, is_small
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.ops.kernels import axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import DISCONTINUOUS, EXPANSIVE, NEVER_ROUNDS, RANDOM, declare

declare("ConstantOfShape EyeLike Shape Size", NEVER_ROUNDS)
declare("OneHot", NEVER_ROUNDS, DISCONTINUOUS)
declare("Range", DISCONTINUOUS, EXPANSIVE)
declare("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", RANDOM)


# Shapes and axes


@shape_rule("Shape")
def infer_shape(call: Call) -> Type:
    shape = call.input().shape
    if shape is None:
        return tensor_type(INT64, (call.fresh(),))
    part = shape[call.attrs.get("start") : call.attrs.get("end")]
    return filled(INT64, (len(part),), part)


@shape_rule("Size")
def infer_size(call: Call) -> Type:
    shape = call.input().shape
    return filled(INT64, (), None if shape is None else [dims.product(shape)])


@shape_rule("ConstantOfShape")
def infer_constant_of_shape(call: Call) -> Type:
    fill = constant_type(call.attrs["value"]) if "value" in call.attrs else tensor_type(FLOAT, (1,), (0.0,))
    length = call.input().shape
    if not is_small(length):
        return tensor_type(fill.elem_type, None)
    shape: Any = call.sizes(0)
    return filled(fill.elem_type, shape, fill.values * math.prod(shape) if fill.values and is_small(shape) else None)


@shape_rule("Range")
def infer_range(call: Call) -> Type:
    elem_type = call.elem_type
    start, limit, delta = map(call.scalar, range(3))
    if elem_type not in INTEGER_RANGES:
        count = _float_count(call, start, limit, delta)
        return tensor_type(elem_type, (call.fresh() if count is None else count,))
    if None in (start, limit, delta):
        return tensor_type(elem_type, (call.fresh(),))
    call.require(delta != 0, "the step is 0")
    count = call.maximum(dims.ceil_div(limit - start, delta), 0)
    values = [start + i * delta for i in range(count)] if isinstance(count, int) and is_small((count,)) else None
    return filled(elem_type, (count,), values)


def _float_count(call: Call, start: Any, limit: Any, delta: Any) -> Dim | None:
    """The length of a float range, where no rounding can change it: from 0 or between whole numbers, in whole steps."""
    if not (isinstance(start, float) and isinstance(delta, float) and start.is_integer() and delta.is_integer()):
        return None
    if not delta or limit is None:
        return None
    end: Dim | None
    if isinstance(limit, float):
        end = int(limit) if limit.is_integer() and max(abs(limit), abs(start)) < 2**23 else None
    else:
        end = scalars.floor(call, limit, call.elem_type) if limit.bottom == 1 else None
    return None if end is None else call.maximum(dims.ceil_div(end - int(start), int(delta)), 0)


@shape_rule("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike")
def infer_like(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", call.elem_type), call.input().shape)


@shape_rule("RandomNormal", "RandomUniform")
def infer_random(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", FLOAT), call.attrs["shape"])


@shape_rule("Multinomial")
def infer_multinomial(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", INT32), (call.shape(0, 2)[0], call.attrs.get("sample_size", 1)))


@shape_rule("OneHot")
def infer_one_hot(call: Call) -> Type:
    shape = call.shape()
    axis = call.axis(call.attrs.get("axis", -1), len(shape) + 1)
    depth = call.size(scalars.cast(call, call.scalar(1), call.input(1).elem_type, TensorProto.INT64))
    return tensor_type(call.input(2).elem_type, (*shape[:axis], depth, *shape[axis:]))


# Kernels


@kernel("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    count, axis = int(depth.item()), axis_of(axis, indices.ndim + 1)
    places = np.expand_dims(indices.astype(np.int64), axis)
    classes = np.arange(count).reshape(count, *[1] * (indices.ndim - axis))
    return np.where(np.where(places < 0, places + count, places) == classes, values[1:], values[:1])


@kernel("RandomNormal", "RandomNormalLike")
def normal(
    like: Any = None, *, mean: float, scale: float, generator: Any, shape: Any = None, dtype: int = 0, seed: Any = None
) -> Any:
    values = generator.normal(mean, scale, shape if like is None else like.shape)
    return values.astype(dtype_of(dtype or elem_type_of(like.dtype)))


@kernel("RandomUniform", "RandomUniformLike")
def uniform(
    like: Any = None, *, low: float, high: float, generator: Any, shape: Any = None, dtype: int = 0, seed: Any = None
) -> Any:
    values = generator.uniform(low, high, shape if like is None else like.shape)
    return values.astype(dtype_of(dtype or elem_type_of(like.dtype)))


@kernel("Bernoulli")
def bernoulli(x: Array, *, generator: Any, dtype: int = 0, seed: Any = None) -> Any:
    return (generator.random(x.shape) < x).astype(dtype_of(dtype) if dtype else x.dtype)


@kernel("Multinomial", wide=True)
def multinomial(logits: Array, *, sample_size: int, dtype: int, generator: Any, seed: Any = None) -> Any:
    """The class whose logit is highest after adding Gumbel noise has the wanted distribution."""
    batch, classes = logits.shape
    return (logits[:, None] + generator.gumbel(size=(batch, sample_size, classes))).argmax(2).astype(dtype_of(dtype))


@kernel("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_string: Any = None,
    value_strings: Any = None,
) -> Array:
    spellings = (value, value_float, value_floats, value_int, value_ints, value_string, value_strings)
    dtypes = (None, np.float32, np.float32, np.int64, np.int64, object, object)
    (result,) = [np.asarray(given, dtype) for given, dtype in zip(spellings, dtypes) if given is not None]
    return result


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


@kernel("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    height, width = x.shape
    return np.eye(height, width, k, dtype_of(dtype) if dtype else x.dtype)


@kernel("Range", wide=True)
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, last, step = start.item(), limit.item(), delta.item()
    if start.dtype.kind != "f":
        return np.arange(len(range(first, last, step)), dtype=start.dtype) * step + first  # type: ignore[no-any-return]
    # Floats are summed step by step, as in the operator's function body and in onnxruntime.
    steps = np.full(max(ceil((last - first) / step), 0), step, start.dtype)
    steps[:1] = first
    return steps.cumsum()


@kernel("Shape")
def shape_(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@kernel("Size")
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)
