"""The operator versions that change a node's spelling or meaning, each with what keeps the old results.

Any other version only accepts more. A test holds that claim against onnx's schemas.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.parameters import elements
from onnxwright.errors import Declined
from onnxwright.ir import Node, Value, dtype_of
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.spelling import MOVED
from onnxwright.ops.traits import REDUCTIONS
from onnxwright.rewrite import Draft, require
from onnxwright.rules.opset.respelling import Respelling

Outputs: TypeAlias = Sequence[Value | None] | None
"""What replaces a node's first outputs, or None if it can stay."""
Upgrade: TypeAlias = Callable[[Respelling, Node], Outputs]

UPGRADES: dict[str, tuple[tuple[int, ...], Upgrade]] = {}
"""By operator: the versions that matter, and the function that takes a node across any number of them."""


def _upgrades(**versions: int | tuple[int, ...]) -> Callable[[Upgrade], Upgrade]:
    def register(upgrade: Upgrade) -> Upgrade:
        for op_type, given in versions.items():
            UPGRADES[op_type] = (given,) if isinstance(given, int) else given, upgrade
        return upgrade

    return register


@_upgrades(Slice=10, Squeeze=13, TopK=10, Unsqueeze=13)
def _move_attributes(op: Respelling, node: Node) -> Outputs:
    if node.op == "Squeeze" and not node.attrs.get("axes"):
        return op.rebuild(node, axes=None)
    return op.rebuild(node)


@_upgrades(ReduceLogSum=(18, 28), ReduceLogSumExp=(18, 28))
@_upgrades(**{name: MOVED[name]["axes"].since for name in REDUCTIONS})
def _reduction(op: Respelling, node: Node) -> Outputs:
    if node.op in ("ReduceLogSum", "ReduceLogSumExp") and op.crosses(28):
        _floats_only(op, node)
    return op.rebuild(node, axes=node.attrs["axes"] or None) if "axes" in node.attrs else None


@_upgrades(Erf=13)
def _floats_only(op: Respelling, node: Node) -> Outputs:
    schema, elem_type = find_schema(node.op, op.new), op.type_of(node.inputs[0]).elem_type
    require(not elem_type or (schema and elem_type in schema.inputs[0].elem_types), "it takes integers no more")
    return None


@_upgrades(Clip=11, Pad=11)
def _move_numbers(op: Respelling, node: Node) -> Outputs:
    """Float attributes become inputs of the data's type."""
    names = [name for name in ("min", "max", "value") if name in node.attrs]
    elem_type = op.type_of(node.inputs[0]).elem_type if names else 0
    require(elem_type or not names, "the element type of its input is not known")
    with np.errstate(over="ignore"):
        numbers: dict[str, Any] = {name: np.asarray(node.attrs[name]).astype(dtype_of(elem_type)) for name in names}
    return op.rebuild(node, **numbers)


@_upgrades(Split=(13, 18))
def _split(op: Respelling, node: Node) -> Outputs:
    x, count = node.inputs[0], len(node.outputs)
    if node.attrs.get("split"):
        return op.rebuild(node)
    if node.input(1) is not None:
        return None
    if op.new < 18:
        return op.rebuild(node, split=None)
    axis, shape = op.get(node, "axis"), op.type_of(x).shape
    if shape and -len(shape) <= axis < len(shape) and op.is_never_zero(shape[axis]):
        return op.rebuild(node, split=None, num_outputs=count)
    # With `num_outputs`, a runtime may refuse an empty axis.
    return op.rebuild(node, split=op.Expand(op.Div(op.Gather(op.Shape(x), [axis]), np.int64(count)), [count]))


@_upgrades(Softmax=13, LogSoftmax=13, Hardmax=13)
def _softmax(op: Respelling, node: Node) -> Outputs:
    """The old ones work on all axes from `axis` on, as one."""
    x, axis = node.inputs[0], op.get(node, "axis")
    if axis == -1:
        return None
    if shape := op.type_of(x).shape:
        long_axes = [index for index in range(len(shape))[axis:] if shape[index] != 1]
        if len(long_axes) <= 1:
            return op.rebuild(node, axis=long_axes[0] if long_axes else axis)
    return [_reshape_like(op, op.rebuild(node, op.Flatten(x, axis=axis), axis=1)[0], x)]


def _reshape_like(op: Respelling, flat: Value | None, x: Value | None) -> Value:
    if op.new >= 14:
        return op.Reshape(flat, op.Shape(x), allowzero=1)
    shape = op.type_of(x).shape
    if shape is None:
        raise Declined("the rank of its input is not known, which matters below opset 14")
    return op.Reshape(flat if all(map(op.is_never_zero, shape)) else emptied(op, flat, len(shape)), op.Shape(x))


def emptied(op: Respelling | Draft, x: Value | None, rank: int) -> Value:
    """The elements of `x` on so many axes, which all have the size 0 if there are none.

    A `Reshape` that takes a size of 0 for a copy of the input's then gets it right.
    """
    any_elements = op.Cast(op.Cast(op.Size(x), to=TensorProto.BOOL), to=TensorProto.INT64)
    return op.Tile(op.Reshape(x, [-1] + [1] * (rank - 1)), op.Expand(any_elements, [rank]))


@_upgrades(BatchNormalization=(9, 14))
def _batch_normalization(op: Respelling, node: Node) -> Outputs:
    is_spatial = node.attrs.get("spatial", 1)
    if any(node.outputs[1:]):  # That is how the old ones say that they train.
        require(is_spatial, "it trains with spatial=0")
        if op.new < 14:
            return op.rebuild(node, spatial=None)
        require(not any(value and value.uses for value in node.outputs[3:]), "its saved mean or variance is read")
        return op.rebuild(node, outputs=3, spatial=None, training_mode=1)
    if is_spatial:
        return op.rebuild(node, outputs=1, spatial=None) if "spatial" in node.attrs or node.outputs[1:] else None
    x, *statistics = node.inputs
    flat = op.rebuild(node, op.Flatten(x), *[op.Reshape(value, [-1]) for value in statistics], outputs=1, spatial=None)
    return [_reshape_like(op, flat[0], x)]


@_upgrades(Dropout=(10, 12))
def _dropout(op: Respelling, node: Node) -> Outputs:
    require(
        not any(value and value.uses for value in node.outputs[1:]), "its mask is read, which later opsets redefine"
    )
    return op.rebuild(node, outputs=1, ratio=None) if op.new >= 12 else op.rebuild(node, outputs=1)


@_upgrades(Upsample=(9, 10), Resize=(11, 13))
def _resize(op: Respelling, node: Node) -> Outputs:
    if op.old >= 11:
        return _resize_from_11(op, node)
    x, scales = node.inputs[0], node.input(1) or np.float32(node.attrs["scales"])
    if op.new <= 10:
        return op.rebuild(node, x, scales, op_type="Resize" if op.new == 10 else "", scales=None)
    region = np.zeros(0, np.float32) if op.new < 13 else None
    keywords = {"scales": None, "coordinate_transformation_mode": "asymmetric"}

    def resized(x: Value | None, scales: object, rounding: str) -> Sequence[Value | None]:
        return op.rebuild(node, x, region, scales, op_type="Resize", outputs=1, nearest_mode=rounding, **keywords)

    # As runtimes implement it, the nearest neighbour of opset 10 is the lower one where an axis grows, else the upper.
    known = scales.const.array() if isinstance(scales, Value) and scales.const else None
    if node.op == "Upsample" or op.get(node, "mode") != "nearest" or (known is not None and (known >= 1).all()):
        return resized(x, scales, "floor")
    if known is not None and (known <= 1).all():
        return resized(x, scales, "ceil")
    shrunk = op.Resize(x, region, op.Min(scales, np.float32(1)), nearest_mode="ceil", **keywords)
    return resized(shrunk, op.Max(scales, np.float32(1)), "floor")


def _resize_from_11(op: Respelling, node: Node) -> Outputs:
    """What was given as an empty tensor is omitted now, and one coordinate mode is gone."""
    inputs = [None if value and value.const and value.const.shape == (0,) else value for value in node.inputs]
    if node.input(3):
        inputs[2] = None
    if op.get(node, "coordinate_transformation_mode") != "tf_half_pixel_for_nn":
        return op.rebuild(node, *inputs) if inputs != node.inputs else None
    is_floor = (op.get(node, "mode"), op.get(node, "nearest_mode")) == ("nearest", "floor")
    require(is_floor, "tf_half_pixel_for_nn is gone, and only has an equivalent with nearest_mode=floor")
    x, scales, sizes = node.operand(), inputs[2], node.input(3)
    factors = scales and elements(scales)
    if not factors or any(factor % 1 for factor in factors):
        return [_gather_nearest(op, x, scales, sizes)]
    # The two modes differ by a half, and floor(x + 1/2) rounds x with halves going up. Runtimes break near ties in
    # other ways, but with whole factors no centre comes near a border.
    return op.rebuild(node, *inputs, coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")


def _gather_nearest(op: Respelling, x: Value, scales: Value | None, sizes: Value | None) -> Value:
    """Place `i` of each axis gets the element at `floor((i + 1/2) / scale)`, computed in float32 as runtimes do."""
    shape, half, one = op.type_of(x).shape, np.float32(0.5), np.float32(1)
    if shape is None:
        raise Declined("the rank of its input is not known")
    given = elements(scales) if scales else op.type_of(sizes).values
    unchanged = (1,) * len(shape) if scales else shape
    lengths = op.Cast(op.Shape(x), to=TensorProto.FLOAT)
    counts = op.Floor(op.Mul(lengths, scales)) if scales else op.Cast(sizes, to=TensorProto.FLOAT)
    ratios = scales or op.Div(counts, lengths)
    for axis in range(len(shape)):
        if not given or given[axis] != unchanged[axis]:
            length, count, ratio = (op.Gather(vector, np.int64(axis)) for vector in (lengths, counts, ratios))
            places = op.Min(op.Floor(op.Div(op.Range(half, count, one), ratio)), op.Sub(length, one))
            x = op.Gather(x, op.Cast(places, to=TensorProto.INT64), axis=axis)
    return x


@_upgrades(Scatter=11)
def _scatter(op: Respelling, node: Node) -> Outputs:
    return op.rebuild(node, op_type="ScatterElements")


@_upgrades(Scan=9)
def _scan(op: Respelling, node: Node) -> Outputs:
    raise Declined("the Scan of opset 8 runs over a batch, and later ones do not")


@_upgrades(RoiAlign=16)
def _roi_align(op: Respelling, node: Node) -> Outputs:
    return op.rebuild(node, coordinate_transformation_mode="output_half_pixel")


@_upgrades(DFT=20)
def _dft(op: Respelling, node: Node) -> Outputs:
    return op.rebuild(node, axis=op.get(node, "axis"))


@_upgrades(GridSample=20)
def _grid_sample(op: Respelling, node: Node) -> Outputs:
    return op.rebuild(node, mode=op.get(node, "mode").removeprefix("bi"))


@_upgrades(GroupNormalization=21)
def _group_normalization(op: Respelling, node: Node) -> Outputs:
    """Scale and bias were given for each group, and now for each channel."""
    x, *per_group = node.inputs
    group_size = op.Div(op.Shape(x, start=1, end=2), np.int64(node.attrs["num_groups"]))
    per_channel = [op.Reshape(op.Expand(op.Unsqueeze(value, axes=[1]), group_size), [-1]) for value in per_group]
    is_double = op.type_of(x).elem_type == TensorProto.DOUBLE
    return op.rebuild(node, x, *per_channel, stash_type=TensorProto.DOUBLE if is_double else None)


@_upgrades(Cast=24, CastLike=24)
def _cast(op: Respelling, node: Node) -> Outputs:
    to = node.attrs.get("to") or op.type_of(node.input(1)).elem_type
    has_no_infinity = to in (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
    require(not (has_no_infinity and op.get(node, "saturate")), "it makes NaN of an infinity, and later ones saturate")
    return None


@_upgrades(Attention=24)
def _attention(op: Respelling, node: Node) -> Outputs:
    if (mask := node.input(3)) and (op.type_of(mask).shape or ())[-1:] == (1,):
        keys = op.type_of(node.inputs[1]).shape
        require(keys and keys[-2] == 1 and not node.input(4), "its mask is broadcast over the keys, and later padded")
    return None


@_upgrades(HammingWindow=29)
def _hamming_window(op: Respelling, node: Node) -> Outputs:
    return op.rebuild(node, alpha=25 / 46, beta=21 / 46)
