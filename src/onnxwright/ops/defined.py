"""Checks whether an operator on given constants has the same result in every runtime.

On some values, operators are undefined, or runtimes depart from the specification and from each other. Our kernel gives
some answer there, but folding it in could change what a model computes. Each check here is true if a call has no such
values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Array, dtype_of
from onnxwright.ops.element_types import FLOATS, INTEGERS, NUMBERS
from onnxwright.ops.families import joining
from onnxwright.ops.kernels import ints, widened
from onnxwright.ops.recipes.blockwise import ConstantCall
from onnxwright.ops.spelling import NO_END
from onnxwright.ops.traits import REDUCTIONS


def _is_float(call: ConstantCall) -> bool:
    return call.inputs[0].elem_type in FLOATS


def _fits(values: Array, dtype: np.dtype[Any]) -> bool:
    """Whether an integer type holds these values, and so does float64, in which some runtimes compute."""
    limits = np.iinfo(dtype)
    return bool(((values > max(limits.min - 1, -(2**53))) & (values < min(limits.max + 1, 2**53))).all())


def _cast(call: ConstantCall) -> bool:
    source = call.inputs[0].elem_type
    target = call.attrs["to"] if call.op == "Cast" else call.inputs[1].elem_type
    if source in FLOATS and target in INTEGERS:
        values, limits = np.trunc(call.read(0).astype(np.float64)), np.iinfo(dtype_of(target))
        return bool(((values >= float(limits.min)) & (values < float(limits.max + 1))).all())
    return source == target or (source in NUMBERS and target in NUMBERS)


def _division(call: ConstantCall) -> bool:
    if _is_float(call):
        return call.op == "Div" or bool(call.parameter("fmod"))
    divisor = call.read(1)
    if not divisor.all() or ((divisor == -1).any() and (call.read(0) == np.iinfo(divisor.dtype).min).any()):
        return False
    return not call.parameter("fmod") or (_fits(call.read(0), divisor.dtype) and _fits(divisor, divisor.dtype))


def _power(call: ConstantCall) -> bool:
    if _is_float(call):
        return True
    base, exponent = call.read(0), call.read(1).astype(np.float64)
    whole = ((exponent >= 0) & (exponent == np.trunc(exponent))).all()
    return bool(whole) and _fits(np.abs(base.astype(np.float64)) ** exponent, base.dtype)


def _no_nan(call: ConstantCall, index: int = 0) -> bool:
    values = call.read(index) if _is_float(call) else None
    return values is None or not np.isnan(values).any()


def _finite(call: ConstantCall) -> bool:
    return _is_float(call) and bool(np.isfinite(call.read(0)).all())


def _reduction(call: ConstantCall) -> bool:
    if 0 in call.inputs[0].shape:
        return call.op in ("ReduceSum", "ReduceProd") and call.inputs[0].shape == (0,)
    axes = call.parameter("axes")
    if call.parameter("noop_with_empty_axes") and (axes is None or not len(axes)):
        return call.op in ("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin")
    if call.op in ("ReduceMax", "ReduceMin"):
        return _no_nan(call)
    if _is_float(call):
        return call.op != "ReduceLogSumExp" or _finite(call)
    if call.op in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        return False
    x = call.read(0)  # integers that overflow wrap in some runtimes and saturate in others
    bound = call.run(np.abs(x.astype(np.float64)))
    return _fits(bound * (x.size // bound.size if call.op == "ReduceMean" else 1), x.dtype)


def _reshape(call: ConstantCall) -> bool:
    """Beside a size of 0, a -1 could stand for anything."""
    return not call.parameter("allowzero") or not {0, -1} <= set(ints(call.read(1)))


def _slice(call: ConstantCall) -> bool:
    """Going backwards, onnxruntime reads the largest integer as the front, where ONNX takes nothing."""
    steps = call.read(4)
    pairs = () if steps is None else zip(ints(steps), ints(call.read(2)))
    return not any(step < 0 and end in NO_END for step, end in pairs)


def _gather(call: ConstantCall) -> bool:
    """onnxruntime copies only the first string of each row."""
    data = call.inputs[0]
    return data.elem_type != TensorProto.STRING or set(data.shape[call.parameter("axis") or 0 :][1:]) <= {1}


def _pad(call: ConstantCall) -> bool:
    shape = call.inputs[0].shape
    widths = joining.pad_widths(len(shape), call.parameter("pads"), call.parameter("axes"))
    if call.parameter("mode") == "constant":
        return all(min(before, 0) + min(after, 0) >= -size for size, (before, after) in zip(shape, widths))
    return all(min(width) >= 0 and max(width) < size for size, width in zip(shape, widths))


def _scatter(call: ConstantCall) -> bool:
    """It is not defined which of two updates to one place wins. Such updates mark fewer places than there are."""
    if call.parameter("reduction") not in (None, "none"):
        return call.parameter("reduction") != "mean" and _no_nan(call) and _no_nan(call, 2)
    data, indices = call.read(0), call.read(1)
    marks = np.ones(call.read(2).shape, bool)
    return int(np.count_nonzero(call.run(np.zeros(data.shape, bool), indices, marks))) == marks.size


def _clip(call: ConstantCall) -> bool:
    """Runtimes differ on whether an omitted bound is infinite or the last finite value."""
    bounds = [call.parameter(name) for name in ("min", "max")]
    if any(bound is not None and np.isnan(widened(np.asarray(bound))).any() for bound in bounds):
        return False
    return not _is_float(call) or all(bound is not None for bound in bounds) or not np.isinf(call.read(0)).any()


def _one_hot(call: ConstantCall) -> bool:
    indices = call.read(0)
    return bool(
        ((indices == np.trunc(indices)) & (np.abs(indices) < 2**31) & ((indices >= 0) | (call.opset >= 11))).all()
    )


CHECKS: dict[str, Callable[[ConstantCall], bool]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Div", "Mod"), _division),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin", "Sign", "ThresholdedRelu"), _no_nan),
    **dict.fromkeys(
        ("Gelu", "GlobalMaxPool", "Hardmax", "HardSwish", "LogSoftmax", "Mish", "Shrink", "Softmax"), _finite
    ),
    **dict.fromkeys(("Erf", "Gemm"), _is_float),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter),
    "BitShift": lambda call: bool(((call.read(1) >= 0) & (call.read(1) < 8 * call.read(1).itemsize)).all()),
    "Clip": _clip,
    "Dropout": lambda call: call.output_count == 1 or call.opset >= 12,  # the mask of a plain copy was left open
    "Gather": _gather,
    "NonZero": lambda call: bool(call.inputs[0].shape),
    "OneHot": _one_hot,
    "Pad": _pad,
    "Pow": _power,
    "PRelu": lambda call: bool(np.isfinite(call.read(1)).all()),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda call: (axes := call.parameter("axes")) is None or len(axes) > 0,
    "TopK": lambda call: call.parameter("sorted") != 0 and _no_nan(call),
}


def is_defined(call: ConstantCall) -> bool:
    """Raises as a kernel does, and also if the answer depends on an input that is too large to read."""
    check = CHECKS.get(call.op)
    if check is None:
        return True
    with np.errstate(all="ignore"):
        return check(call)
