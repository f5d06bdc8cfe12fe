"""Operators that make a tensor from a shape, or the reverse."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto

from onnxwright import dim as dims
from onnxwright.dim import Dim
from onnxwright.ir import Type, tensor_type
from onnxwright.ops.call import Call
from onnxwright.ops.contents import FLOAT, INT32, INT64, constant_type, filled, is_small
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules import scalars


@shape_rule("Shape")
def shape_of(call: Call) -> Type:
    shape = call.input().shape
    if shape is None:
        return tensor_type(INT64, (call.fresh(),))
    part = shape[call.attrs.get("start") : call.attrs.get("end")]
    return filled(INT64, (len(part),), part)


@shape_rule("Size")
def size_of(call: Call) -> Type:
    shape = call.input().shape
    return filled(INT64, (), None if shape is None else [dims.product(shape)])


@shape_rule("ConstantOfShape")
def constant_of_shape(call: Call) -> Type:
    fill = constant_type(call.attrs["value"]) if "value" in call.attrs else tensor_type(FLOAT, (1,), (0.0,))
    length = call.input().shape
    if not is_small(length):
        return tensor_type(fill.elem_type, None)
    shape: Any = call.sizes(0)
    return filled(fill.elem_type, shape, fill.values * math.prod(shape) if fill.values and is_small(shape) else None)


@shape_rule("Range")
def range_of(call: Call) -> Type:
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
def like(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", call.elem_type), call.input().shape)


@shape_rule("RandomNormal", "RandomUniform")
def random(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", FLOAT), call.attrs["shape"])


@shape_rule("Multinomial")
def multinomial(call: Call) -> Type:
    return tensor_type(call.attrs.get("dtype", INT32), (call.shape(0, 2)[0], call.attrs.get("sample_size", 1)))


@shape_rule("OneHot")
def one_hot(call: Call) -> Type:
    shape = call.shape()
    axis = call.axis(call.attrs.get("axis", -1), len(shape) + 1)
    depth = call.size(scalars.cast(call, call.scalar(1), call.input(1).elem_type, TensorProto.INT64))
    return tensor_type(call.input(2).elem_type, (*shape[:axis], depth, *shape[axis:]))
