"""A region: connected nodes that could all take on one other order of axes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from onnx import TensorProto

from onnxwright.analysis.neighbours import is_dequantized
from onnxwright.analysis.views import added_axes, computed_target
from onnxwright.ir import Node, Type, Value
from onnxwright.ops.axes import Axes, axes_of
from onnxwright.ops.element_types import FLOATS, INTEGERS
from onnxwright.ops.shuffles import Perm, inverse, permuted
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Draft
from onnxwright.rewrite.views import constant_target
from onnxwright.rules.layout.forms import conversion_of, memory_order, plain_form, rearranged
from onnxwright.target import Defect

_MAX_VISITS = 12
"""In one run of the pass, a node or value joins no more regions than this. That keeps the work linear."""


class Permutation(NamedTuple):
    """Another order of axes for a node: the perm of its operands (inward), and that of its outputs (outward)."""

    axes: Axes
    inward: Perm
    outward: Perm


class Region(dict[Node, Permutation]):
    def __init__(self) -> None:
        self.users: dict[Value, list[tuple[Node, Perm]]] = {}
        """The operands and outputs, each with its nodes and their perms on that side."""


class RegionFinder:
    """Finds the regions of the draft's graph, each one once."""

    def __init__(self, op: Draft) -> None:
        self._op = op
        self._axes: dict[Node, Axes | None] = {}
        self._visits: dict[Node | Value, int] = {}
        self._known: dict[Node, tuple[Perm, ...]] = {}

    def region(self, start: Value, perm: Perm) -> Region | None:
        """The nodes that could be reordered if `start` were transposed by `perm`. None if these were found before."""
        offers = self._offers(start, perm, ())
        if all(permutation.inward in self._known.get(node, ()) for node, permutation in offers):
            return None
        region, reached, queue = Region(), {start}, [offers]
        for offers in queue:
            for node, permutation in offers:
                if node in region:
                    continue
                region[node] = permutation
                self._visits[node] = self._visits.get(node, 0) + 1
                self._known[node] = (*self._known.get(node, ()), permutation.inward)
                for value, side in _tensors_of(node, permutation):
                    region.users.setdefault(value, []).append((node, side))
                    if value not in reached and (own := _own_perm(value.type, side)):
                        reached.add(value)
                        queue.append(self._offers(value, own, region))
        return region

    def note_permuted(self, old: Node, new: Node, permutation: Permutation) -> None:
        self._visits[new] = self._visits[old]
        self._known[new] = (*self._known.get(new, ()), inverse(permutation.inward))

    def forget(self, removed: Iterable[Node]) -> None:
        for node in removed:
            for table in (self._axes, self._known, self._visits):
                table.pop(node, None)
            for value in filter(None, node.outputs):
                self._visits.pop(value, None)

    def _offers(self, value: Value, perm: Perm, taken: Container[Node]) -> list[tuple[Node, Permutation]]:
        """The producer and readers of a value that could work on its transpose instead, in the order of the graph."""
        offers: list[tuple[Node, Permutation]] = []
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
                permutation = _permutation_from_output(axes, perm)
            elif node.inputs[0] is value or (axes.operands > 1 and value.uses[node] < axes.operands):
                permutation = _permutation_from_operand(axes, perm, node.output.rank)
            else:
                continue
            if permutation and _can_permute(self._op, node, permutation):
                offers.append((node, permutation))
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
    if (
        node.op == "DequantizeLinear"
        and Defect.TRANSPOSE_PREVENTS_ROUNDING in op.target.defects
        and _would_quantize_a_product(node)
    ):
        return None
    if op.exact:
        types = {value.type.elem_type for value in (*node.inputs, *node.outputs) if value}
        # A runtime may keep the results of 16-bit arithmetic in float32 until a transpose stores them.
        if TensorProto.FLOAT16 in types or (axes.rounds and types & FLOATS):
            return None
    return axes


def _would_quantize_a_product(dequantize: Node) -> bool:
    """Whether the target would round a `MatMul`'s other operand to 8 bits, if this weight lost its transpose.

    That changes nothing for a weight of whole bytes with a single scale, whose transpose the target removes by itself.
    """
    weight, scale = dequantize.inputs[:2]
    if not (weight and scale and weight.const) or (weight.type.elem_type in INTEGERS and scale.type.shape == ()):
        return False
    readers = (reader for node in dequantize.output.uses if node.op == "Transpose" for reader in node.output.uses)
    return any(reader.op == "MatMul" and not is_dequantized(reader.inputs[0]) for reader in readers)


@lru_cache(maxsize=4096)
def _permutation_from_output(axes: Axes, outward: Perm) -> Permutation | None:
    inward = axes.backward(outward)
    return Permutation(axes, inward, outward) if inward is not None and axes.accepts(inward) else None


@lru_cache(maxsize=4096)
def _permutation_from_operand(axes: Axes, perm: Perm, output_rank: int) -> Permutation | None:
    missing = 0 if axes.links else output_rank - len(perm)
    inward = (*range(missing), *[axis + missing for axis in perm])
    outward = axes.forward(inward)
    return Permutation(axes, inward, outward) if outward is not None and axes.accepts(inward) else None


def _can_permute(op: Draft, node: Node, permutation: Permutation) -> bool:
    """Quantized operands must not change sides, as kernels treat them differently. A view needs a known new target."""
    if node.op not in VIEWS:
        return not (permutation.axes.swaps(permutation.inward) and any(map(is_dequantized, node.inputs)))
    before, after = permuted(node.operand().shape, permutation.inward), permuted(node.output.shape, permutation.outward)
    return (
        added_axes(before, after) is not None
        or added_axes(after, before) is not None
        or constant_target(op, before, after) is not None
        or (computed_target(node) is not None and (op.opset >= 14 or all(op.proves_ge(size, 1) for size in after)))
    )


def _tensors_of(node: Node, permutation: Permutation) -> Iterator[tuple[Value, Perm]]:
    """The operands and outputs, each with the node's perm on that side. Small constants take any order for free."""
    for value in node.inputs[: permutation.axes.operands]:
        if value and not (value.const and value.const.is_small):
            yield value, permutation.inward
    for value in node.outputs:
        if value:
            yield value, permutation.outward


@lru_cache(maxsize=4096)
def _own_perm(type_: Type, perm: Perm) -> Perm | None:
    """The part of a node's perm that concerns a tensor. None if it stays as it is, or only gains axes."""
    form = plain_form(type_.shape or ())
    reordered = rearranged(form, perm)
    if reordered == form or (len(reordered) > len(form) and memory_order(reordered) == memory_order(form)):
        return None
    missing = len(perm) - len(form)
    return tuple([axis - missing for axis in perm if axis >= missing])
