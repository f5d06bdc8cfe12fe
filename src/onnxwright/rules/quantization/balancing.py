"""Moves outliers from the activations into the weights.

`x @ w` equals `(x / s) @ (s * w)` for any positive factor on each channel. All activations share one scale, so a few
large channels leave only a few integer steps for the others. The factors even that out. The division by them moves
upstream into a normalization's gain or an earlier weight, where it costs nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from onnxwright.analysis.neighbours import data_inputs, made_by, only_reader, unviewed
from onnxwright.errors import Declined, LimitError, require
from onnxwright.ir import Array, Node, Value
from onnxwright.ops.recipes.algebra import derive, reshape
from onnxwright.ops.traits import HOMOGENEOUS, POOLS, TRAILING_NORMALIZATIONS, VIEWS
from onnxwright.rewrite import Draft
from onnxwright.rewrite.weights import constant_in_range, require_constant
from onnxwright.rules.quantization.layers import Layer, LayerKind, Weight, layers_of

_LEAST_SHARE = 0.25
"""A channel counts as at least this share of the median one, since it may be larger on other inputs."""
_DEVIATIONS = 3
"""Normalized activations are taken to stay within this many standard deviations."""
_UNEVEN_GAIN = 8
"""Without data, channels are balanced only if a gain's largest entry is this many times its median."""


class Imbalance(NamedTuple):
    peaks: Array
    """The largest magnitude in each channel of a layer's activations."""
    strength: float
    """At 1 the peaks become equal, and at 0 the sizes of the weights do."""


class _Absorber(NamedTuple):
    """A product or convolution whose weight can take factors."""

    lookups: Sequence[Layer]
    """The embedding lookups that share its weight."""
    imbalance: Imbalance | None
    """The imbalance of its activations, or None if they need no more balancing."""


def balance_channels(op: Draft, weights: Sequence[Weight], imbalances: Mapping[Layer, Imbalance]) -> None:
    """Balance the activations of these layers, with one record for each set of tensors that share factors."""
    op.graph = op.model.graph
    absorbers: dict[Node, _Absorber] = {}
    for weight in weights:
        lookups, (first, *others) = weight.of_kind(LayerKind.LOOKUP), weight.layers
        is_alone = others == lookups and all(layer.node.graph is op.graph for layer in weight.layers)
        if is_alone and first.kind in (LayerKind.PRODUCT, LayerKind.CONVOLUTION):
            absorbers[first.node] = _Absorber(lookups, imbalances.get(first))
    while start := next((node for node, absorber in absorbers.items() if absorber.imbalance), None):
        channels = _Channels(op, absorbers, _layer(start))
        readers = [node for node in channels.nodes if node in absorbers and node.operand() in channels.axes]
        factors = _factors([absorbers[node].imbalance for node in readers], list(map(_layer, readers)))
        absorbers |= {node: absorbers[node]._replace(imbalance=None) for node in readers}
        with suppress(Declined, LimitError):
            for old, new in channels.divide(factors).items():
                absorbers[new] = absorbers.pop(old)


def imbalances_of_gains(weights: Sequence[Weight]) -> dict[Layer, Imbalance]:
    """Estimates imbalances without data: a normalization's result is as uneven as its gain and shift make it."""
    found = {}
    for layer in (layer for weight in weights for layer in weight.of_kind(LayerKind.PRODUCT)):
        node, shifts = unviewed(layer.x).producer, []
        if node and node.op == "Add":  # The normalization is written out.
            shifts = _vectors(node, layer.input_channels)
            node = next((value.producer for value in node.operands if not value.const), None)
        is_gain = node and (node.op == "Mul" or node.op in TRAILING_NORMALIZATIONS)
        if node and is_gain and (vectors := _vectors(node, layer.input_channels)):
            peaks = _DEVIATIONS * vectors[0] + sum([*vectors[1:], *shifts])
            if np.isfinite(peaks).all() and _relative(peaks).max() >= _UNEVEN_GAIN:
                found[layer] = Imbalance(peaks, 0.5)
    return found


def _vectors(node: Node, length: int) -> list[Array]:
    """The absolute values of each of the node's constants that has one number for each channel."""
    tensors = [value.const for value in node.operands if value.const and value.const.shape == (length,)]
    return [np.abs(tensor.array().astype(np.float64)) for tensor in tensors]


def _layer(node: Node) -> Layer:
    return next(layers_of(node))


def _factors(imbalances: Sequence[Imbalance | None], readers: Sequence[Layer]) -> Array:
    """At a strength of a half, this is the root of each channel's peak over the size of its weights."""
    peaks, strengths = zip(*filter(None, imbalances))
    activations, strength = np.mean(list(map(_relative, peaks)), 0), min(strengths)
    weights = np.sqrt(np.mean([_relative(_weight_sizes(layer)) ** 2 for layer in readers], 0))
    return _relative(activations**strength / weights ** (1 - strength), least=0)


def _relative(sizes: Array, least: float = _LEAST_SHARE) -> Array:
    return np.maximum(sizes / np.median(sizes[sizes > 0]), least) if sizes.any() else np.ones_like(sizes)


def _weight_sizes(layer: Layer) -> Array:
    """The 2-norm of the weights that each input channel meets."""
    matrix = reshape(layer.matrix(), (-1, layer.sizes[-2], layer.groups, layer.sizes[-1] // layer.groups))
    squares = derive("ReduceSum", derive("Mul", matrix, matrix), [0, 3], keepdims=0)
    return np.asarray(np.sqrt(squares.array().T.ravel(), dtype=np.float64))


class _Channels:
    """The tensors that must all be divided by the same factors, and the nodes that make or read them."""

    def __init__(self, op: Draft, absorbers: Mapping[Node, _Absorber], start: Layer) -> None:
        self._op, self._absorbers, self._start = op, absorbers, start
        self.axes: dict[Value, int] = {}
        """Each tensor, with its axis of channels counted from the end."""
        self.nodes: dict[Node, None] = {}
        self._is_closed = True
        """Whether constants upstream can absorb the factors. Otherwise a `Mul` is put before the layers."""
        try:
            self._spread(start.x, start.channel_axis)
        except Declined:
            self._is_closed, self.axes = False, {start.x: -1}
            alike = [node for node in start.x.uses if node in absorbers and _layer(node).kind is start.kind]
            self.nodes = dict.fromkeys(alike)

    def _spread(self, first: Value, axis: int) -> None:
        pending = [(first, axis)]
        while pending:
            value, axis = pending.pop()
            if value not in self.axes:
                self.axes[value] = axis
                require(value.producer and value.const is None, "nothing makes the tensor")
                require(value.rank >= -axis and value.shape[axis] == self._start.input_channels, "it is broadcast")
                for node in filter(None, (value.producer, *value.uses)):
                    require(node.graph is first.graph and len(node.outputs) == 1, "it is read elsewhere")
                    pending += self._linked(node, value, axis)
                    self.nodes[node] = None
            require(self.axes[value] == axis, "it has channels along two axes")
        for node in self.nodes:
            is_square = node.op == "Mul" and all(operand in self.axes for operand in node.operands)
            require(not is_square, "both factors of a product would be divided")

    def _linked(self, node: Node, value: Value, axis: int) -> list[tuple[Value, int]]:
        """The other tensors of the node that must be divided if this one is. It declines if that cannot be done."""
        is_result, constants = value is node.output, [operand for operand in node.operands if operand.const]
        if node in self._absorbers:
            require(axis == _layer(node).channel_axis, "the layer has other channels")
            require(not (is_result and self._absorbers[node].lookups), "the entries of a table would change")
            return []
        if node.op in TRAILING_NORMALIZATIONS or node.op == "BatchNormalization":
            own_axis = -1 if node.op in TRAILING_NORMALIZATIONS else 1 - value.rank
            require(is_result and axis == own_axis and constants == node.operands[1:], "it has no gain for them")
            return []
        if (node.op == "Mul" and constants) or (node.op == "Shape" and not is_result):
            return []
        if node.op == "Mul":  # Of a gate and its value, the one that comes straight from a layer is divided.
            if not is_result or any(operand in self.axes for operand in node.operands):
                return [(node.output, axis)]
            return [(max(node.operands, key=lambda x: (x.producer in self._absorbers, bool(only_reader(x)))), axis)]
        if node.op in VIEWS:
            other = node.operand() if is_result else node.output
            tail = value.shape[axis], prod(value.shape[axis:])
            matches = [a for a in range(-other.rank, 0) if (other.shape[a], prod(other.shape[a:])) == tail]
            require(matches, "the view merges the channels with another axis")
            return [(other, matches[0])]
        require(node.op in HOMOGENEOUS and (node.op not in POOLS or axis == 1 - value.rank), "it does not commute")
        return [(other, axis) for other in (*data_inputs(node), node.output) if other.const is None]

    def divide(self, factors: Array) -> dict[Node, Node]:
        """Commit the change, and return the new node of each absorber."""
        op, divided, redirects, moved = self._op, dict[Value, Value](), dict[Value, Value](), {}
        if not self._is_closed:
            require(self._start.kind is LayerKind.PRODUCT, "a Mul would interrupt the integers")
            divided[self._start.x] = op.Mul(self._start.x, constant_in_range(op, 1 / factors, self._start.x.elem_type))
        for node in sorted(self.nodes, key=Node.order):
            inputs = [divided.get(value, value) if value else None for value in self._scaled_inputs(node, factors)]
            result = op.rebuild(node, *inputs)
            if node.output in self.axes:
                result.name = f"{node.output.name}_balanced"
            (divided if node.output in self.axes else redirects)[node.output] = result
            if node in self._absorbers and result.producer:
                moved[node] = result.producer
                for lookup in self._absorbers[node].lookups:
                    table = _scaled(op, lookup.node.operand(), factors[None])
                    entries = op.rebuild(lookup.node, table, lookup.node.operand(1))
                    redirects[lookup.result] = op.Mul(entries, constant_in_range(op, 1 / factors, table.elem_type))
        op.commit("BalanceChannels", redirects, grows=True)
        return moved

    def _scaled_inputs(self, node: Node, factors: Array) -> list[Value | None]:
        """The node's inputs, with its constants changed so that it takes and gives the divided tensors."""
        op, inputs = self._op, list(node.inputs)
        takes, gives = any(value in self.axes for value in node.operands), node.output in self.axes
        if node in self._absorbers:
            layer = _layer(node)
            channels = layer.sizes[-1]
            by_input = (factors if takes else np.ones(layer.input_channels)).reshape(layer.groups, -1).T
            by_input = by_input.repeat(channels // layer.groups, 1) if layer.groups > 1 else by_input
            for applies, part in ((takes, by_input), (gives, 1 / factors[None])):
                in_order = part.reshape(*[1] * (len(layer.order) - 2), *part.shape)
                if applies and (weight := inputs[1]):
                    inputs[1] = _scaled(op, weight, in_order.transpose(np.argsort(layer.order)))
            if gives and (bias := node.input(2)):
                inputs[2] = _scaled(op, bias, 1 / factors)
        elif node.op in TRAILING_NORMALIZATIONS or node.op == "BatchNormalization":
            inputs[1:3] = [value and _scaled(op, value, 1 / factors) for value in inputs[1:3]]
        elif node.op == "Mul" or node.op in HOMOGENEOUS:
            power = takes - gives if node.op == "Mul" else -1
            axis = next(self.axes[value] for value in (node.output, *node.operands) if value in self.axes)
            part = (factors**power).reshape(-1, *[1] * (-1 - axis))
            for position, value in enumerate(data_inputs(node)):
                if value.const and power:
                    inputs[position] = _scaled(op, value, part)
        return inputs


def _scaled(op: Draft, constant: Value, factors: Array) -> Value:
    """A constant that is read through a `Transpose` still is afterwards, so a tied table is still stored once."""
    if turn := made_by(constant, "Transpose"):
        stored = _scaled(op, turn.operand(), factors.transpose(np.argsort(op.get(turn, "perm"))))
        return op.unfolded("Transpose", stored, **turn.attrs)
    return require_constant(op.Mul(constant, constant_in_range(op, factors, constant.elem_type)))
