"""Inlining of a model's local functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import FunctionProto, NodeProto

from onnxwright.build import GraphBuilder
from onnxwright.errors import ModelError
from onnxwright.ir import Graph, Header, Model, Node, Patch
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.validity import check_nodes
from onnxwright.rewrite import Stage
from onnxwright.serde import find_function, instantiate, standard_domain

MAX_INLINED_NODES = 2_000_000
"""Calls within calls can multiply. If they would add more nodes than this, all stay calls."""

_Key = tuple[str, str, str]


class InlineFunctions:
    """A call of a local function becomes the function's nodes, and functions that nothing calls go."""

    name = "InlineFunctions"
    stage = Stage.PREPARE

    def run(self, builder: GraphBuilder) -> bool:
        model, before = builder.model, len(builder.rewrites)
        if not model.functions:
            return False
        library = _Library(model.functions)
        pending = model.graph.all_nodes()[::-1]
        if sum(library.sizes.get(_called(node), 0) for node in pending) <= MAX_INLINED_NODES:
            while pending:
                pending += reversed(self._inline(builder, pending.pop()))
        self._drop_unused(builder, library)
        return len(builder.rewrites) > before

    def _inline(self, builder: GraphBuilder, call: Node) -> list[Node]:
        """Returns the new nodes, among which may be further calls."""
        model = builder.model
        function = find_function(model, call) if call.alive else None
        if function is None or _is_fallback(call, model) or not _means_the_same(function, model):
            return []
        if not any(call.outputs) or any(value and model.is_kept(value) for value in call.outputs):
            return []
        nodes, outputs = instantiate(function, call, model)
        imports = {standard_domain(opset.domain): opset.version for opset in function.opset_import}
        check_nodes(_with_inner(nodes), imports)
        header = (
            None if imports.keys() <= model.opsets.keys() else Header(opsets=model.opsets | (imports | model.opsets))
        )
        redirects = {old: new for old, new in zip(call.outputs, outputs) if old is not None}
        return _with_inner(builder.commit(Patch(self.name, call.graph, redirects, header=header)).added)

    def _drop_unused(self, builder: GraphBuilder, library: _Library) -> None:
        model = builder.model
        needed = library.reachable(map(_called, builder.graph.all_nodes()))
        functions = [function for key, function in library.functions.items() if key in needed]
        if len(functions) < len(model.functions):
            idle = {key[0] for key in library.functions} - {key[0] for key in needed} - {""}
            opsets = {domain: version for domain, version in model.opsets.items() if domain not in idle}
            builder.commit(Patch(self.name, model.graph, {}, header=Header(opsets=opsets, functions=functions)))


class _Library:
    """Which function calls what, and how many nodes each stands for."""

    def __init__(self, functions: list[FunctionProto]) -> None:
        self.functions = {(standard_domain(f.domain), f.name, f.overload): f for f in functions}
        self.calls = {
            key: [(standard_domain(node.domain), node.op_type, node.overload) for node in _nested(function.node)]
            for key, function in self.functions.items()
        }
        self.sizes: dict[_Key, int] = {}
        """Each function comes after those that it calls."""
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
    """Those that the graph calls, directly or through others."""
    library = _Library(functions)
    needed = library.reachable(map(_called, graph.all_nodes()))
    return [function for key, function in library.functions.items() if key in needed]


def callers_first(functions: list[FunctionProto]) -> list[FunctionProto]:
    library = _Library(functions)
    return [library.functions[key] for key in reversed(library.sizes)]


def inlined_operators(model: Model) -> Counter[str]:
    """How often each operator occurs, in subgraphs too, if each call stands for the nodes of its function."""
    nodes = [node for graph in model.graph.walk() for node in graph.nodes]
    if not model.functions:
        return Counter([node.op for node in nodes])
    library, calls, counts = _Library(model.functions), Counter(map(_called, nodes)), Counter[str]()
    for key in reversed(library.sizes):
        times = calls.pop(key, 0)
        for callee in library.calls[key]:
            calls[callee] += times
    for (domain, op_type, _), count in calls.items():
        counts[f"{domain}::{op_type}" if domain else op_type] += count
    return +counts


def _with_inner(nodes: list[Node]) -> list[Node]:
    return [*nodes, *(inner for node in nodes for body in node.bodies for inner in body.all_nodes())]


def _called(node: Node) -> _Key:
    return node.domain, node.op_type, node.source.overload if node.domain and node.source else ""


def _nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nested(graph.node)


def _is_fallback(call: Node, model: Model) -> bool:
    """Whether a runtime may have an operator of that name, which it then runs in place of the function."""
    schema = find_schema(call.op_type, model.opsets.get(call.domain, 0), call.domain)
    return schema is not None or call.domain == "com.microsoft"


def _means_the_same(function: FunctionProto, model: Model) -> bool:
    """A function may import another version of a domain than the model does. Its operators must not differ there."""
    for opset in function.opset_import:
        domain = standard_domain(opset.domain)
        version = model.opsets.get(domain, opset.version)
        for node in _nested(function.node) if version != opset.version else ():
            if standard_domain(node.domain) == domain:
                theirs, ours = (find_schema(node.op_type, at, domain) for at in (opset.version, version))
                if theirs is None or ours is None or theirs.since != ours.since:
                    return False
    return True
