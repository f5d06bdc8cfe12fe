"""Padding, biases and neighbours of convolutions and pools."""

from __future__ import annotations

from math import prod
from typing import Any

from onnx import TensorProto

from onnxwright.analysis.affine import MAX_CHANNELS
from onnxwright.analysis.bounds import Bounds
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.slices import margins_of
from onnxwright.ir import Shape
from onnxwright.ops.traits import ACTIVATIONS, PARAMETRIC, VIEWS, any_of
from onnxwright.rewrite import Const, Declined, Draft, Ints, Node, Stage, Value, pattern, require
from onnxwright.rewrite.weights import require_constant


def _explicit_pads(op: Draft, node: Node, rank: int) -> Ints:
    mode = op.get(node, "auto_pad")
    require(mode in ("NOTSET", "VALID"), "the operator chooses its own padding")
    return (node.attrs.get("pads") if mode == "NOTSET" else None) or (0,) * (2 * rank - 4)


def _is_own_fill(op: Draft, root: Node, x: Value, fill: float | None) -> bool:
    """Whether padding with `fill` gives the same result as the operator's own padding."""
    if root.op == "MaxPool":
        # The input must be known to be at least 0, even with a fill of -inf, since a runtime may pad with the lowest
        # finite number. That proof also rules out NaN, beside which a window could return the padding.
        return fill is not None and fill <= 0 and Bounds(op).of(x).low >= 0
    zero_point = root.input(2) if root.op == "ConvInteger" else None
    return fill is not None and fill == (scalar(zero_point) if zero_point else 0)


@pattern('(Conv | ConvInteger | AveragePool | MaxPool)(pad := Pad(x, ..., mode="constant"), ...)', opset=7, rounds=True)
def fold_pad_into_window(op: Draft, root: Node, pad: Node, x: Value) -> list[Value]:
    """Conv(Pad(x)) = Conv(x) with larger pads, and likewise for pools, where the fill is what they pad with"""
    fill = pad.input(2) if op.opset >= 11 else None
    value = scalar(fill) if fill else pad.attrs.get("value", 0)
    require(_is_own_fill(op, root, x, value), "the fill is not the operator's own")
    rank, margins = x.rank, margins_of(op, pad, x.shape)
    before, after = margins[:rank], margins[rank:]
    require(min(margins, default=0) >= 0 and not any(before[:2] + after[:2]), "it crops, or pads batch or channels")
    own = _explicit_pads(op, root, rank)
    pads = [outer + inner for outer, inner in zip(before[2:] + after[2:], own)]
    changes: dict[str, Any] = {"pads": pads, "auto_pad": None}
    if "Pool" in root.op:
        plain = not root.attrs.get("ceil_mode") and set(root.attrs.get("dilations", ())) <= {1}
        require(plain and len(root.outputs) == 1, "the pool rounds up, dilates or gives indices")
        require(all(map(int.__lt__, pads, 2 * root.attrs["kernel_shape"])), "a window could hold only padding")
        require(
            all(op.proves_ge(size, 1) for size in x.shape[2:]), "the image may be empty, which a pool need not take"
        )
        # A window that is longer than its axis is cut short, and then no longer counts the padding as it would.
        extents = zip(pad.output.shape[2:], own, own[rank - 2 :], root.attrs["kernel_shape"])
        require(all(op.proves_ge(size + a + b, taps) for size, a, b, taps in extents), "the kernel may not fit")
        if root.op == "AveragePool":
            require(op.get(root, "count_include_pad") or not any(own), "only some of the padding would count")
            changes["count_include_pad"] = 1
    op.same_arithmetic = root.op in ("ConvInteger", "MaxPool")
    return [op.rebuild(root, x, *root.inputs[1:], **changes)]


@pattern("(Conv | ConvTranspose | Gemm)(x, w, bias, ...)", opset=7, flips_zero=True)
def remove_zero_bias(op: Draft, root: Node, x: Value, w: Value, bias: Const) -> Value | None:
    """Conv(x, w, 0) = Conv(x, w), and likewise for ConvTranspose and Gemm

    The runtime then skips the addition.
    """
    tensor = bias.const
    if tensor is None or prod(tensor.shape) > MAX_CHANNELS or tensor.array().any():
        return None
    require(root.op != "Gemm" or op.opset >= 11, "this opset's Gemm needs a bias")
    return op.rebuild(root, x, w)


_ON_CHANNELS = (ACTIVATIONS - PARAMETRIC) | {"Add", "Gemm", "MatMul"}


@pattern(f"(Reshape | Unsqueeze)(rows := {any_of(_ON_CHANNELS)}(_, ...), ...)", opset=7, rounds=True, stage=Stage.LATE)
def dense_as_convolution(op: Draft, root: Node, rows: Value) -> Value | None:
    """view(view(x) @ w + b) = Conv(x, w, b) on a pooled image, as in a squeeze-and-excitation block

    The views before and after the dense layers go, and the tensor stays an image throughout.
    """
    shape = root.output.shape
    if shape[2:] != (1, 1) or rows.shape[-1:] != shape[1:2] or rows.elem_type != TensorProto.FLOAT:
        return None
    layers: list[tuple[Node, Value | None]] = []
    while (node := made_by(rows, *_ON_CHANNELS)) and len(rows.uses) == 1 and node.graph is root.graph:
        constants = [value for value in node.inputs if value and value.const]
        variables = [value for value in node.inputs if value and not value.const]
        require(len(variables) == 1 and (node.op == "Add" or variables[0] is node.inputs[0]), "a weight is computed")
        layers.insert(0, (node, constants[0] if constants else None))
        rows = variables[0]
    x = _as_pixel(op, rows, (shape[0], *rows.shape[-1:], 1, 1))
    require(any(node.op in ("Gemm", "MatMul") for node, _ in layers), "there is no product")
    for node, constant in layers:
        if constant is None:
            x = op.rebuild(node, x)
        elif node.op == "Add":
            x = op.Add(x, _column(op, constant))
        else:
            plain = constant.rank == 2 and not node.attrs.get("transA")
            require(plain and node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1, "the product is not plain")
            matrix = constant if node.attrs.get("transB") else op.Transpose(constant)
            x = op.Conv(x, require_constant(op.Unsqueeze(matrix, axes=[2, 3])), kernel_shape=[1, 1])
            x = op.Add(x, _column(op, bias)) if (bias := node.input(2)) else x
    return x


def _as_pixel(op: Draft, rows: Value, shape: Shape) -> Value:
    """The rows as an image of one pixel, in this shape. Declines if that would take another node."""
    if (view := made_by(rows, *VIEWS)) and (x := view.inputs[0]) and x.shape == shape:
        # A Conv reads its weights again for each item of a batch. That is negligible only beside work on whole images.
        require(made_by(x, "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"), "the rows do not come from an image")
        return x
    mean = made_by(rows, "ReduceMean")
    if mean is None or len(rows.uses) > 1 or mean.graph is not op.graph:
        raise Declined("the rows do not come from an image")
    pixel: Value = op.rebuild(mean, *mean.inputs, keepdims=1)
    require(pixel.shape == shape, "the rows do not come from an image")
    return pixel


def _column(op: Draft, bias: Value) -> Value:
    require(set(bias.shape[:-1]) <= {1}, "the bias is not one row")
    return require_constant(op.Reshape(bias, [-1, 1, 1]))
