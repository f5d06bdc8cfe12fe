"""Times each node of a model in onnxruntime, as it would be deployed.

The runtime first saves the graph that it would run, with its own fusions. That graph is then profiled, so each time
belongs to a node whose attributes, weights and symbolic shapes are known.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxwright import serde
from onnxwright.build import GraphBuilder
from onnxwright.dim import Expr, symbols
from onnxwright.errors import CheckError, OnnxwrightError
from onnxwright.ir import Node, Shape, Tensor, Value
from onnxwright.ops.arithmetic import is_convolution, is_product, only_copies, operations
from onnxwright.ops.element_types import FLOATS
from onnxwright.serde.protos import find_all
from onnxwright.serde.strings import from_bytes, to_bytes
from onnxwright.verify.cases import describe
from onnxwright.verify.profile import Cost, Kind, Profile
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.stopwatch import Stopwatch
from onnxwright.verify.timing import clock_for

_LEAST_ROUNDS, _MOST_ROUNDS = 4, 30
_TIME_SLICE = 0.001
"""A node that is quicker than this is likely to get through some round without being interrupted."""
_MOST_OVERHEAD = 3e-6
"""The profiler's own work is part of each call's time. The quickest call shows how much, unless all calls are long."""
_BUSY = "the machine was busy, so the times of the longest nodes are estimates"


class _KernelRun(NamedTuple):
    node: str
    seconds: float
    shapes: list[Shape]
    """Those of the outputs."""


def profile_file(path: Path, stopwatch: Stopwatch, label: str) -> Profile:
    """`label` is what an error calls the model."""
    with TemporaryDirectory(prefix="onnxwright-", ignore_cleanup_errors=True) as folder:
        deployed = Path(folder, "deployed.onnx")
        try:
            feeds = stopwatch.feeds(path, Runner(path, True, stopwatch.threads, save_as=deployed), label)
            names = _number_nodes(deployed)
            runner = Runner(deployed, False, stopwatch.threads, profile_in=Path(folder))
            spent = _run(runner, feeds, stopwatch)
        except RunFailure as error:
            raise CheckError(f"cannot profile {label}, which onnxruntime does not run: {error}") from None
        runs = list(_read_runs(runner.end_profiling()))
        builder = GraphBuilder(serde.load(deployed))
        with suppress(OnnxwrightError):  # The runtime's graph need not be valid ONNX. Then there are no formulas.
            builder.refresh_shapes()
    if len(runs) < len(feeds):
        raise CheckError(f"cannot profile {label}: one run makes more calls than onnxruntime records, a million")

    # A node that holds subgraphs is left out, since the nodes in those have its time.
    nodes = {node.name: node for node in builder.graph.all_nodes() if not node.bodies}
    rounds = [runs[start : start + len(feeds)] for start in range(0, len(runs) - len(feeds) + 1, len(feeds))]
    times = _least_times(rounds, nodes)
    excess = sum(times.values()) - spent
    is_busy = excess > 0 and _deduct_interruptions(times, excess)
    calls = Counter(call.node for run in rounds[0] for call in run)
    counts = _count_operations(builder, nodes, rounds[0], feeds)
    sizes = {name for value in builder.graph.inputs for size in value.type.shape or () for name in symbols(size)}
    total = sum(times.values()) or 1
    costs = [
        Cost(
            name=names[number],
            op=nodes[number].op_type,
            calls=calls[number],
            seconds=seconds,
            share=seconds / total,
            operations=counts.get(number),
            formula=_formula(nodes[number], sizes),
            weight_bytes=sum(tensor.nbytes for tensor in _constants(nodes[number])),
            kind=_kind(nodes[number]),
        )
        for number, seconds in sorted(times.items(), key=lambda item: -item[1])
    ]
    return Profile(costs, "; ".join(map(describe, feeds)), len(rounds), [_BUSY] * is_busy)


def _number_nodes(path: Path) -> dict[str, str]:
    """The runtime's profile knows nodes by name, so each gets a number for one. Returns their former names."""
    model, names = onnx.load(path, load_external_data=False), {}
    for number, node in enumerate(find_all(model.graph, onnx.NodeProto)):
        names[str(number)] = from_bytes(to_bytes(node.name or next(filter(None, node.output), "")))
        node.name = str(number)
    path.write_bytes(model.SerializeToString())
    return names


def _run(runner: Runner, feeds: Sequence[Feeds], stopwatch: Stopwatch) -> float:
    """Returns the time of the quickest round: processor time, where that can be had."""
    clock, stop = clock_for(stopwatch.threads), perf_counter() + stopwatch.seconds
    spent: list[float] = []
    while len(spent) < _LEAST_ROUNDS or (len(spent) < _MOST_ROUNDS and perf_counter() < stop):
        start = clock()
        for case in feeds:
            runner.run(case)
        spent.append(clock() - start)
    return min(spent)


def _read_runs(path: Path) -> Iterator[list[_KernelRun]]:
    """The calls of each run that the profile holds to its end."""

    def shrink(item: dict[str, Any]) -> Any:
        if item.get("cat") == "Node" and item["name"].endswith("_kernel_time"):
            shapes = [tuple(shape) for typed in item["args"]["output_type_shape"] for shape in typed.values()]
            return _KernelRun(item["name"].removesuffix("_kernel_time"), item["dur"] / 1e6, shapes)
        return item["name"] if "cat" in item else item

    calls: list[_KernelRun] = []
    for event in json.loads(path.read_bytes(), object_hook=shrink):
        if isinstance(event, _KernelRun):
            calls.append(event)
        elif event == "model_run":
            yield calls
            calls = []


def _least_times(rounds: Sequence[Sequence[list[_KernelRun]]], nodes: Mapping[str, Node]) -> dict[str, float]:
    """Cold caches and other programs only ever add time, so each node's quickest round is its truest."""
    least: dict[str, float] = {}
    quickest = min((call.seconds for runs in rounds for run in runs for call in run), default=0)
    overhead = min(0.9 * quickest, _MOST_OVERHEAD)
    for runs in rounds:
        times: dict[str, float] = {}
        for call in (call for run in runs for call in run if call.node in nodes):
            times[call.node] = times.get(call.node, 0) + call.seconds - overhead
        least |= {node: min(seconds, least.get(node, seconds)) for node, seconds in times.items()}
    return least


def _deduct_interruptions(times: dict[str, float], excess: float) -> bool:
    """The runtime measures the time that passes, and on a busy machine a long node is interrupted in every round.

    So what the nodes took beyond the processor time of a round is taken from the long ones. True if that was much.
    """
    beyond = {node: seconds - _TIME_SLICE for node, seconds in times.items() if seconds > _TIME_SLICE}
    part = min(excess / sum(beyond.values()), 1) if beyond else 0
    times |= {node: times[node] - part * seconds for node, seconds in beyond.items()}
    return part > 0.05


def _count_operations(
    builder: GraphBuilder, nodes: Mapping[str, Node], runs: Sequence[list[_KernelRun]], feeds: Sequence[Feeds]
) -> dict[str, int]:
    """From the shapes that the runtime saw, which are known also where they depend on the data."""
    seen: dict[Value, Shape] = {}
    counts: Counter[str] = Counter()
    every = {node.name: node for node in builder.graph.all_nodes()}

    def shape_of(value: Value) -> Shape:
        return value.shape if (shape := seen.get(value)) is None else shape

    for run, arrays in zip(runs, feeds):
        given = {value: arrays.get(value.name) for value in builder.graph.inputs}
        seen |= {value: array.shape for value, array in given.items() if isinstance(array, np.ndarray)}
        for call in run:
            outputs = [value for value in every[call.node].outputs if value]
            seen |= zip(outputs, call.shapes) if len(outputs) == len(call.shapes) else ()
            with suppress(OnnxwrightError):
                count = operations(every[call.node], shape_of)
                if isinstance(count, int):
                    counts[call.node] += count
    return counts


def _formula(node: Node, sizes: set[Expr]) -> str | None:
    with suppress(OnnxwrightError):
        if sizes.issuperset(symbols(count := operations(node))):
            return str(count)
    return None


def _constants(node: Node) -> list[Tensor]:
    """Older exporters list each weight as an input too, with its value as the default."""
    return [tensor for value in node.operands if (tensor := value.const or value.graph.defaults.get(value))]


def _kind(node: Node) -> Kind:
    if only_copies(node):
        return Kind.MOVES
    if node.op_type in ("Cast", "DequantizeLinear"):
        return Kind.CONVERSIONS
    if not is_product(node):
        return Kind.OTHER
    weights = [tensor for tensor in _constants(node) if len(tensor.shape) > 1]
    is_dequantized = any(value.producer and value.producer.op_type == "DequantizeLinear" for value in node.operands)
    if is_dequantized or any(tensor.elem_type not in FLOATS for tensor in weights):
        return Kind.QUANTIZED
    return Kind.CONVOLUTIONS if is_convolution(node) else Kind.PRODUCTS if weights else Kind.ACTIVATIONS
