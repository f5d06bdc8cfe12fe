"""Padding, biases and neighbours of convolutions and pools."""

from __future__ import annotations

from math import inf, prod

from onnx import TensorProto

from onnxwright.patterns.algebra.guards import require_smooth_readers
from onnxwright.patterns.algebra.maps import MAX_CHANNELS, folded
from onnxwright.rewrite import Const, Draft, Ints, Node, Value, pattern, require
from onnxwright.rewrite.operands import scalar


def _explicit_pads(op: Draft, node: Node, rank: int) -> Ints:
    mode = op.get(node, "auto_pad")
    require(mode in ("NOTSET", "VALID"), "the operator chooses its own padding")
    return (node.attrs.get("pads") if mode == "NOTSET" else None) or (0,) * (2 * rank - 4)


def _border_value(root: Node) -> float | None:
    """What the operator's own padding stands for."""
    if root.op == "ConvInteger" and (zero_point := root.input(2)):
        return scalar(zero_point)  # type: ignore[no-any-return]
    return -inf if root.op == "MaxPool" else 0


@pattern('(Conv | ConvInteger | AveragePool | MaxPool)(pad := Pad(x, ..., mode="constant"), ...)', opset=7, rounds=True)
def fold_pad_into_window(op: Draft, root: Node, pad: Node, x: Value) -> list[Value]:
    """Conv(Pad(x)) = Conv(x) with larger pads, and likewise for pools, where the fill is what they pad with"""
    fill = pad.input(2) if op.opset >= 11 else None
    value = scalar(fill) if fill else pad.attrs.get("value", 0)
    require(value is not None and value == _border_value(root), "the fill is not the operator's own")
    rank, given = x.rank, op.get(pad, "pads")
    axes = op.get(pad, "axes") if op.opset >= 18 and pad.input(3) else range(rank)
    before, after = (
        [dict(zip(axes, half)).get(axis, 0) for axis in range(rank)] for half in (given, given[len(axes) :])
    )
    require(min(given, default=0) >= 0 and not any(before[:2] + after[:2]), "it crops, or pads batch or channels")
    own = _explicit_pads(op, root, rank)
    pads = [outer + inner for outer, inner in zip(before[2:] + after[2:], own)]
    changes = {"pads": pads, "auto_pad": None}
    if "Pool" in root.op:
        plain = not root.attrs.get("ceil_mode") and set(root.attrs.get("dilations", ())) <= {1}
        require(plain and len(root.outputs) == 1, "the pool rounds up, dilates or gives indices")
        require(all(map(int.__lt__, pads, 2 * root.attrs["kernel_shape"])), "a window could hold only padding")
        if root.op == "AveragePool":
            require(op.get(root, "count_include_pad") or not any(own), "only some of the padding would count")
            changes["count_include_pad"] = 1  # type: ignore[assignment]
    return [op.rebuild(root, x, *root.inputs[1:], **changes)]


@pattern("(Conv | ConvTranspose | Gemm)(x, w, bias, ...)", opset=7, rounds=True)
def remove_zero_bias(op: Draft, root: Node, x: Value, w: Value, bias: Const) -> Value | None:
    """Conv(x, w, 0) = Conv(x, w), and likewise for ConvTranspose and Gemm"""
    tensor = bias.const
    if tensor is None or prod(tensor.shape) > MAX_CHANNELS or tensor.array().any():
        return None
    require(root.op != "Gemm" or op.opset >= 11, "this opset's Gemm needs a bias")
    return op.rebuild(root, x, w)  # type: ignore[no-any-return]


@pattern("Conv(first := Conv(x, v, a, ...), w, b, ...)", opset=7, rounds=True)
def merge_convolutions(
    op: Draft, root: Node, first: Node, x: Value, v: Const, a: Const | None, w: Const, b: Const | None
) -> Value | None:
    """Conv(Conv(x, v), w) = Conv(x, w @ v), where the second is pointwise and the one takes less work than the two"""
    assert v.const is not None
    assert w.const is not None
    (middle, *window), (channels, _, *kernel) = v.const.shape, w.const.shape
    if set(kernel) != {1} or first.attrs.get("group", 1) != 1 or root.attrs.get("group", 1) != 1:
        return None
    require(not any(root.attrs.get("pads", ())) and set(root.attrs.get("strides", ())) <= {1}, "it pads or strides")
    require(channels * prod(window) <= middle * (prod(window) + channels), "the pair is a bottleneck, and cheaper")
    require(x.elem_type != TensorProto.FLOAT16, "the weights could leave the range of float16")
    require_smooth_readers(op, root.output)
    mixing = op.Reshape(w, [channels, middle])
    weights = op.Reshape(op.MatMul(mixing, op.Reshape(v, [middle, prod(window)])), [channels, *window])
    if a is not None:
        carried = op.Reshape(op.MatMul(mixing, op.Reshape(a, [middle, 1])), [channels])
        b = folded(op.Add(carried, b) if b else carried)
    return op.rebuild(first, x, folded(weights), b)  # type: ignore[no-any-return]
