"""A region: connected nodes that could all take on one other order of axes."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from onnx import TensorProto

from onnxwright.ir import Node, Type, Value
from onnxwright.layout.forms import conversion_of, memory_order, plain_form, rearranged
from onnxwright.ops.axes import Axes, axes_of
from onnxwright.ops.defined import FLOATS, INTEGERS
from onnxwright.ops.shuffles import Perm, inverse, permuted
from onnxwright.rewrite import Draft
from onnxwright.rewrite.views import VIEWS, added_axes, constant_target

_MAX_VISITS = 12
"""In one run of the pass, a node or value joins no more regions than this. That keeps the work linear."""


class Turn(NamedTuple):
    """The other order that a node could work in."""

    axes: Axes
    inward: Perm
    outward: Perm


class Region(dict[Node, Turn]):
    def __init__(self) -> None:
        self.users: dict[Value, list[tuple[Node, Perm]]] = {}
        """The operands and outputs, each with its nodes and their perms on that side."""


class Explorer:
    """Finds the regions of the draft's graph, each one once."""

    def __init__(self, op: Draft) -> None:
        self._op = op
        self._axes: dict[Node, Axes | None] = {}
        self._visits: dict[Node | Value, int] = {}
        self._known: set[tuple[Node, Perm]] = set()

    def region(self, start: Value, perm: Perm) -> Region | None:
        """All that could follow if `start` were transposed by `perm`. None if that is nothing new."""
        offers = self._offers(start, perm, ())
        if all((node, turn.inward) in self._known for node, turn in offers):
            return None
        region, reached, queue = Region(), {start}, [offers]
        for offers in queue:
            for node, turn in offers:
                if node in region:
                    continue
                region[node] = turn
                self._visits[node] = self._visits.get(node, 0) + 1
                self._known.add((node, turn.inward))
                for value, side in _tensors_of(node, turn):
                    region.users.setdefault(value, []).append((node, side))
                    if value not in reached and (own := _own_perm(value.type, side)):
                        reached.add(value)
                        queue.append(self._offers(value, own, region))
        return region

    def note_turned(self, old: Node, new: Node, turn: Turn) -> None:
        self._visits[new] = self._visits[old]
        self._known.add((new, inverse(turn.inward)))

    def _offers(self, value: Value, perm: Perm, taken: Container[Node]) -> list[tuple[Node, Turn]]:
        """The producer and the readers of a value that could do with its transpose, in the order of the graph."""
        offers: list[tuple[Node, Turn]] = []
        self._visits[value] = visits = self._visits.get(value, 0) + 1
        if visits > _MAX_VISITS:
            return offers
        for node in (value.producer, *value.uses):
            if node is None or node in taken:
                continue
            if node not in self._axes:
                self._axes[node] = _free_axes(self._op, node)
            axes = self._axes[node]
            if axes is None or self._visits.get(node, 0) >= _MAX_VISITS:
                continue
            if node is value.producer:
                turn = _turn_from_output(axes, perm)
            elif node.inputs[0] is value or (axes.operands > 1 and value.uses[node] < axes.operands):
                turn = _turn_from_operand(axes, perm, node.output.rank)
            else:
                continue
            if turn and _can_turn(self._op, node, turn):
                offers.append((node, turn))
        if len(offers) > 1:
            offers.sort(key=lambda offer: offer[0].position)
        return offers


def _free_axes(op: Draft, node: Node) -> Axes | None:
    """How the node treats axes, unless it must stay as it is."""
    axes = axes_of(node, op.opset) if node.graph is op.graph else None
    if axes is None or conversion_of(node, op) is not None:
        return None
    for value in node.outputs:
        if value is None or value.type.shape is None or op.model.is_kept(value):
            return None
    if node.op == "DequantizeLinear" and _would_quantize_a_product(node):
        return None
    if op.exact:
        types = {value.type.elem_type for value in (*node.inputs, *node.outputs) if value}
        # onnxruntime keeps the results of 16-bit arithmetic in float32 until a transpose stores them.
        if TensorProto.FLOAT16 in types or (axes.rounds and types & FLOATS):
            return None
    return axes


def _would_quantize_a_product(dequantize: Node) -> bool:
    """Once no transpose stands between this weight and a `MatMul`, onnxruntime rounds the other operand to 8 bits.

    With one scale for whole bytes it takes the transpose away by itself.
    """
    weight, scale = dequantize.inputs[:2]
    if not (weight and scale and weight.const) or (weight.type.elem_type in INTEGERS and scale.type.shape == ()):
        return False
    readers = (reader for node in dequantize.output.uses if node.op == "Transpose" for reader in node.output.uses)
    return any(reader.op == "MatMul" and not _is_dequantized(reader.inputs[0]) for reader in readers)


@lru_cache(maxsize=4096)
def _turn_from_output(axes: Axes, outward: Perm) -> Turn | None:
    inward = axes.backward(outward)
    return Turn(axes, inward, outward) if inward is not None and axes.accepts(inward) else None


@lru_cache(maxsize=4096)
def _turn_from_operand(axes: Axes, perm: Perm, output_rank: int) -> Turn | None:
    missing = 0 if axes.links else output_rank - len(perm)
    inward = (*range(missing), *[axis + missing for axis in perm])
    outward = axes.forward(inward)
    return Turn(axes, inward, outward) if outward is not None and axes.accepts(inward) else None


def _can_turn(op: Draft, node: Node, turn: Turn) -> bool:
    """Quantized operands keep their sides, since kernels treat them differently. A view's shape must be at hand."""
    if node.op not in VIEWS:
        return not (turn.axes.swaps(turn.inward) and any(map(_is_dequantized, node.inputs)))
    assert node.inputs[0] is not None
    before, after = permuted(node.inputs[0].shape, turn.inward), permuted(node.output.shape, turn.outward)
    return (
        added_axes(before, after) is not None
        or added_axes(after, before) is not None
        or constant_target(op, before, after) is not None
        or (computed_target(node) is not None and (op.opset >= 14 or all(op.proves_ge(size, 1) for size in after)))
    )


def _is_dequantized(value: Value | None) -> bool:
    return bool(value and value.producer and value.producer.op == "DequantizeLinear")


def computed_target(node: Node) -> Value | None:
    """A `Reshape`'s target, if it spells out each size."""
    target = node.input(1) if node.op == "Reshape" else None
    return target if target is not None and target.type.values == node.output.shape else None


def _tensors_of(node: Node, turn: Turn) -> Iterator[tuple[Value, Perm]]:
    """The operands and outputs, each with the node's perm on that side. Small constants take any order for free."""
    for value in node.inputs[: turn.axes.operands]:
        if value and not (value.const and value.const.is_small):
            yield value, turn.inward
    for value in node.outputs:
        if value:
            yield value, turn.outward


@lru_cache(maxsize=4096)
def _own_perm(type_: Type, perm: Perm) -> Perm | None:
    """The part of a node's perm that concerns a tensor. None if it stays as it is, or only gains axes."""
    form = plain_form(type_.shape or ())
    turned = rearranged(form, perm)
    if turned == form or (len(turned) > len(form) and memory_order(turned) == memory_order(form)):
        return None
    missing = len(perm) - len(form)
    return tuple([axis - missing for axis in perm if axis >= missing])
