"""Operators that combine the elements along some axes: reductions, scans and softmaxes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops import scalars
from onnxwright.ops.axes import Axes, axis_rule, dropping, keeps_last
from onnxwright.ops.call import Call, same_shape
from onnxwright.ops.contents import INT64, filled, integers
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.ops.families.elementwise import divide
from onnxwright.ops.kernels import along, axis_of, ints, kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import (
    ARG_REDUCTIONS,
    BOUNDED,
    CHOOSES_AMONG_ZEROS,
    EXPANSIVE,
    NEVER_ROUNDS,
    REDUCTIONS,
    declare,
)

declare("ReduceMax ReduceMin", REDUCTIONS, NEVER_ROUNDS, CHOOSES_AMONG_ZEROS)
declare("ReduceL1 ReduceProd ReduceSum ReduceSumSquare", REDUCTIONS, EXPANSIVE)
declare("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean", REDUCTIONS)
declare("ArgMax ArgMin", ARG_REDUCTIONS, NEVER_ROUNDS)
declare("CumSum", EXPANSIVE)
declare("Softmax", BOUNDED)

for _op in REDUCTIONS:
    became_inputs(_op, axes=(1, 13 if _op == "ReduceSum" else 18))


_STEPS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}

_AxisList = tuple[int, ...]


# Shapes and axes


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def infer_loss(call: Call) -> list[Type]:
    shape = call.input(1).shape if call.attrs.get("reduction") == "none" else ()
    return [tensor_type(call.elem_type, shape), same_shape(call)]


def _reduced(call: Call, shape: Shape, axes: Any) -> Shape:
    axes = {call.axis(axis, len(shape)) for axis in axes}
    if call.attrs.get("keepdims", 1):
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


@shape_rule(*REDUCTIONS)
def infer_reduction(call: Call) -> Type:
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
    """Reduces small contents. Results that may overflow are left unknown, since runtimes differ on those."""
    assert x.values
    total = reduce(lambda a, b: scalars.compute(call, op, INT64, a, b), x.values)
    if any(isinstance(value, int) and abs(value) >= 2**31 for value in (*x.values, total)):
        return None
    return total if total is not None and scalars.stored(call, total, x.elem_type) == total else None


@shape_rule(*ARG_REDUCTIONS)
def infer_arg_extreme(call: Call) -> Type:
    return tensor_type(INT64, _reduced(call, call.shape(), [call.attrs.get("axis", 0)]))


@axis_rule(*REDUCTIONS, *ARG_REDUCTIONS)
def reduction_axes(call: Call, output: Shape) -> Axes | None:
    rank, is_arg = len(call.shape()), call.op in ARG_REDUCTIONS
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
def infer_cumulative_sum(call: Call) -> Type:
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


# Kernels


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


def _sum(x: Array, axes: _AxisList) -> Any:
    # NumPy sums pairwise only along the last axis; along the others the error of float32 grows with the length.
    long = x.dtype == np.float32 and any(x.shape[axis] > 4096 for axis in axes if axis != x.ndim - 1)
    return np.add.reduce(x, axes, np.float64 if long else x.dtype, keepdims=True).astype(x.dtype, copy=False)


def mean(x: Array, axes: _AxisList) -> Any:
    count = prod([x.shape[axis] for axis in axes]) or 1  # The mean of nothing is 0, as in onnxruntime.
    return divide(_sum(x, axes), np.asarray(count, x.dtype))


def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _log_sum_exp(x: Array, axes: _AxisList) -> Any:
    peak = np.where(np.isfinite(x), x, -np.inf).max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Array, _AxisList], Any]] = {
    "ReduceSum": _sum,
    "ReduceMean": mean,
    "ReduceProd": lambda x, axes: x.prod(axes, x.dtype, keepdims=True),
    "ReduceMax": lambda x, axes: x.max(axes, keepdims=True, initial=extremes(x.dtype)[0]),
    "ReduceMin": lambda x, axes: x.min(axes, keepdims=True, initial=extremes(x.dtype)[1]),
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def reduced_axes(rank: int, axes: Any, noop_with_empty_axes: int | None) -> _AxisList:
    listed = () if axes is None else tuple([axis_of(axis, rank) for axis in ints(axes)])
    return listed if listed or noop_with_empty_axes else tuple(range(rank))


def _register(op: str, function: Callable[[Array, _AxisList], Any]) -> None:
    @kernel(op, wide=True)
    def reduction(x: Array, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Array:
        axes = reduced_axes(x.ndim, axes, noop_with_empty_axes)
        result = np.asarray(function(x, axes)).astype(x.dtype, copy=False)
        return result if keepdims else result.squeeze(axes)


for _op, _function in _REDUCTIONS.items():
    _register(_op, _function)


def _register_search(op: str, search: Callable[..., Any]) -> None:
    @kernel(op, wide=True)
    def position(x: Array, *, axis: int, keepdims: int, select_last_index: int = 0) -> Array:
        found = search(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


_register_search("ArgMax", np.argmax)
_register_search("ArgMin", np.argmin)


@kernel("CumSum", wide=True)
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    place = axis_of(axis.item(), x.ndim)
    x = np.flip(x, place) if reverse else x
    if exclusive:
        sums = np.zeros(x.shape, x.dtype)
        sums[along(place, slice(1, None))] = x[along(place, slice(-1))].cumsum(place, x.dtype)
    else:
        sums = x.cumsum(place, x.dtype)
    return np.flip(sums, place) if reverse else sums
