"""Constant scales and shifts, folded into the weights before or after them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.affine import (
    AFFINE_OPS,
    MAX_GAIN,
    Affine,
    affine_chain,
    largest_mean,
    read_affine,
)
from onnxwright.analysis.affine_routes import ROUTERS, Route, across_groups
from onnxwright.analysis.neighbours import made_by, only_reader, serves_only
from onnxwright.ops.element_types import epsilon
from onnxwright.ops.traits import VIEWS, any_of
from onnxwright.rewrite import Const, Declined, Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.matcher import CONSTANT, Outline
from onnxwright.rewrite.weights import apply_affine, constant_in_range, require_constant

_MAX_VISITS = 48
_MAX_READERS = 3
"""The most readers that a rescaled value may have. A rotary embedding reads its input three times."""


class _UpstreamFold:
    """Searches upstream for constants that can take over an affine map, and rebuilds the nodes on the way."""

    def __init__(self, op: Draft) -> None:
        self._op = op
        self._visits = 0
        self._steps: dict[Node, tuple[Value, Affine, Route]] = {}
        """The nodes to rebuild, in order, each with its changed output, the map on that, and the maps on its inputs."""

    def reaches_constants(self, value: Value | None, affine: Affine) -> bool:
        if value is None:
            return True
        if value.const is not None:
            return value.const.is_small or len(value.uses) == 1
        node, self._visits = value.producer, self._visits + 1
        if node is None or node.op not in ROUTERS or node.graph is not self._op.graph or value.type.shape is None:
            return False
        if node in self._steps:
            return self._steps[node][0] is value and self._steps[node][1].equals(affine)
        if self._visits > _MAX_VISITS or len(value.uses) > _MAX_READERS:
            return False
        if node.op != "Split" and value is not node.outputs[0]:
            return False
        if affine.axis and (value.rank < -affine.axis or value.shape[affine.axis] != affine.scale.size):
            return False
        before = dict(self._steps)
        for route in ROUTERS[node.op](self._op, node, value, affine):
            changes = {index: map_ for index, map_ in route.items() if map_ is affine or map_.scales or map_.shifts}
            if all(self.reaches_constants(node.input(index), map_) for index, map_ in changes.items()):
                self._steps[node] = value, affine, changes
                return True
            self._steps = dict(before)
        return False

    def is_private(self, root: Node) -> bool:
        """Whether each changed value is read only by nodes that are rebuilt for that change."""
        for value, _, _ in self._steps.values():
            for reader in value.uses:
                route = self._steps[reader][2] if reader in self._steps else {}
                expected = [index in route for index, read in enumerate(reader.inputs) if read is value]
                if reader is not root and not all(expected):
                    return False
        return True

    def rebuild(self) -> tuple[dict[Value, Value], dict[Value, Value]]:
        """Returns the replacements of the changed values, and those of the rebuilt nodes' other outputs."""
        op = self._op
        changed: dict[Value, Value] = {}
        same: dict[Value, Value] = {}
        for node, (value, _, route) in self._steps.items():
            inputs = [read and same.get(read, read) for read in node.inputs]
            inputs += [None] * (max(route, default=0) + 1 - len(inputs))
            for index, affine in route.items():
                old = node.input(index)
                if old is None:
                    inputs[index] = _new_bias(op, node, affine)
                else:
                    inputs[index] = apply_affine(op, old, affine) if old.const else changed[old]
            if node.op != "MatMul" or len(inputs) == 2:
                results = op.rebuild_all(node, *inputs)
            else:
                results = (op.Gemm(*inputs) if value.rank == 2 else op.Add(op.rebuild(node, *inputs[:2]), inputs[2]),)
            for old, new in zip(node.outputs, results):
                if old is not None:
                    (changed if old is value else same)[old] = new
        return changed, same


def _new_bias(op: Draft, node: Node, affine: Affine) -> Value | None:
    if not affine.shifts:
        return None
    channels = node.output.shape[1 if node.op.startswith("Conv") else -1]
    if not isinstance(channels, int):
        raise Declined("the number of channels is not known")
    return constant_in_range(op, np.broadcast_to(affine.shift, channels), node.output.elem_type)


_STOP_A_SHIFT = frozenset({"Div", "LeakyRelu", "MatMul", "Mul", "PRelu", "Relu"})


def _may_be_absorbed(outline: Outline) -> bool:
    op, *origins = outline
    sources = origins[:1] if op == "BatchNormalization" else [origin for origin in origins if origin != CONSTANT]
    if op not in AFFINE_OPS or len(sources) != 1:
        return False
    return sources[0] in ROUTERS and not (op == "Add" and sources[0] in _STOP_A_SHIFT)


@pattern(_may_be_absorbed, opset=7, rounds=True, flips_zero=True)
def fold_affine_into_producer(op: Draft, root: Node) -> dict[Value, Value] | None:
    """f(x, w, b) * s + t = f(x, w * s, b * s + t), also through views, transposes and other operators that let it pass

    The step then costs nothing at run time. It may be a `Mul`, `Div`, `Add`, `Sub`, `Neg` or `BatchNormalization` whose
    constants vary along at most one axis.
    """
    source = next(value for value in root.inputs if value and not value.const)
    require(len(source.uses) == 1, "an inner value has another consumer")
    require(not op.target.fuses(root), "the target fuses the formula that it ends")
    step = read_affine(op, root)
    if step is None or not (step[1].scales or step[1].shifts):
        return None
    fold = _UpstreamFold(op)
    require(fold.reaches_constants(*step), "no constant can take it over")
    require(fold.is_private(root), "an inner value has another consumer")
    require(abs(step[1].scale).max() <= MAX_GAIN, "the scale would magnify the change in rounding")
    changed, same = fold.rebuild()
    return {root.output: changed[source], **same}


_BEFORE = f"{any_of({*AFFINE_OPS, *VIEWS, 'Transpose'})}(_, ...)"


@pattern(f"(Conv | ConvTranspose | Gemm | MatMul)(read := {_BEFORE}, w, ...)", opset=7, rounds=True, stage=Stage.LATE)
def fold_affine_into_consumer(op: Draft, root: Node, read: Value, w: Const) -> Value | None:
    """f(x * s + t, w, b) = f(x, w * s, b + f(t, w)), also through views and transposes

    If the operator pads with zeros, those must not be shifted, so only the scale moves: `f(x * s + t, w) = f(x + t / s,
    w * s)`.
    """
    moves: list[Node] = []
    while (move := made_by(read, "Transpose", *VIEWS)) and serves_only(move, root) and move.inputs[0]:
        moves.insert(0, move)
        read = move.inputs[0]
    x, affine, count = affine_chain(op, read, root)
    if not count or w.rank < 2 or (root.op == "Gemm" and op.get(root, "transA")):
        return None
    if affine.shifts and not _takes_shift(op, root, w, affine, count):
        require(count > 1 and affine.scale.all() and x.elem_type != TensorProto.FLOAT16, "the shift has to stay")
        x, affine = op.Add(x, constant_in_range(op, affine.shift / affine.scale, x.elem_type)), affine.linear
    for move in moves:
        moved = (
            affine.transposed(op.get(move, "perm"))
            if move.op == "Transpose"
            else affine.viewed(x.shape, move.output.shape)
        )
        if moved is None:
            raise Declined("a view splits the channels")
        x, affine = op.rebuild(move, x, *move.inputs[1:]), moved
    return _with_input_map(op, root, x, w, affine)


def _takes_shift(op: Draft, root: Node, w: Value, affine: Affine, count: int) -> bool:
    if abs(affine.shift).max() > largest_mean(root.output.elem_type):
        return False
    if root.op == "MatMul":
        reader = only_reader(root.output)
        has_bias = reader is not None and reader.op == "Add" and read_affine(op, reader) is not None
        return has_bias or (count > 1 and op.proves_ge(2 * w.shape[-2], w.shape[-1]))
    if root.op == "ConvTranspose" or ((bias := root.input(2)) and bias.const is None):
        return False
    if root.op == "Gemm":
        return bool(op.get(root, "beta"))
    return op.get(root, "auto_pad") in ("NOTSET", "VALID") and not any(root.attrs.get("pads", ()))


def _with_input_map(op: Draft, root: Node, x: Value, w: Value, affine: Affine) -> Value:
    """Rebuilds the product or convolution to read `x`, with the map folded into its weights and bias."""
    require(affine.axis in (0, 1 - x.rank if root.op.startswith("Conv") else -1), "it varies along another axis")
    summed: Sequence[int]
    if root.op == "Conv":
        summed = range(1, w.rank)
        if affine.axis:
            affine = Affine(*(across_groups(part, w.tensor.shape, op.get(root, "group")) for part in affine))
    else:
        summed = [0 if root.op == "ConvTranspose" else w.rank - 1 if root.attrs.get("transB") else w.rank - 2]
        affine = affine.along(summed[0] - w.rank)
    weights, bias = apply_affine(op, w, affine.linear), root.input(2)
    if not affine.shifts:
        return op.rebuild(root, x, weights, bias)
    require(root.op == "Conv" or w.rank == 2, "the weights are a batch of matrices")
    gain = op.get(root, "alpha") / op.get(root, "beta") if root.op == "Gemm" else 1
    wide = op.Cast(w, to=TensorProto.FLOAT) if w.elem_type == TensorProto.FLOAT16 else w
    response = op.ReduceSum(
        apply_affine(op, require_constant(wide), Affine.of(affine.shift * gain)), axes=list(summed), keepdims=0
    )
    values = require_constant(response).tensor.array()
    require(np.isfinite(values).all(), "a weight is not finite")
    response = response if wide is w else constant_in_range(op, values, w.elem_type)
    if root.op == "MatMul":
        return op.Add(op.rebuild(root, x, weights), response)
    return op.rebuild(root, x, weights, require_constant(op.Add(bias, response) if bias else response))


@pattern("(MatMul | Mul)(left := (Mul | Div)(_, _), right := (Mul | Div)(_, _))", opset=7, rounds=True)
def merge_product_scales(op: Draft, root: Node, left: Node, right: Node) -> Value | None:
    """(a * s) @ (b * t) = (a * st) @ b, and likewise for an element-wise product"""
    first = read_affine(op, left)
    second = first and read_affine(op, right)
    if first is None or second is None or left is right or first[1].axis or second[1].axis:
        return None
    require(root.output.elem_type != TensorProto.FLOAT16, "a factor could leave the range of float16")
    scale = first[1].scale * second[1].scale
    require(abs(scale) <= MAX_GAIN, "one factor could overflow with both scales")
    return op.rebuild(root, op.Mul(first[0], constant_in_range(op, scale, root.output.elem_type)), second[0])


@pattern("BatchNormalization(x, ...)", opset=7, rounds=True, flips_zero=True)
def remove_neutral_batch_norm(op: Draft, root: Node, x: Value) -> Value | None:
    """BatchNormalization(x) = x, where it scales by 1 and shifts by 0"""
    step = read_affine(op, root)
    if step is None or step[1].shifts or (abs(step[1].scale - 1) > epsilon(x.elem_type) / 2).any():
        return None
    return x
