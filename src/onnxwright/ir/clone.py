"""Detached copies of nodes and graphs, for patches that move them or change a body."""

from __future__ import annotations

from collections.abc import Iterable

from onnxwright.ir.graph import Graph, Node, Value


def _clone_value(value: Value, into: Graph, copies: dict[Value, Value]) -> Value:
    copy = copies[value] = Value(value.name, into, value.const)
    copy.declared = value.declared
    return copy


def copy_of(value: Value) -> Value:
    """The output of a detached `Identity`, for where a value of its own is needed."""
    copy = Node(value.graph, "Identity", [value], [Value("Identity", value.graph)]).output
    copy.type = value.type
    return copy


def clone_nodes(nodes: Iterable[Node], into: Graph, copies: dict[Value, Value]) -> list[Node]:
    """Copy nodes, given in topological order. They read `copies[v]` for each `v` there, and add their outputs to it."""
    clones = []
    for node in nodes:
        inputs = [value and copies.get(value, value) for value in node.inputs]
        bodies = tuple(clone_graph(body, copies) for body in node.bodies)
        outputs = [value and _clone_value(value, into, copies) for value in node.outputs]
        clones.append(
            Node(into, node.op_type, inputs, outputs, node.attrs, node.domain, bodies, node.name, node.source)
        )
    return clones


def clone_graph(graph: Graph, copies: dict[Value, Value]) -> Graph:
    clone = Graph(graph.name, graph.attribute, graph.source)
    clone.listed = graph.listed
    clone.inputs = [_clone_value(value, clone, copies) for value in graph.inputs]
    clone.defaults = {copies[value]: tensor for value, tensor in graph.defaults.items()}
    clone.constants = {_clone_value(value, clone, copies): None for value in graph.constants}
    clone.sparse = {_clone_value(value, clone, copies): proto for value, proto in graph.sparse.items()}
    clone.nodes = dict.fromkeys(clone_nodes(graph.ordered(), clone, copies))
    clone.exit.inputs = [copies.get(value, value) for value in graph.outputs]
    clone.declared_outputs = list(graph.declared_outputs)
    return clone
