"""How each operator can hand an affine map on its result to its inputs.

`Conv(x, w, b) * s + t` is `Conv(x, w * s, b * s + t)`, and `Transpose(x) * s` is `Transpose(x * s)`. A map that
reaches only constants this way costs nothing at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.affine import Affine, channel_values, is_inference, largest_shift
from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by
from onnxwright.errors import require
from onnxwright.ir import Array, Node, Value
from onnxwright.ops.element_types import epsilon
from onnxwright.ops.traits import NORMALIZATIONS, TRAILING_NORMALIZATIONS, VIEWS

Route: TypeAlias = dict[int, Affine]
"""The map that each input must take, by index. An input that is omitted, such as a bias, counts as zeros."""
Router: TypeAlias = Callable[[Context, Node, Value, Affine], Iterator[Route]]
"""Yields the ways in which a node's inputs can take over a map on one of its outputs, the best first."""

ROUTERS: dict[str, Router] = {}

_MAX_SPREAD = 1 << 18


def _routes(*ops: str) -> Callable[[Router], Router]:
    def register(router: Router) -> Router:
        ROUTERS.update(dict.fromkeys(ops, router))
        return router

    return register


def _factors(node: Node) -> list[int]:
    """The operands that may take a scale, constants first. In float16 only constants do, as others could overflow."""
    constants = [index for index in (1, 0) if node.operand(index).const]
    others = [index for index in (0, 1) if index not in constants]
    return constants if node.output.elem_type == TensorProto.FLOAT16 else constants + others


@_routes("Conv", "ConvTranspose")
def _convolution(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.axis not in (0, 1 - y.rank):
        return
    weights = node.operand(1)
    scale = affine.linear.along(-y.rank)
    if node.op == "ConvTranspose" and affine.axis:
        if weights.const is None:
            return
        scale = Affine.of(across_groups(affine.scale, weights.const.shape, context.get(node, "group")))
    yield {1: scale, 2: affine.along(-1)}


def across_groups(values: Array, shape: tuple[int, ...], groups: int) -> Array:
    """Spread a value for each channel over convolution weights whose axis 1 holds the channels of one group."""
    require(groups == 1 or shape[0] * shape[1] <= _MAX_SPREAD, "the factors would be as large as a weight")
    rows = values.reshape(groups, shape[1], *[1] * (len(shape) - 2))
    return rows if groups == 1 else np.repeat(rows, shape[0] // groups, axis=0)


@_routes("Gemm")
def _gemm(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.axis in (0, -1) and (beta := context.get(node, "beta")):
        scale = affine.linear.along(-2 if context.get(node, "transB") else -1)
        yield {1: scale, 2: Affine(affine.scale, affine.shift / beta)}


@_routes("MatMul")
def _matmul(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    ranks = [node.operand(index).rank for index in (0, 1)]
    if affine.shifts:
        # The product gains a bias. Above rank 2 that takes an `Add`, so it pays only if the map also scales.
        if affine.axis in (0, -1) and ranks[1] == 2 and (ranks[0] == 2 or affine.scales):
            yield {1: affine.linear, 2: affine}
    elif not affine.axis or (affine.axis >= -2 and min(ranks) >= 2):
        contracted = (-1, -2)
        yield from ({index: affine} for index in _factors(node) if affine.axis != contracted[index])


@_routes("Mul", "Div")
def _product(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.shifts or (_has_scalar_factor(node) and context.target.fuses(node)):
        return
    for index in _factors(node):
        if node.op == "Mul" or index == 0:
            yield {index: affine}
        elif affine.scale.all():
            yield {1: Affine.of(1 / affine.scale)}


def _has_scalar_factor(node: Node) -> bool:
    return any(value and value.const and set(value.const.shape) <= {1} for value in node.inputs)


@_routes("Add", "Sub")
def _sum(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    for index in (1, 0):
        term = channel_values(node.inputs[index])
        if term is not None and _joins_term(term, affine, y, is_bias=bool(made_by(node.inputs[1 - index], "MatMul"))):
            shift = -affine.shift if node.op == "Sub" and index else affine.shift
            yield {index: Affine(affine.scale, shift), 1 - index: affine.linear}
        if term is not None:
            return
    if _scales_terms(y, affine):
        yield {0: affine, 1: affine}


def _joins_term(term: Array, affine: Affine, y: Value, is_bias: bool) -> bool:
    """Whether the map may be merged with a constant term without losing what that term is there for.

    In `(1 - p) + 1e-9` the small shift keeps a logarithm finite, and in `(x - 100) * 500` the term cancels a mean.
    """
    sizes, shift = abs(term) * np.maximum(abs(affine.scale), 1), abs(affine.shift)
    if not sizes.max() <= largest_shift(y.elem_type):
        return False
    return is_bias or bool(np.all((shift == 0) | (shift >= 64 * epsilon(y.elem_type) * abs(term * affine.scale))))


def _scales_terms(y: Value, affine: Affine) -> bool:
    """Whether the terms of a sum can take the map. In float16 they could overflow where the sum does not."""
    return not affine.shifts and (y.elem_type != TensorProto.FLOAT16 or abs(affine.scale).max() <= 1)


@_routes("Neg")
def _negation(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    yield {0: Affine(affine.scale, -affine.shift)}


@_routes("Relu", "LeakyRelu", "PRelu", "MaxPool", "GlobalMaxPool")
def _positively_homogeneous(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    fits = "Pool" not in node.op or (affine.axis in (0, 1 - y.rank) and len(node.outputs) == 1)
    if fits and not affine.shifts and (affine.scale > 0).all():
        yield {0: affine}


@_routes("AveragePool", "GlobalAveragePool")
def _average(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if _scales_terms(y, affine) and affine.axis in (0, 1 - y.rank):
        yield {0: affine}


@_routes(*NORMALIZATIONS - TRAILING_NORMALIZATIONS)
def _channel_normalization(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    by_channel = y.rank > 1 and node.operand(1).shape == y.shape[1:2]
    if by_channel and affine.axis in (0, 1 - y.rank) and is_inference(node):
        yield {1: affine.linear.along(-1), 2: affine.along(-1)}


@_routes(*TRAILING_NORMALIZATIONS)
def _layer_normalization(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.axis not in (0, -1) or node.operand(1).shape != y.shape[-1:]:
        return
    if node.op == "LayerNormalization":
        yield {1: affine.linear, 2: affine}
    elif not affine.shifts:
        yield {1: affine}


@_routes(*VIEWS)
def _view(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if moved := affine.viewed(y.shape, node.operand().shape):
        yield {0: moved}


@_routes("Transpose")
def _transpose(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    yield {0: affine.transposed(np.argsort(context.get(node, "perm")).tolist())}


@_routes("Slice")
def _slice(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.axis:
        axes = context.get(node, "axes")
        if axes is None or affine.axis + y.rank in axes:
            return
    yield {0: affine}


@_routes("Gather")
def _gather(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if -affine.axis < node.operand().rank - context.get(node, "axis"):
        yield {0: affine}


@_routes("Concat")
def _concat(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    if affine.axis + y.rank != context.get(node, "axis"):
        yield dict.fromkeys(range(len(node.inputs)), affine)


@_routes("Split")
def _split(context: Context, node: Node, y: Value, affine: Affine) -> Iterator[Route]:
    """One piece takes the map, and the other pieces take the identity."""
    axis = context.get(node, "axis") - y.rank
    sizes = [size for piece in node.outputs if piece and isinstance(size := piece.shape[axis], int) and size]
    if affine.axis in (0, axis) and len(sizes) == len(node.outputs):
        maps = [affine if piece is y else Affine.of() for piece in node.outputs]
        parts = ([np.resize(map_[part], size) for map_, size in zip(maps, sizes)] for part in (0, 1))
        yield {0: Affine(*map(np.concatenate, parts)).along(axis)}
