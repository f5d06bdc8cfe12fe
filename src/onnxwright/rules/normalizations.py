"""Turns layer, RMS and group normalizations that are written out as formulas into one node each."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.moments import Moment, is_mean, moment_of, uncentred, variance_of
from onnxwright.analysis.neighbours import made_by, other_operand, read_by
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.views import fixed_size, with_rank
from onnxwright.dim import product
from onnxwright.errors import Declined
from onnxwright.ir import SMALL_BYTES, Shape
from onnxwright.ops.element_types import UP_TO_FLOAT32
from onnxwright.ops.traits import TRAILING_NORMALIZATIONS, any_of
from onnxwright.rewrite import Const, Draft, Node, Value, pattern, require

_DEVIATION = "Sqrt(spread + epsilon) | (spread + epsilon) ** 0.5 | (spread + epsilon) ** -0.5"
_NORM = any_of(TRAILING_NORMALIZATIONS)
_GROUP_NORMALIZATION = "Reshape(norm := InstanceNormalization(grouped := Reshape(x, ...), scale, bias, ...), ...)"
"""Matches a group normalization as PyTorch exports it."""
_LONGEST_PARAMETER = 1 << 14
"""The longest scale or bias that is written out in full, or read."""


@pattern(_DEVIATION, opset=17, rounds=True, grows=True)
def fuse_layer_normalization(op: Draft, root: Node, spread: Value, epsilon: float) -> dict[Value, Value] | None:
    """(x - mean(x)) / Sqrt(variance(x) + epsilon) * scale + bias = LayerNormalization(x, scale, bias)"""
    if not (found := variance_of(op, spread)):
        return None
    x, axes = found
    divisor, is_inverse, scale = _divisor(root, x, axes, spread)
    if is_inverse and (shifted := _distributed_form(op, divisor, x, axes)):
        result, bias = shifted
    else:
        result, centred, scale = _quotient(divisor, is_inverse, scale, x.shape, axes)
        require(uncentred(op, centred, axes) is x, "it divides something else than x - mean(x)")
        bias = None
    if scale is None and bias is None:
        result, scale = _followed_by("Mul", result, x.shape, axes)
    if bias is None:
        result, bias = _followed_by("Add", result, x.shape, axes)
    scale = scale or op.constant(1, x.elem_type)
    parameters = [value and _as_parameter(op, value, x.shape, axes) for value in (scale, bias)]
    return {result: op.LayerNormalization(x, *parameters, axis=axes[0] - x.rank, epsilon=epsilon)}


@pattern(_DEVIATION, name="FuseRMSNormalization", opset=23, rounds=True, grows=True)
def fuse_rms_normalization(op: Draft, root: Node, spread: Value, epsilon: float) -> dict[Value, Value] | None:
    """x / Sqrt(mean(x²) + epsilon) * scale = RMSNormalization(x, scale)"""
    if not (found := moment_of(op, spread)) or not found.is_second:
        return None
    x, axes, _ = found
    result, dividend, scale = _quotient(*_divisor(root, x, axes, spread), x.shape, axes)
    require(dividend is x, "it divides something else than x")
    if scale is None:
        result, scale = _followed_by("Mul", result, x.shape, axes)
    scale = _as_parameter(op, scale or op.constant(1, x.elem_type), x.shape, axes)
    return {result: op.RMSNormalization(x, scale, axis=axes[0] - x.rank, epsilon=epsilon)}


def _divisor(root: Node, x: Value, axes: tuple[int, ...], spread: Value) -> tuple[Value, bool, Value | None]:
    """The deviation or its inverse, whether it is the inverse, and a scale that is already multiplied into it."""
    require(x.elem_type in UP_TO_FLOAT32, "the element type has more digits than epsilon")
    require(axes and axes == tuple(range(axes[0], x.rank)), "the axes are not the last ones")
    require(all(isinstance(size, int) and size for size in x.shape[axes[0] :]), "a normalized size is not known")
    require(Moment(x, axes, True).lines_up(spread), "the statistics do not line up with x")
    value, scale = root.output, None
    is_inverse = root.op == "Pow" and scalar(root.operand(1)) < 0
    if not is_inverse and (node := read_by(value, "Reciprocal", "Div")) and node.inputs[-1] is value:
        numerator = node.operand()
        if node.op == "Reciprocal" or scalar(numerator, node) == 1:
            value, is_inverse = node.output, True
        elif numerator.const is not None and _is_parameter(numerator, x.shape, axes):
            return node.output, True, numerator
    if is_inverse and (node := read_by(value, "Mul")):
        gain = other_operand(node, value)
        if gain.const is not None and _is_parameter(gain, x.shape, axes):
            value, scale = node.output, gain
    return value, is_inverse, scale


def _quotient(
    divisor: Value, is_inverse: bool, scale: Value | None, shape: Shape, axes: tuple[int, ...]
) -> tuple[Value, Value, Value | None]:
    """The quotient, its dividend, and the scale, which may have been applied to the dividend first."""
    node = read_by(divisor, "Mul" if is_inverse else "Div")
    if node is None or not (is_inverse or node.inputs[1] is divisor):
        raise Declined("the deviation is not just divided by")
    dividend = other_operand(node, divisor)
    if scale is None and len(dividend.uses) == 1 and (scaling := made_by(dividend, "Mul")):
        for gain in scaling.operands:
            if gain.const is not None and _is_parameter(gain, shape, axes):
                return node.output, other_operand(scaling, gain), gain
    return node.output, dividend, scale


def _distributed_form(op: Draft, inverse: Value, x: Value, axes: tuple[int, ...]) -> tuple[Value, Value | None] | None:
    """The result and the bias of TensorFlow's `x * inverse + (bias - mean * inverse)`."""
    products = {other_operand(node, inverse): node.output for node in inverse.uses if node.op == "Mul"}
    if len(products) != 2 or len(inverse.uses) != 2 or x not in products:
        return None
    scaled = products.pop(x)
    ((mean, offset),) = products.items()
    is_negative = False
    if negation := made_by(mean, "Neg"):
        mean, is_negative = negation.operand(), True
    joining = "Add" if is_negative else "Sub"
    inner, outer = read_by(offset, joining), read_by(scaled, "Add", joining)
    if not (inner and outer and is_mean(op, mean, x, axes)) or not (is_negative or inner.inputs[1] is offset):
        return None
    if inner is outer:
        return outer.output, None
    bias = other_operand(inner, offset)
    is_whole = outer.op == "Add" and read_by(inner.output, "Add") is outer and _is_parameter(bias, x.shape, axes)
    return (outer.output, bias) if is_whole else None


def _followed_by(op_type: str, result: Value, shape: Shape, axes: tuple[int, ...]) -> tuple[Value, Value | None]:
    """If the result is next combined with a parameter by `op_type`, returns the new result and that parameter."""
    if (node := read_by(result, op_type)) and _is_parameter(parameter := other_operand(node, result), shape, axes):
        return node.output, parameter
    return result, None


def _is_parameter(value: Value, shape: Shape, axes: tuple[int, ...]) -> bool:
    """Whether it is a weight or an input that only varies along the normalized axes, and does not enlarge x."""
    if value.producer is not None and value.const is None and not made_by(value, "Cast", "DequantizeLinear"):
        return False
    if value.type.shape is None or value.rank > len(shape):
        return False
    sizes = with_rank(value.shape, len(shape))
    return all(size == 1 or (axis in axes and size == shape[axis]) for axis, size in enumerate(sizes))


def _as_parameter(op: Draft, value: Value, shape: Shape, axes: tuple[int, ...]) -> Value:
    """The scale or bias in exactly the shape of the normalized axes, since some runtimes do not broadcast it."""
    wanted = shape[axes[0] :]
    value = op.view(value, with_rank(value.shape, len(shape))[axes[0] :])
    if value.shape == wanted:
        return value
    limit = _LONGEST_PARAMETER if len(wanted) == 1 else SMALL_BYTES // 4
    require(fixed_size(product(wanted), "the normalized entries") <= limit, "a scale or a bias would bloat the file")
    return op.Expand(value, list(wanted))


@pattern(f"Cast(norm := {_NORM}(Cast(x, ...), scale, ...), ...)", opset=17, rounds=True, shared=("x",), grows=True)
def remove_casts_around_normalization(op: Draft, root: Node, norm: Node, x: Value) -> Value:
    """Cast(Norm(Cast(x, float32)), float16) = Norm(x), which computes in float32 anyway"""
    require(x.elem_type == root.output.elem_type == TensorProto.FLOAT16, "the casts are not from and to float16")
    require(norm.output.elem_type == op.get(norm, "stash_type") == TensorProto.FLOAT, "it is not done in float32")
    require(not any(norm.outputs[1:]), "it gives its statistics")
    return op.rebuild(norm, x, *[_narrowed(op, value) for value in norm.operands[1:]])


def _narrowed(op: Draft, value: Value) -> Value:
    """A scale or a bias in float16, if that changes no number."""
    if (cast := made_by(value, "Cast")) and cast.operand().elem_type == TensorProto.FLOAT16:
        return cast.operand()
    if value.const is None or value.const.nbytes > 4 * _LONGEST_PARAMETER:
        raise Declined("the scale or the bias is only known in float32")
    with np.errstate(over="ignore"):
        narrow = (wide := value.const.array()).astype(np.float16)
    require(np.array_equal(narrow, wide), "the scale or the bias does not fit float16")
    return op.constant(narrow)


@pattern(_GROUP_NORMALIZATION, rounds=True, shared=("x", "grouped"))
def remove_views_around_instance_normalization(
    op: Draft, root: Node, norm: Node, x: Value, scale: Const, bias: Const
) -> Value:
    """view(InstanceNormalization(view(x))) = InstanceNormalization(x), where each group is one channel"""
    groups, *_ = _channel_parameters(op, root, norm, x, scale, bias)
    require(groups == x.shape[1], "a group has several channels")
    return op.rebuild(norm, x, scale, bias)


@pattern(_GROUP_NORMALIZATION, opset=21, rounds=True, shared=("x", "grouped"), grows=True)
def fuse_group_normalization(op: Draft, root: Node, norm: Node, x: Value, scale: Const, bias: Const) -> Value:
    """view(InstanceNormalization(x viewed as [batch, groups, rest])) = GroupNormalization(x)

    It applies only with `opset=`, since a runtime with no kernel for the operator takes twice as long.
    """
    groups, *parameters = _channel_parameters(op, root, norm, x, scale, bias)
    return op.GroupNormalization(x, *parameters, num_groups=groups, epsilon=op.get(norm, "epsilon"))


def _channel_parameters(
    op: Draft, root: Node, norm: Node, x: Value, scale: Value, bias: Value
) -> tuple[int, Value, Value]:
    """The number of groups, and a scale and a bias for each channel."""
    require(x.rank >= 3 and root.output.shape == x.shape, "the second view does not undo the first")
    require(x.elem_type in UP_TO_FLOAT32, "the element type has more digits than epsilon")
    require(norm.output.rank >= 3 and norm.output.shape[0] == x.shape[0], "the view mixes the batch")
    groups, channels = fixed_size(norm.output.shape[1], "the groups"), fixed_size(x.shape[1], "the channels")
    require(channels % groups == 0, "a group is not made of whole channels")
    group_of = np.arange(channels) // (channels // groups)
    return groups, op.Gather(scale, group_of), op.Gather(bias, group_of)
