"""Inlining of a model's local functions."""

from __future__ import annotations

from onnx import FunctionProto

from onnxwright.analysis.functions import CallGraph, callee_of, nested_nodes
from onnxwright.build import GraphBuilder
from onnxwright.ir import Header, Model, Node, Patch
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.validity import check_nodes
from onnxwright.rewrite import Stage
from onnxwright.serde import find_function, instantiate, standard_domain

MAX_INLINED_NODES = 2_000_000
"""Nested calls can multiply the nodes. If inlining would give more than this many, no call is inlined."""


class InlineFunctions:
    """A call of a local function becomes the function's nodes, and functions that nothing calls are removed

    Other rules can then work across the border of the function.
    """

    name = "InlineFunctions"
    stage = Stage.PREPARE

    def run(self, builder: GraphBuilder) -> bool:
        model, before = builder.model, len(builder.rewrites)
        if not model.functions:
            return False
        call_graph = CallGraph(model.functions)
        pending = model.graph.all_nodes()[::-1]
        if sum(call_graph.sizes.get(callee_of(node), 0) for node in pending) <= MAX_INLINED_NODES:
            while pending:
                pending += reversed(self._inline(builder, pending.pop()))
        self._drop_unused(builder, call_graph)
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

    def _drop_unused(self, builder: GraphBuilder, call_graph: CallGraph) -> None:
        model = builder.model
        needed = call_graph.reachable(map(callee_of, builder.graph.all_nodes()))
        functions = [function for key, function in call_graph.functions.items() if key in needed]
        if len(functions) < len(model.functions):
            idle = {key[0] for key in call_graph.functions} - {key[0] for key in needed} - {""}
            opsets = {domain: version for domain, version in model.opsets.items() if domain not in idle}
            builder.commit(Patch(self.name, model.graph, {}, header=Header(opsets=opsets, functions=functions)))


def _with_inner(nodes: list[Node]) -> list[Node]:
    return [*nodes, *(inner for node in nodes for body in node.bodies for inner in body.all_nodes())]


def _is_fallback(call: Node, model: Model) -> bool:
    """Whether a runtime may have an operator of that name, which it then runs in place of the function."""
    schema = find_schema(call.op_type, model.opsets.get(call.domain, 0), call.domain)
    return schema is not None or call.domain == "com.microsoft"


def _means_the_same(function: FunctionProto, model: Model) -> bool:
    """A function may import another version of a domain than the model does. Its operators must not differ there."""
    for opset in function.opset_import:
        domain = standard_domain(opset.domain)
        version = model.opsets.get(domain, opset.version)
        for node in nested_nodes(function.node) if version != opset.version else ():
            if standard_domain(node.domain) == domain:
                theirs, ours = (find_schema(node.op_type, at, domain) for at in (opset.version, version))
                if theirs is None or ours is None or theirs.since != ours.since:
                    return False
    return True
