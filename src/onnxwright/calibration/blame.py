"""Finds each layer's share in the error of each output.

The source runs once unchanged, and beside it runs one *probe* for each layer. A probe starts from the result that the
quantized layer gives on the unchanged inputs, and continues through the source's nodes. So its outputs show the error
of that layer alone.

That would cost a run for each layer, so only a few probes are kept. The two oldest are added into one, since small
errors pass through a model nearly linearly. They share its later error in proportion to their sizes at that point.
"""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxwright.analysis.neighbours import made_by
from onnxwright.calibration.items import Items
from onnxwright.calibration.measuring import QuantizedCopy
from onnxwright.errors import ExecutionError
from onnxwright.ir import Array, Node, Value
from onnxwright.plan.stepwise import steps
from onnxwright.rules.quantization.layers import Layer
from onnxwright.verify.loss import distance

_LARGEST = 1e300
_BYTES_OF_PROBE = 8 << 20
"""At a node with a larger result, such as a language model's logits, fewer probes are kept."""


@dataclass(eq=False)
class _Probe:
    shares: dict[Node, float]
    values: dict[Value, Any]
    """The values that differ from those of the unchanged run."""


def shares_of_layers(
    quantized: QuantizedCopy, layers: Iterable[Layer], items: Items, max_probes: int
) -> dict[Layer, Array]:
    """Each layer's share in the squared error of each output. Layers in one node divide its share by their sizes."""
    members: dict[Node, list[Layer]] = defaultdict(list)
    for layer in layers:
        members[_outermost(layer.node)].append(layer)
    places = {value: place for place, value in enumerate(quantized.source.graph.outputs)}
    squares = {node: np.zeros(len(places)) for node in members}
    for feeds in items:
        for node, output, difference in _probe(quantized, members, feeds, max_probes):
            squares[node][places[output]] += min(difference, _LARGEST)
    totals = np.maximum(np.sum(list(squares.values()), 0), 1 / _LARGEST)
    return {
        layer: squares[node] / totals * layer.weight.nbytes / sum(other.weight.nbytes for other in found)
        for node, found in members.items()
        for layer in found
    }


def _outermost(node: Node) -> Node:
    """The node of the main graph that holds this one."""
    return _outermost(node.graph.owner) if node.graph.owner else node


def _probe(
    quantized: QuantizedCopy, suspects: Collection[Node], feeds: Mapping[str, Any], max_probes: int
) -> Iterator[tuple[Node, Value, float]]:
    """The squared difference that each suspect causes in each output, on one item."""
    graph = quantized.source.graph
    clean = {value: feeds[value.name] for value in graph.inputs if value.name in feeds}
    probes: list[_Probe] = []
    waiting: dict[Node, _Probe] = {}
    for step in steps(quantized.source, graph.ordered(), clean, graph.outputs):
        if step.node in suspects:
            inputs, last = {value: clean[value] for value in step.reads}, quantized.last_nodes.get(step.node, step.node)
            waiting[last] = _Probe({step.node: 1.0}, _quantized_results(quantized, inputs, last))
        clean |= step.run(clean)
        size = sum(getattr(clean[value], "nbytes", 0) for value in step.node.outputs if value)
        while len(probes) > max(max_probes // (1 + size // _BYTES_OF_PROBE), 1):
            probes[:2] = [_merged(probes[0], probes[1], clean)]
        if step.node in waiting:
            probes.append(waiting.pop(step.node))
        outputs = [value for value in step.node.outputs if value and value.is_output]
        finished = [*step.released, *[value for value in outputs if len(value.uses) == 1]]
        for probe in probes:
            if any(value in probe.values for value in step.reads):
                with suppress(ExecutionError):  # An error has changed a shape. The probe then counts up to here.
                    probe.values |= step.run(ChainMap(probe.values, clean))
            for value in filter(probe.values.__contains__, outputs):
                difference = distance(clean[value], probe.values[value]).difference
                yield from ((node, value, share * difference) for node, share in probe.shares.items() if share)
            _drop(probe.values, finished)
        _drop(clean, finished)
        probes = [probe for probe in probes if probe.values]


def _drop(values: dict[Value, Any], finished: Iterable[Value]) -> None:
    for value in finished:
        values.pop(value, None)


def _quantized_results(quantized: QuantizedCopy, inputs: Mapping[Value, Any], last: Node) -> dict[Value, Any]:
    """Runs the nodes of the copy that lead from these inputs to the outputs of `last`."""
    values = {_unrounded(quantized.counterparts[value]): array for value, array in inputs.items()}
    wanted = {value: quantized.counterparts[value] for value in last.outputs if value and value.uses}
    for step in steps(quantized.builder, _between(values, wanted.values()), values, wanted.values()):
        values |= step.run(values)
    return {value: values[counterpart] for value, counterpart in wanted.items()}


def _unrounded(value: Value) -> Value:
    """The value before it was rounded to a grid. That rounding counts as an error of the layer that needs it."""
    cast = made_by(value, "Cast")
    pair = made_by(cast.operand() if cast else value, "DequantizeLinear")
    quantizer = pair and made_by(pair.operand(), "QuantizeLinear")
    return quantizer.operand() if quantizer else value


def _between(given: Collection[Value], wanted: Collection[Value]) -> list[Node]:
    nodes: dict[Node, None] = {}
    pending: list[Value | None] = list(wanted)
    while pending:
        value = pending.pop()
        if value and value not in given and value.producer and value.producer not in nodes:
            nodes[value.producer] = None
            pending += value.producer.reads()
    return sorted(nodes, key=Node.order)


def _merged(first: _Probe, second: _Probe, clean: Mapping[Value, Any]) -> _Probe:
    values, sizes = dict(first.values), []
    for probe in (first, second):
        deviations = {value: _deviation(clean[value], array) for value, array in probe.values.items()}
        sizes.append(
            sum(_relative_size(found, clean[value]) for value, found in deviations.items() if found is not None)
        )
    for value, deviation in deviations.items():
        can_add = value in values and deviation is not None and np.shape(values[value]) == deviation.shape
        values[value] = (values[value] + deviation).astype(clean[value].dtype) if can_add else second.values[value]
    parts = [size / sum(sizes) if 0 < sum(sizes) < np.inf else 0.5 for size in sizes]
    shares = {node: share * part for probe, part in zip((first, second), parts) for node, share in probe.shares.items()}
    return _Probe(shares, values)


def _deviation(clean: Any, probed: Any) -> Any:
    if isinstance(clean, np.ndarray) and clean.dtype.kind == "f" and clean.size and clean.shape == np.shape(probed):
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.subtract(probed, clean, dtype=np.float32), posinf=0, neginf=0)
    return None


def _relative_size(deviation: Any, clean: Any) -> float:
    """The mean relative error of the rows, as a normalization would see it. Else a few huge rows would decide."""
    with np.errstate(all="ignore"):
        errors, sizes = (np.square(np.atleast_1d(array), dtype=np.float32).sum(-1) for array in (deviation, clean))
        return float(np.nan_to_num(errors / (sizes + np.median(sizes)), posinf=0).mean())
