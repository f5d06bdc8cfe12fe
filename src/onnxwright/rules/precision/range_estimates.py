"""An estimate, not a proof, of which nodes can compute in float16, whose numbers end at 65,504.

What a model's activations reach depends on its inputs. They are taken to stay within a few hundred, as those of trained
networks do. What the graph itself then shows to be larger, such as a square or a mask's fill value, is followed until
an operator brings it back.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from math import inf

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.neighbours import is_dequantized, squared
from onnxwright.analysis.sensitivity import reaches_singularity
from onnxwright.ir import Graph, Model, Node, Tensor, Value
from onnxwright.ops.recipes.magnitude import magnitude
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.traits import (
    ACTIVATIONS,
    BOUNDED,
    COMPRESSIVE,
    EXPANSIVE,
    MOVES_DATA,
    NORMALIZATIONS,
    PIECEWISE_LINEAR,
    POOLS,
    PRODUCTS,
    REDUCTIONS,
    VIEWS,
)
from onnxwright.target import Target

_LARGEST_TERM = 2.0**14
_LARGEST_FACTOR = 2.0**8
_SMALLEST = 2.0**-14
"""Below it, float16 loses digits."""

MIN_WEIGHT_BYTES = 32 << 10
"""A smaller constant is not stored in float16, since constant folding would undo that."""


class Range(IntEnum):
    HALF = 0
    """Computed in float16."""
    SINGLE = 1
    """Computed in float32, but of ordinary size. Casting it to float16 pays only for a product."""
    WIDE = 2
    """Computed in float32, and perhaps too large for float16."""


_NARROWING = NORMALIZATIONS | BOUNDED | COMPRESSIVE


_FOLLOW_THEIR_INPUTS = (NORMALIZATIONS | BOUNDED | ACTIVATIONS | MOVES_DATA | PIECEWISE_LINEAR | POOLS) - {"Cast"} | {
    "Attention", "Pad", "ReduceMax", "ReduceMean", "ReduceMin", "Resize", "RotaryEmbedding", "Trilu",
}  # fmt: skip
"""These compute in float16 if their inputs do, unless the target is slow at that. All others stay in float32."""

_SUMS = frozenset({"Add", "Sum"})
_SMALL_TYPES = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.FLOAT16)
_MAX_STEPS_FROM_REDUCTION = 8


class Ranges:
    """Decides for a whole model, before any of it is changed."""

    def __init__(self, model: Model, target: Target) -> None:
        self.halves: dict[Node, None] = {}
        """The nodes to convert. Within a graph they are in order, and a body's come where its owner stands."""
        self._model = model
        self._convertible = (PRODUCTS | _FOLLOW_THEIR_INPUTS).difference(target.costs.float32_only)
        self._ranges: dict[Value, Range] = {}
        self._largest = cache(lambda tensor: magnitude(tensor).largest)
        self._visit(model.graph)

    def operands(self, node: Node) -> list[Value]:
        """The float32 inputs that change type with the node, which the scales of a `Resize` do not."""
        schema = find_schema(node.op, self._model.opset)
        return [
            value
            for index, value in enumerate(node.inputs)
            if value and value.type.elem_type == TensorProto.FLOAT
            if schema and TensorProto.FLOAT16 in schema.formal(index).elem_types
        ]

    def is_ordinary_factor(self, tensor: Tensor) -> bool:
        largest = self._largest(tensor)
        return largest == 0 or _SMALLEST <= largest <= _LARGEST_FACTOR

    def _visit(self, graph: Graph) -> None:
        unbounded = _residual_streams(graph)
        for node in graph.ordered():
            found = Range.WIDE if node in unbounded else self._of_bodies(node) if node.bodies else self._of_node(node)
            self.halves.pop(node, None)
            if found is Range.HALF:
                self.halves[node] = None
            for value in filter(None, node.outputs):
                # Indices and booleans are not large because their inputs were.
                is_plain = value.type.elem_type not in (0, TensorProto.FLOAT, TensorProto.DOUBLE)
                self._ranges[value] = Range.SINGLE if is_plain else found

    def _of_bodies(self, node: Node) -> Range:
        """The range of a node's subgraphs, whose inputs and outputs keep their types. A loop's results feed back in."""
        found = max([Range.SINGLE, *[self._of_input(node, value) for value in node.inputs if value]])
        for body in node.bodies:
            while True:
                self._ranges.update(dict.fromkeys(body.inputs, found))
                self._visit(body)
                given, found = found, max([found, *[self._of_input(node, value) for value in body.outputs]])
                if found is given or not body.inputs:
                    break
        return found

    def _of_node(self, node: Node) -> Range:
        if _normalizes(node):
            return Range.SINGLE
        found = max(
            [Range.HALF, *[self._of_input(node, value) for value in node.inputs if value and _may_be_float(value)]]
        )
        if _widens(node) or any(self._is_extreme(node, attribute) for attribute in node.attrs.values()):
            found = Range.WIDE
        if found is Range.WIDE:
            return Range.SINGLE if node.op in _NARROWING else Range.WIDE
        if not self._can_convert(node):
            return Range.SINGLE
        return Range.HALF if node.op in PRODUCTS else found

    def _can_convert(self, node: Node) -> bool:
        if node.op not in self._convertible:
            return False
        if any(self._model.is_kept(value) for value in node.outputs if value):
            return False
        if not all(value.type.elem_type for value in (*node.inputs, *node.outputs) if value):
            return False
        if all(value.const for value in node.inputs if value):  # Runtimes fold it on loading, but only in float32.
            return False
        if all(value.const and value.const.nbytes < MIN_WEIGHT_BYTES for value in self.operands(node)):
            return False
        if node.op == "Div" and node.inputs[1] and node.inputs[1].const is None:  # The divisor may be tiny.
            return False
        # A bound that is left out is the type's last finite number, which would hide an overflow.
        if node.op == "Clip" and len(node.operands) + len(node.attrs) < 3:
            return False
        if node.op in ("Mul", "Div") and _is_part_of_gelu(node):
            return False
        readers = (reader.op_type for value in node.outputs if value for reader in value.uses)
        return not any(map(is_dequantized, node.inputs)) and "QuantizeLinear" not in readers

    def _of_input(self, node: Node, value: Value) -> Range:
        tensor = value.const
        if tensor is None or tensor.elem_type != TensorProto.FLOAT:
            return self._ranges.get(value, Range.SINGLE)
        largest, smallest = self._largest(tensor), _smallest(tensor)
        if node.op == "Mul" or (node.op in PRODUCTS and value in node.inputs[:2]):
            fits = self.is_ordinary_factor(tensor)
        elif node.op == "Div":
            fits = min(smallest, largest) >= 1 / _LARGEST_FACTOR and largest <= _LARGEST_TERM
        else:  # A tiny term is there to keep something from 0.
            fits = largest <= _LARGEST_TERM and not 0 < largest < _SMALLEST
        if not fits or (smallest < _SMALLEST and any(map(reaches_singularity, filter(None, node.outputs)))):
            return Range.WIDE
        # Among ordinary terms of a sum, a tiny one is lost in any case. Elsewhere it may be a result of its own.
        is_term = node.op in PRODUCTS or node.op in NORMALIZATIONS or node.op in ("Add", "Sub", "Sum")
        return Range.HALF if is_term or smallest >= _SMALLEST else Range.SINGLE

    def _is_extreme(self, node: Node, attribute: object) -> bool:
        """Whether an attribute is too large for float16, or is a fill that is too small for it."""
        if isinstance(attribute, Tensor) and attribute.elem_type == TensorProto.FLOAT:
            return _smallest(attribute) < _SMALLEST or self._is_extreme(node, self._largest(attribute))
        if not isinstance(attribute, float):
            return False
        return _LARGEST_TERM < abs(attribute) < inf or (node.op in ("Clip", "Pad") and 0 < abs(attribute) < _SMALLEST)


def _smallest(tensor: Tensor) -> float:
    """The least magnitude above 0 in a constant that is no weight."""
    sizes = abs(tensor.array()) if tensor.nbytes < MIN_WEIGHT_BYTES else np.zeros(0)
    return float(sizes.min(initial=inf, where=sizes > 0))


def _residual_streams(graph: Graph) -> set[Node]:
    """The sums that feed an RMS normalization, and the products that are added into them.

    Nothing in training keeps such a residual stream small. T5's passes 65,504, and SmolLM2's comes to half of that.
    """
    found: set[Node] = set()
    for node in reversed(list(graph.ordered())):
        readers = [reader for value in node.outputs if value for reader in value.uses]
        is_stream = node.op in _SUMS | {"Gemm"} and any(r.op == "RMSNormalization" or squared(r) for r in readers)
        is_added = any(reader in found and reader.op not in PRODUCTS for reader in readers)
        if is_stream or (is_added and node.op in _SUMS | VIEWS | PRODUCTS):
            found.add(node)
    return found


def _is_part_of_gelu(node: Node) -> bool:
    """Whether the node reads an x that is also scaled for an `Erf`, as in a written-out Gelu."""
    readers = [reader for value in node.inputs if value and value.const is None for reader in value.uses]
    return any(after.op == "Erf" for reader in readers if reader.op in ("Mul", "Div") for after in reader.output.uses)


def _may_be_float(value: Value) -> bool:
    return value.type.elem_type in (0, TensorProto.FLOAT, TensorProto.DOUBLE)


def _widens(node: Node) -> bool:
    if node.op in ("Cast", "CastLike"):  # Positions and sizes need all of their digits.
        source = node.inputs[0].type.elem_type if node.inputs[0] else 0
        return source != TensorProto.FLOAT and source not in _SMALL_TYPES
    is_reciprocal = node.op == "Div" and node.operand(0).const is not None and node.operand(1).const is None
    return is_reciprocal or node.op in EXPANSIVE or squared(node) is not None


def _normalizes(node: Node) -> bool:
    """Whether a tensor is divided by a statistic of itself, as in a norm, a mean or a softmax that is spelled out."""
    if node.op == "Div":
        return _is_statistic(node.inputs[1], inverted=False)
    return node.op == "Mul" and any(_is_statistic(value, inverted=True) for value in node.inputs)


def _is_statistic(value: Value | None, inverted: bool) -> bool:
    """Whether the value is a function of a reduction alone. With `inverted`, it must be the reciprocal of one."""
    for _ in range(_MAX_STEPS_FROM_REDUCTION):
        node = value and value.producer
        if node is None:
            return False
        if node.op in REDUCTIONS:
            return not inverted
        sources = [source for source in node.inputs if source and source.const is None and _may_be_float(source)]
        if len(sources) != 1 or node.op in PRODUCTS:
            return False
        value = sources[0]
        inverted ^= node.op == "Reciprocal" or (node.op == "Div" and value is node.inputs[1])
    return False
