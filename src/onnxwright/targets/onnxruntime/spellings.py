"""Spellings that keep onnxruntime on its fast kernels, or away from a defect."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.affine import affine_chain, largest_mean
from onnxwright.analysis.parameters import scalar
from onnxwright.errors import Declined, require
from onnxwright.ir import Node
from onnxwright.ops.element_types import IEEE_FLOATS, float_limits
from onnxwright.ops.traits import POOLS, any_of
from onnxwright.rewrite import Const, Draft, Rule, Stage, Value, pattern
from onnxwright.rewrite.weights import constant_in_range
from onnxwright.targets.onnxruntime import detours
from onnxwright.targets.onnxruntime.behaviour import QUANTIZED_THROUGH, moves_dequantized_int8


@pattern(
    "(Add | Sub)((Mul | Div)(_, _), c)", "(Mul | Div)((Add | Sub)(_, _), c)", opset=9, rounds=True, stage=Stage.LATE
)
def affine_as_batch_norm(op: Draft, root: Node, c: Const) -> Value | None:
    """x * s + t = BatchNormalization(x) before a convolution or pool: one pass, in the runtime's own layout"""
    y = root.output
    if (
        not any((node.op == "Conv" or node.op in POOLS) and node.inputs[0] is y for node in y.uses)
        or c.elem_type != TensorProto.FLOAT
    ):
        return None
    x, affine, count = affine_chain(op, root.output, root)
    if count < 2 or x.rank < 3 or affine.axis not in (0, 1 - x.rank):
        return None
    channels = x.shape[1]
    if not isinstance(channels, int) or not channels:
        raise Declined("the number of channels is not known")
    require(abs(affine.shift).max() <= largest_mean(x.elem_type), "the shift cancels a large mean")
    vectors = [constant_in_range(op, np.full(channels, np.ravel(part)), x.elem_type) for part in (*affine, 0.0, 1.0)]
    return op.BatchNormalization(x, *vectors, epsilon=0.0)


@pattern("ReduceMean(x, ..., axes=[2, 3], keepdims=1)", opset=7, rounds=True, stage=Stage.LATE)
def mean_as_global_pool(op: Draft, root: Node, x: Value) -> Value:
    """ReduceMean(x) over an image = GlobalAveragePool(x) before a Conv, where onnxruntime keeps its blocked layout"""
    require(x.rank == 4 and x.elem_type == TensorProto.FLOAT, "it is no float image")
    require(any(node.op == "Conv" for node in root.output.uses), "no convolution follows")
    require(all(op.proves_ge(size, 1) for size in x.shape[1:]), "the image may be empty")
    return op.GlobalAveragePool(x)


@pattern("Expand(x, _)")
def empty_by_slicing(op: Draft, root: Node, x: Value) -> Value | None:
    """Expand(x) = Slice(x), where it only takes axes from 1 to 0

    With its optimizations on, onnxruntime drops such an `Expand`, as if it did nothing.
    """
    shape = root.output.shape
    if 0 not in shape or len(shape) != x.rank:
        return None
    axes = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    require(axes and all(shape[axis] == 0 for axis in axes), "another axis grows")
    return op.Slice(x, starts=[0] * len(axes), ends=[0] * len(axes), axes=axes)


@pattern(
    f"{any_of(QUANTIZED_THROUGH)}(source := DequantizeLinear(q, scale, zero, ...), ...)",
    opset=21,
    shared=True,
    stage=Stage.TARGET,
)
def requantize_moved_int8(
    op: Draft, root: Node, source: Node, q: Value, scale: Const, zero: Const | None
) -> Value | None:
    """view(DequantizeLinear(q)) = the same, quantized and dequantized again with the same steps

    onnxruntime would add that pair itself, in a form that it then cannot load. Each number is on a step already.
    """
    if q.const or not moves_dequantized_int8(root) or all(node.op == "QuantizeLinear" for node in root.output.uses):
        return None
    step, y = scalar(scale), root.output
    require(step is not None and y.elem_type == scale.elem_type, "there is not one scale, in the type of the result")
    require(y.elem_type in IEEE_FLOATS and 255 * abs(step) < float_limits(y.elem_type).max, "a step may overflow")
    require(step or not op.exact, "with a scale of 0, the sign of a zero may change")
    origin = zero or op.constant(np.zeros(scale.tensor.shape, np.int8))
    moved = op.rebuild_all(root, *root.inputs)[0]
    return op.rebuild(source, op.QuantizeLinear(moved, scale, origin), scale, origin)


RULES: dict[str, list[Rule]] = {
    "affine steps as normalizations": [affine_as_batch_norm],
    "means as pools": [mean_as_global_pool],
    "": [empty_by_slicing, requantize_moved_int8, *detours.RULES],
}
