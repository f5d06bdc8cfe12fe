"""Stand-ins for the element types that a target has no tensors of: int32 for int64, and float32 for the others.

A lowered node reads the stand-ins of its inputs, and a `Cast` gives its result the old type. The next node looks
through that cast, so casts remain only at the model's inputs and outputs, and where ONNX prescribes a type.
"""

from __future__ import annotations

from contextlib import suppress
from math import inf, isfinite
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.errors import Declined
from onnxwright.ir import Node, Shape, Value, dtype_of, type_name
from onnxwright.limits import chosen_types
from onnxwright.ops.element_types import FLOATS, INTEGER_RANGES
from onnxwright.ops.traits import COMPARISONS, NEVER_ROUNDS, REDUCTIONS
from onnxwright.rewrite import Draft, require
from onnxwright.rules.lowering.decomposition import Results, decomposes

_BOOL, _FLOAT, _INT32 = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT32
_STAND_INS: dict[int, int] = {TensorProto.INT64: _INT32, _BOOL: _FLOAT, **dict.fromkeys(FLOATS - {_FLOAT}, _FLOAT)}
_LOGIC = ("And", "Not", "Or", "Xor")


class _Masks(set[Value]):
    """The float tensors that hold only 0 and 1, since they stand in for booleans."""

    def __init__(self, op: Draft) -> None:
        super().__init__()


def _lacks(op: Draft, elem_type: int) -> bool:
    """Whether the target has no tensors of this type at all. One missing kernel is no reason to lose digits."""
    return elem_type in _STAND_INS and op.target.lowers.bans(elem_type)


def ends_stand_in(op: Draft, node: Node) -> bool:
    """Whether it is a cast that the next node looks through, so that the target need not have it."""
    return node.op == "Cast" and _lacks(op, node.attrs["to"]) and not _lacks(op, node.operand().elem_type)


def in_other_types(op: Draft, node: Node, *inputs: Value | None) -> Results:
    lacking = {value for value in chosen_types(node, op.opset) if _lacks(op, value.type.elem_type)}
    if not lacking or node.bodies or (node.op == "Pad" and node.input(3)):
        return None
    kinds = {value.elem_type for value in lacking}
    require(not (op.exact and kinds & FLOATS), "another float type rounds in another way, and exact results were asked")
    if _BOOL in kinds and (node.op in (*_LOGIC, "Where", "IsNaN") or node.op in COMPARISONS):
        return _with_masks(op, node, *node.operands)
    if node.op == "Cast":
        return op.Cast(_stand_in(op, node.operand()), to=node.output.elem_type)
    if _BOOL in kinds and (node.op not in NEVER_ROUNDS or "reduction" in node.attrs):
        return None  # It may treat a number in another way, as `Attention` does its mask.
    is_bound = node.op == "Slice"  # Each bound past the end of an axis means the same.
    operands = [
        _stand_in(op, value, is_bound and index > 0) if value and value in lacking else value
        for index, value in enumerate(inputs)
    ]
    results = op.rebuild_all(node, *operands, **_attributes(op, node))
    if _BOOL in kinds and node.op in REDUCTIONS:  # The extreme of no elements is infinite.
        results = (op.Clip(results[0], min=0.0, max=1.0),)
    return [old and _restored(op, new, old.elem_type) for old, new in zip(node.outputs, results)]


def _attributes(op: Draft, node: Node) -> dict[str, Any]:
    """Those that choose the type of the result."""
    if node.op == "ConstantOfShape":
        return {"value": _stand_in(op, op.constant(node.attrs["value"])).tensor}
    return {"dtype": _STAND_INS[kind]} if _lacks(op, kind := node.attrs.get("dtype", 0)) else {}


def _restored(op: Draft, value: Value, elem_type: int) -> Value:
    if elem_type == _BOOL:
        op.state(_Masks).add(value)
    return op.cast(value, elem_type)


def _stand_in(op: Draft, value: Value, clamps: bool = False) -> Value:
    kind = _STAND_INS[value.elem_type]
    if value.const is not None and (kind == _INT32 or value.elem_type == TensorProto.DOUBLE):
        array, limit = value.const.array(), INTEGER_RANGES[_INT32][1] if kind == _INT32 else np.finfo(np.float32).max
        if clamps:
            return op.constant(np.clip(array, -limit, limit).astype(dtype_of(kind)))
        overflows = np.isfinite(array) & ((array > limit) | (array < -limit - 1))
        require(not overflows.any(), f"a constant is too large for {type_name(kind)}")
    cast = made_by(value, "Cast")
    x = cast.operand() if cast else value
    if cast and _lacks(op, x.elem_type) and (x.producer or value.elem_type != _BOOL):
        x = _stand_in(op, x)
    if value.elem_type == _BOOL and x.elem_type != _BOOL and x not in op.state(_Masks):
        x = _is_nonzero(op, x)
    x = op.cast(x, kind)
    if value.elem_type == _BOOL:
        op.state(_Masks).add(x)
    return x


def _is_nonzero(op: Draft, x: Value) -> Value:
    if x.elem_type in FLOATS:
        return op.Sub(1, _compared(op, "Equal", x, op.constant(0, x.elem_type)))
    with suppress(Declined):
        return op.Min(op.Abs(op.Cast(x, to=_FLOAT)), 1)
    return op.view(op.Gather(np.array([[0], [1]], np.float32), op.Abs(op.Clip(x, min=-1, max=1))), x.shape, x)


def _is_finite(op: Draft, *values: Value) -> bool:
    try:
        return all(isfinite(Bounds(op).of(value).low) for value in values)
    except Declined:
        return False


def _is_greater(op: Draft, a: Value, b: Value) -> Value:
    if a.elem_type not in FLOATS:
        if not any(value.const and abs(value.const.array().astype(float)).max(initial=0) < 2**24 for value in (a, b)):
            return _is_nonzero(op, op.Sub(op.Max(a, b), b))
        # Rounding keeps the order, and the integers around such a constant.
        return op.Clip(op.Sub(op.Cast(a, to=_FLOAT), op.Cast(b, to=_FLOAT)), min=0.0, max=1.0)
    # `ThresholdedRelu` is the one operator that turns NaN into 0 without a boolean.
    is_finite = _is_finite(op, a, b)
    require(is_finite or a.elem_type != TensorProto.DOUBLE, "it compares doubles that may be NaN")
    excess = op.Relu(op.Sub(a, b)) if is_finite else op.ThresholdedRelu(op.Sub(a, b), alpha=0.0)
    return op.cast(op.Sign(excess), _FLOAT)


def _is_number(op: Draft, x: Value) -> Value:
    return _is_greater(op, op.Abs(x), op.constant(-1, x.elem_type))


def _compared(op: Draft, comparison: str, a: Value, b: Value) -> Value:
    a, b = (b, a) if comparison.startswith("Less") else (a, b)
    if not comparison.endswith("Equal"):
        return _is_greater(op, a, b)
    result = op.Sub(1, _is_greater(op, b, a))
    result = op.Sub(result, _is_greater(op, a, b)) if comparison == "Equal" else result
    for x in (a, b):
        result = result if _is_finite(op, x) else op.Mul(result, _is_number(op, x))
    return result


@decomposes(*_LOGIC, "Where")
def _with_masks(op: Draft, node: Node, *operands: Value) -> Value:
    """Logic, comparisons and choices as arithmetic on 0 and 1."""
    a, *others = [_stand_in(op, x) if x.elem_type == _BOOL or _lacks(op, x.elem_type) else x for x in operands]
    if node.op == "Where":
        result = _chosen(op, node.output.shape, a, *others)
    elif node.op in COMPARISONS:
        result = _compared(op, node.op, a, *others)
    elif node.op in ("Not", "IsNaN"):
        result = op.Sub(1, a if node.op == "Not" else _is_number(op, a))
    elif node.op == "Xor":
        result = op.Abs(op.Sub(a, *others))
    else:
        result = (op.Mul if node.op == "And" else op.Max)(a, *others)
    return _restored(op, result, node.output.elem_type)


def _chosen(op: Draft, shape: Shape, mask: Value, a: Value, b: Value) -> Value:
    """A product with 0 removes neither an infinity nor a NaN. Where there may be one, the mask becomes an index."""
    shares = op.cast(mask, a.elem_type)
    masks = op.state(_Masks)
    a_is_finite, b_is_finite = (x in masks or _is_finite(op, x) for x in (a, b))
    if op.exact and a.elem_type in FLOATS:  # A sum would change the sign of a zero.
        a_is_finite = b_is_finite = False
    if a_is_finite and b_is_finite:
        first, second = op.Mul(a, shares), op.Mul(b, op.Sub(1, shares))
        alone = second if scalar(a) == 0 else first if scalar(b) == 0 else None
        return alone if alone and alone.shape == shape else op.Add(first, second)
    if a_is_finite and scalar(b) == -inf and b.rank <= max(mask.rank, a.rank):
        return op.Add(a, op.Log(shares))
    if b_is_finite and scalar(a) == -inf and a.rank <= max(mask.rank, b.rank):
        return op.Add(b, op.Log(op.Sub(1, shares)))
    index, *pair = (
        op.view(x if x.shape == shape else op.Expand(x, op.sizes(shape, mask, a, b)), (1, *shape), mask, a, b)
        for x in (mask, b, a)
    )
    return op.Squeeze(op.GatherElements(op.Concat(*pair, axis=0), op.Cast(index, to=_INT32)), axes=[0])
