"""Operators that combine the elements along some axes."""

from __future__ import annotations

from functools import reduce
from itertools import accumulate
from typing import Any

from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, dropping, keeps_last
from onnxwright.ops.call import Call
from onnxwright.ops.contents import INT64, filled, integers
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules import scalars
from onnxwright.ops.rules.elementwise import same_shape
from onnxwright.ops.traits import REDUCTIONS

_STEPS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


def _reduced(call: Call, shape: Shape, axes: Any) -> Shape:
    axes = {call.axis(axis, len(shape)) for axis in axes}
    if call.attrs.get("keepdims", 1):
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


@shape_rule(*REDUCTIONS)
def reduction(call: Call) -> Type:
    x, axes, keeps = call.input(), call.parameter("axes"), call.attrs.get("keepdims", 1)
    if not axes and call.attrs.get("noop_with_empty_axes"):
        return same_shape(call)
    if not axes and not keeps and x.shape is None:
        return tensor_type(x.elem_type, ())
    shape = call.shape()
    if axes and not integers(axes):
        if keeps:
            return tensor_type(x.elem_type, tuple([1 if size == 1 else call.fresh() for size in shape]))
        return tensor_type(x.elem_type, call.fresh_shape(len(shape) - 1) if len(axes) == 1 else None)
    result = _reduced(call, shape, axes or range(len(shape)))
    if x.values and x.elem_type in INTEGER_RANGES and call.op in _STEPS and all(size == 1 for size in result):
        return filled(x.elem_type, result, [_fold(call, _STEPS[call.op], x)])
    return tensor_type(x.elem_type, result)


def _fold(call: Call, op: str, x: Type) -> Any:
    """Overflow, and what a runtime does about it, are kept out: it may sum in a wider type or in doubles."""
    assert x.values
    total = reduce(lambda a, b: scalars.compute(call, op, INT64, a, b), x.values)
    if any(isinstance(value, int) and abs(value) >= 2**31 for value in (*x.values, total)):
        return None
    return total if total is not None and scalars.stored(call, total, x.elem_type) == total else None


@shape_rule("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Type:
    return tensor_type(INT64, _reduced(call, call.shape(), [call.attrs.get("axis", 0)]))


@axis_rule(*REDUCTIONS, "ArgMax", "ArgMin")
def reduction_axes(call: Call, output: Shape) -> Axes | None:
    rank, is_arg = len(call.shape()), call.op.startswith("Arg")
    listed = [call.attrs.get("axis", 0)] if is_arg else call.parameter("axes")
    if not listed and call.attrs.get("noop_with_empty_axes"):
        return None
    axes = [call.axis(axis, rank) for axis in listed or range(rank)]
    return Axes(
        links=None if call.attrs.get("keepdims", 1) else dropping(rank, axes),
        naming={"axis": axes[0]} if is_arg else {"axes": axes} if listed else {},
        rounds=True,
        mixed=axes if call.attrs.get("keepdims", 1) else (),
    )


@shape_rule("CumSum")
def cumulative_sum(call: Call) -> Type:
    x = call.input()
    if x.values and x.elem_type in INTEGER_RANGES and len(call.shape()) == 1 and not any(call.attrs.values()):
        sums = accumulate(x.values, lambda a, b: scalars.compute(call, "Add", x.elem_type, a, b))
        return filled(x.elem_type, call.shape(), list(sums))
    return same_shape(call)


@axis_rule("CumSum")
def cumulative_sum_axes(call: Call, output: Shape) -> Axes:
    axis = call.axis(call.scalar(1), len(output))
    # Along the last axis onnxruntime adds one element at a time, which costs more than two transposes.
    return Axes(naming={1: axis}, accepts=lambda perm: perm[-1] != axis or axis == len(output) - 1, mixed=[axis])


shape_rule("CumProd", "Hardmax", "LogCumSumExp", "LogSoftmax", "Softmax")(same_shape)


@axis_rule("Softmax", "LogSoftmax", "Hardmax")
def softmax_axes(call: Call, output: Shape) -> Axes:
    rank = len(output)
    axis = call.axis(call.attrs.get("axis", -1 if call.opset >= 13 else 1), rank)
    if call.opset < 13:  # It works on all axes from that one on.
        if call.op == "Hardmax":  # Their order decides ties.
            return Axes(accepts=keeps_last(rank - axis), mixed=range(axis, rank))
        return Axes(accepts=lambda perm: min(perm[axis:]) == axis, rounds=axis < rank - 1, mixed=range(axis, rank))
    return Axes(naming={"axis": axis}, is_slow=lambda perm: axis == rank - 1 != perm[-1], mixed=[axis])
