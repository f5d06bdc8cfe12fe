"""Finds the nodes whose weights can be quantized, and sees each weight as a matrix.

A matrix has a column for each output channel, and a row for each term that the channel sums. The columns of an
embedding table are its entries. So a table and the product that is tied to it have the same matrix.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from math import prod

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by, only_reader, other_operand, read_by
from onnxwright.analysis.sensitivity import reaches_discontinuity
from onnxwright.errors import Declined, LimitError
from onnxwright.ir import Model, Node, Tensor, Value
from onnxwright.ops.element_types import UP_TO_FLOAT32
from onnxwright.ops.recipes import sample_key
from onnxwright.ops.recipes.algebra import cast, reshape, transpose
from onnxwright.ops.recipes.blocks import BoxReader, cut, whole
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.ops.traits import MOVES_DATA, PRODUCTS, QUANTIZED, TRAILING_NORMALIZATIONS
from onnxwright.rewrite import Draft

_SMALL_BYTES = 4096
_MIN_SIDE = 8
"""A smaller or narrower matrix, such as that of a classifier with two classes, would lose accuracy and gain nothing."""
_MAX_TERMS = 1 << 17
"""A sum of more products could overflow 32 bits."""
_MAX_MAGNITUDE = 1e30
"""Beyond this a number is a mask's fill value, and the differences of two could overflow."""
_COMPARED_ELEMENTS = 1 << 21

_TABLE_READERS = ("Add", "Gather", "Resize", "Slice", "Sum")
_CHANNEL_AXES = {"ConvTranspose": 1, "GRU": 1, "LSTM": 1, "RNN": 1}


class LayerKind(Enum):
    PRODUCT = "product"
    """Activations times a matrix, as in `MatMul` or `Gemm`."""
    CONVOLUTION = "convolution"
    LOOKUP = "lookup"
    OTHER = "other"
    """The weight is only stored in integers. The node still computes in floats."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One use of a weight."""

    kind: LayerKind
    node: Node
    position: int
    """The index of the weight among the node's inputs."""
    weight: Tensor
    """The weight as the node reads it, which may be through a `Transpose` node."""
    order: tuple[int, ...]
    """The perm that orders the weight's axes as the matrix has them. The last two are input and output channels."""
    bias: Value | None = None
    adder: Node | None = None
    """The `Add` that applies the bias of a `MatMul`."""

    @property
    def key(self) -> tuple[str, int]:
        """Names the layer in any copy of the model."""
        return next(filter(None, self.node.outputs)).name, self.position

    @property
    def name(self) -> str:
        return self.node.name or self.key[0]

    @property
    def x(self) -> Value:
        """The activations of a product or a convolution."""
        return self.node.operand()

    @property
    def result(self) -> Value:
        return (self.adder or self.node).output

    @property
    def channel_axis(self) -> int:
        """The axis of the channels in the activations and in the result, counted from the end."""
        return 1 - len(self.order)

    @property
    def input_channels(self) -> int:
        return self.sizes[-2] * self.groups

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1)) if self.kind is LayerKind.CONVOLUTION else 1

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[axis] for axis in self.order)

    def matrix(self) -> Tensor:
        ordered = transpose(self.weight, self.order)
        return cast(reshape(ordered, (prod(self.sizes[:-1]), self.sizes[-1])), TensorProto.FLOAT)

    def as_read(self, matrix: Tensor) -> Tensor:
        """The inverse of `matrix`: gives a matrix the shape and the order of axes that the weight has."""
        return transpose(reshape(matrix, self.sizes), np.argsort(self.order).tolist())


@dataclass(eq=False)
class Weight:
    """A matrix that is stored once, whichever layers read it."""

    matrix: Tensor
    layers: list[Layer] = field(default_factory=list)

    def of_kind(self, *kinds: LayerKind) -> list[Layer]:
        return [layer for layer in self.layers if layer.kind in kinds]


def is_quantized(model: Model) -> bool:
    return any(node.op in QUANTIZED for node in model.graph.all_nodes())


def find_weights(model: Model) -> list[Weight]:
    """The weights to quantize, in the order of first use. In a quantized model, only the tables still in floats."""
    layers = [layer for node in model.graph.all_nodes() for layer in layers_of(node)]
    if is_quantized(model):
        tables = [layer for layer in layers if layer.kind is LayerKind.LOOKUP]
        layers = [table for table in tables if all(reader.op == "Gather" for reader in table.node.operand().uses)]
    weights: dict[Hashable, Weight] = {}
    # Products come first, so that a table can join the weight of the one that it is tied to.
    for layer in sorted(layers, key=lambda layer: layer.kind is LayerKind.LOOKUP):
        with suppress(LimitError):
            matrix = layer.matrix()
            if layer.kind is LayerKind.LOOKUP:
                matrix = next((other.matrix for other in weights.values() if _are_equal(other.matrix, matrix)), matrix)
            weights.setdefault(matrix.key(), Weight(matrix)).layers.append(layer)
    found = [weight for weight in weights.values() if _is_ordinary(weight.matrix)]
    return sorted(found, key=lambda weight: min(layer.node.order() for layer in weight.layers))


def layers_of(node: Node) -> Iterator[Layer]:
    if node.op not in PRODUCTS and node.op not in _TABLE_READERS:
        return
    is_constant = node.op != "Resize" and all(value.const for value in node.operands)
    if is_constant or any(_is_kept(value) for value in node.outputs if value):
        return
    for position, value in enumerate(node.inputs):
        turn = made_by(value, "Transpose")
        stored = turn.operand() if turn else value
        if stored and stored.const and stored.const.elem_type in UP_TO_FLOAT32 and not _is_kept(stored):
            weight, rank = stored.const, len(stored.const.shape)
            weight = transpose(weight, turn.attrs.get("perm", range(rank)[::-1])) if turn else weight
            if rank > 1 and 0 not in weight.shape and (layer := _read(node, position, weight)):
                yield layer


def _read(node: Node, position: int, weight: Tensor) -> Layer | None:
    shape, axes, bias = weight.shape, tuple(range(len(weight.shape))), node.input(2)
    # Even a small convolution counts, since the integers around it should not be interrupted.
    if node.op == "Conv" and position == 1 and (bias is None or bias.const) and prod(shape[1:]) <= _MAX_TERMS:
        return Layer(LayerKind.CONVOLUTION, node, position, weight, (*axes[2:], 1, 0), bias)
    if weight.nbytes <= _SMALL_BYTES or sorted(shape)[-2] < _MIN_SIDE:
        return None
    if node.op == "Gather":
        is_table = len(axes) == 2 and node.attrs.get("axis", 0) in (0, -2) and not reaches_discontinuity(node.output)
        return Layer(LayerKind.LOOKUP, node, position, weight, axes[::-1]) if is_table else None
    if node.op not in PRODUCTS:
        longest = max(axes, key=shape.__getitem__)
        order = (*axes[:longest], *axes[longest + 1 :], longest)
        return Layer(LayerKind.OTHER, node, position, weight, order) if _adds_positions(node) else None
    if node.op in ("MatMul", "Gemm") and position == 1 and len(axes) == 2 and not _is_irregular(node):
        order = axes[::-1] if node.attrs.get("transB") else axes
        adder = None if bias else _bias_adder(node.output, shape[order[1]])
        if shape[order[0]] <= _MAX_TERMS:
            bias = other_operand(adder, node.output) if adder else bias
            return Layer(LayerKind.PRODUCT, node, position, weight, order, bias, adder)
    if position > (1 if node.op == "Gemm" else 2):  # Biases and initial states.
        return None
    channel = axes[_CHANNEL_AXES.get(node.op, -1 if position else -2)]
    return Layer(LayerKind.OTHER, node, position, weight, (*[axis for axis in axes if axis != channel], channel))


def _adds_positions(node: Node) -> bool:
    """Whether its constant is added to what is then normalized, as position embeddings are and masks are not."""
    reader: Node | None = node
    while reader and (reader.op in MOVES_DATA or reader.op == "Resize"):
        reader = only_reader(reader.output)
    readers = reader.output.uses if reader and reader.op in ("Add", "Sum") else ()
    return any(after.op in TRAILING_NORMALIZATIONS or after.op == "ReduceMean" for after in readers)


def _is_kept(value: Value) -> bool:
    return any(not reader.outputs and reader is not reader.graph.exit for reader in value.uses)


def _bias_adder(product: Value, channels: int) -> Node | None:
    adder = read_by(product, "Add")
    is_bias = adder and not _is_kept(adder.output) and _is_bias(other_operand(adder, product), channels, product)
    return adder if is_bias else None


def _is_bias(value: Value, channels: int, result: Value) -> bool:
    """Whether it is a constant with one number for each channel, and adds no axis to the result."""
    shape = value.const.shape if value.const else ()
    return shape[-1:] == (channels,) == (prod(shape),) and len(shape) <= len(result.type.shape or (0,))


def _is_irregular(node: Node) -> bool:
    """Whether it is a `Gemm` that does more than multiply by its constant and add a bias."""
    if node.op != "Gemm":
        return False
    attrs, term, shape = node.attrs, node.input(2), node.operand(1).type.shape or (0, 0)
    channels = shape[0 if attrs.get("transB") else 1]
    has_term = term and not (
        attrs.get("beta", 1) == 1 and type(channels) is int and _is_bias(term, channels, node.output)
    )
    return bool(has_term or attrs.get("transA") or attrs.get("alpha", 1) != 1)


def unpack_gemms(op: Draft) -> None:
    """Write each irregular `Gemm` on a weight as a regular one with steps around it."""
    for node in op.model.graph.all_nodes():
        if _is_irregular(node) and any(layer.position == 1 for layer in layers_of(node)):
            op.graph = node.graph
            x, term, (alpha, beta) = node.operand(), node.input(2), (op.get(node, name) for name in ("alpha", "beta"))
            x = op.Transpose(x) if node.attrs.get("transA") else x
            result = op.rebuild(node, x, node.operand(1), alpha=None, beta=None, transA=None)
            result = result if alpha == 1 else op.Mul(result, alpha)
            if term and beta:
                result = op.Add(result, term if beta == 1 else op.Mul(term, beta))
            with suppress(Declined):
                op.commit("UnpackGemm", {node.output: result})


def _is_ordinary(matrix: Tensor) -> bool:
    found = magnitude(matrix)
    return found.is_finite and found.largest < _MAX_MAGNITUDE


def _are_equal(a: Tensor, b: Tensor) -> bool:
    """Compares two matrices in strips of columns, since one of the two is stored transposed."""
    if a.shape != b.shape or sample_key(a) != sample_key(b):
        return False
    strips = cut(whole(a.shape), _COMPARED_ELEMENTS, first=1)
    return a.key() == b.key() or all(
        np.array_equal(BoxReader().fill(a, box), BoxReader().fill(b, box)) for box in strips
    )
