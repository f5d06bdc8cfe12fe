"""Operators with bodies. Their kernels, like the bodies, take the node's inputs followed by what it captures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from onnxwright.build import GraphBuilder
from onnxwright.errors import UnsupportedError
from onnxwright.ir import Array, Graph, Node, dtype_of
from onnxwright.ops.kernels import Bound
from onnxwright.plan.description import describe_tensor

Bodies: TypeAlias = Mapping[str, Callable[..., list[Any]]]


def _if(node: Node, bodies: Bodies, builder: GraphBuilder, opset: int) -> Bound:
    return lambda *reads: tuple(bodies["then_branch" if reads[0].item() else "else_branch"](*reads))


def _loop(node: Node, bodies: Bodies, builder: GraphBuilder, opset: int) -> Bound:
    """As in onnxruntime, the body's condition ends the loop even where the node has none."""
    graph, states = node.body("body"), len(node.inputs[2:])
    # A body may declare its counter and its condition as vectors of one element.
    ranks = [len(describe_tensor("", value.declared).shape or ()) for value in graph.inputs[:2]]

    def loop(*reads: Any) -> tuple[Any, ...]:
        trips, going, *carried = (*reads[: len(node.inputs)], None, None)[: 2 + states]
        going = np.array(True if going is None else going.item(), ndmin=ranks[1])
        rounds = []
        for trip in count() if trips is None else range(trips.item()):
            if not going.item():
                break
            going, *results = bodies["body"](*reads, np.array(trip, np.int64, ndmin=ranks[0]), going, *carried)
            carried = results[:states]
            rounds.append(results[states:])
        return *carried, *_stacked(rounds, builder, graph, 1 + states)

    return loop


def _scan(node: Node, bodies: Bodies, builder: GraphBuilder, opset: int) -> Bound:
    if opset < 9:
        raise UnsupportedError(f"{node} cannot run: the executor has no kernel for it in opset {opset}")
    states = len(node.inputs) - node.attrs["num_scan_inputs"]

    def ways(side: str, length: int) -> list[tuple[int, int]]:
        """The axis and the step of each sequence."""
        axes, turned = (node.attrs.get(f"scan_{side}_{name}", [0] * length) for name in ("axes", "directions"))
        return [(axis, -1 if backwards else 1) for axis, backwards in zip(axes, turned, strict=True)]

    def scan(*reads: Any) -> tuple[Any, ...]:
        carried, given = reads[:states], reads[states : len(node.inputs)]
        sequences = [np.moveaxis(x, axis, 0)[::step] for x, (axis, step) in zip(given, ways("input", len(given)))]
        rounds = []
        for items in zip(*sequences, strict=True):
            results = bodies["body"](*reads, *carried, *map(_item, items, sequences))
            carried = tuple(results[:states])
            rounds.append(results[states:])
        stacks = _stacked(rounds, builder, node.body("body"), states)
        turned = [np.moveaxis(x[::step], 0, axis) for x, (axis, step) in zip(stacks, ways("output", len(stacks)))]
        return *carried, *turned

    return scan


def _item(item: Any, sequence: Array) -> Array:
    return np.asarray(item, sequence.dtype)


def _sequence_map(node: Node, bodies: Bodies, builder: GraphBuilder, opset: int) -> Bound:
    def sequence_map(*reads: Any) -> tuple[Any, ...]:
        columns = [x if isinstance(x, list) else [x] * len(reads[0]) for x in reads[: len(node.inputs)]]
        rounds = [bodies["body"](*reads, *items) for items in zip(*columns, strict=True)]
        return tuple([results[index] for results in rounds] for index in range(len(node.outputs)))

    return sequence_map


def _stacked(rounds: Sequence[Sequence[Array]], builder: GraphBuilder, body: Graph, first: int) -> list[Array]:
    """The body's outputs from `first` on, over all rounds. Without any round, an open size is 0."""
    if rounds or not body.outputs[first:]:
        return [np.stack(column) for column in zip(*rounds)]
    builder.refresh_shapes()
    empty = []
    for value, info in zip(body.outputs[first:], body.declared_outputs[first:]):
        declared = describe_tensor(value.name, info)
        sizes = [size if isinstance(size, int) else 0 for size in value.type.shape or declared.shape or ()]
        empty.append(np.empty((0, *sizes), dtype_of(declared.elem_type or value.elem_type)))
    return empty


CONTROL_FLOW: dict[str, Callable[[Node, Bodies, GraphBuilder, int], Bound]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
