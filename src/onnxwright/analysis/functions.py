"""Which of a model's local functions call which, and how many nodes each call stands for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, NodeProto

from onnxwright.errors import ModelError
from onnxwright.ir import Graph, Model, Node
from onnxwright.serde.reader import standard_domain

_Key = tuple[str, str, str]


class CallGraph:
    """Which function calls which, and how many nodes each one expands to."""

    def __init__(self, functions: list[FunctionProto]) -> None:
        self.functions = {(standard_domain(f.domain), f.name, f.overload): f for f in functions}
        self.calls = {
            key: [(standard_domain(node.domain), node.op_type, node.overload) for node in nested_nodes(function.node)]
            for key, function in self.functions.items()
        }
        self.sizes: dict[_Key, int] = {}
        """The node counts, in an order in which each function comes after those that it calls."""
        try:
            for key in TopologicalSorter(self.calls).static_order():
                if key in self.calls:
                    self.sizes[key] = sum(self.sizes.get(callee, 1) for callee in self.calls[key])
        except CycleError as error:
            raise ModelError(f"function {error.args[1][0][1]!r} calls itself") from None

    def reachable(self, calls: Iterable[_Key]) -> set[_Key]:
        found = set(calls)
        pending = list(found)
        while pending:
            fresh = set(self.calls.get(pending.pop(), ())) - found
            found |= fresh
            pending += fresh
        return found


def needed_functions(functions: list[FunctionProto], graph: Graph) -> list[FunctionProto]:
    """The functions that the graph calls, directly or through others."""
    call_graph = CallGraph(functions)
    needed = call_graph.reachable(map(callee_of, graph.all_nodes()))
    return [function for key, function in call_graph.functions.items() if key in needed]


def callers_first(functions: list[FunctionProto]) -> list[FunctionProto]:
    call_graph = CallGraph(functions)
    return [call_graph.functions[key] for key in reversed(call_graph.sizes)]


def inlined_operators(model: Model) -> Counter[str]:
    """How often each operator occurs, in subgraphs too, if each call stands for the nodes of its function."""
    nodes = [node for graph in model.graph.walk() for node in graph.nodes]
    if not model.functions:
        return Counter([node.op for node in nodes])
    call_graph, calls, counts = CallGraph(model.functions), Counter(map(callee_of, nodes)), Counter[str]()
    for key in reversed(call_graph.sizes):
        times = calls.pop(key, 0)
        for callee in call_graph.calls[key]:
            calls[callee] += times
    for (domain, op_type, _), count in calls.items():
        counts[f"{domain}::{op_type}" if domain else op_type] += count
    return +counts


def callee_of(node: Node) -> _Key:
    return node.domain, node.op_type, node.source.overload if node.domain and node.source else ""


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from nested_nodes(graph.node)
