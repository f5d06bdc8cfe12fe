"""Runs a graph one node at a time, for any number of runs. Only the weights of the current node are in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxwright.build import GraphBuilder
from onnxwright.ir import Node, Value
from onnxwright.ops.kernels import Bound
from onnxwright.plan.array_store import ArrayStore, Column
from onnxwright.plan.liveness import ScheduledNode, schedule
from onnxwright.plan.program import Environment, bind_node, run_once
from onnxwright.plan.weights import Weights, stored


class BoundNode(NamedTuple):
    """A node whose kernel and weights are loaded."""

    node: Node
    reads: list[Value]
    """The values that differ from run to run."""
    released: list[Value]
    run: Callable[[Mapping[Value, Any]], dict[Value, Any]]
    """Computes the node's outputs from the values of one run. It is valid until the next node is yielded."""


def steps(
    builder: GraphBuilder, nodes: Sequence[Node], given: Iterable[Value], wanted: Iterable[Value]
) -> Iterator[BoundNode]:
    """Yields each node that leads from the given values to the wanted ones. Nodes on constants alone run here, once."""
    varying, initializers = set(given), stored(builder.graph)
    fixed: dict[Value | None, Any] = {}
    for scheduled in schedule(nodes, wanted):
        environment = Environment(builder, Weights(), builder.model.opsets)
        kernel, _ = bind_node(environment, scheduled)
        known = {value: fixed.get(value) for value in scheduled.reads if value not in varying}
        for value in filter(None, known):
            if value not in fixed:
                known[value] = environment.weights.read(value.name, value.const or initializers[value])
        run = partial(_run, scheduled, kernel, known)
        if reads := [value for value in scheduled.reads if value and value in varying]:
            varying.update(filter(None, scheduled.node.outputs))
            yield BoundNode(scheduled.node, reads, scheduled.released, run)
        else:
            fixed.update(run({}).items())
        for value in scheduled.released:
            fixed.pop(value, None)
        known.clear()


def _run(
    scheduled: ScheduledNode, kernel: Bound, known: Mapping[Any, Any], values: Mapping[Any, Any]
) -> dict[Value, Any]:
    with np.errstate(all="ignore"):
        return run_once(scheduled.node, kernel, [known[v] if v in known else values[v] for v in scheduled.reads])


def sweep(
    builder: GraphBuilder, feeds: Mapping[str, Column], wanted: Iterable[Value], store: ArrayStore
) -> Iterator[tuple[Value, Column]]:
    """Runs all items through each node before the next node, and yields each wanted value as soon as it is known.

    A value that depends on no input is not yielded.
    """
    wanted = dict.fromkeys(wanted)
    live = {value: feeds[value.name] for value in builder.graph.inputs if value.name in feeds}
    yield from [(value, column) for value, column in live.items() if value in wanted]
    # A wanted value is let go after its last reader like any other, so that they are never all held at once.
    nodes = [scheduled.node for scheduled in schedule(builder.graph.ordered(), wanted)]
    read = {value for node in nodes for value in node.reads()}
    for step in steps(builder, nodes, live, [value for value in wanted if value not in read]):
        results = {value: Column(store) for value in step.node.outputs if value}
        for arguments in zip(*[live[value] for value in step.reads]):
            for value, result in step.run(dict(zip(step.reads, arguments))).items():
                results[value].append(result)
        live |= {value: column for value, column in results.items() if value in read}
        for value in step.released:
            live.pop(value, None)
        yield from [(value, column) for value, column in results.items() if value in wanted]
