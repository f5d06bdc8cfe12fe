"""Optimizes inside the local functions that are to stay. Each body is a model of its own for that time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import partial

from onnx import FunctionProto, ModelProto, NodeProto, ValueInfoProto, helper

from onnxwright import serde
from onnxwright.analysis.context import Context
from onnxwright.analysis.functions import callers_first, needed_functions
from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import Options
from onnxwright.api.rules import standard_rules
from onnxwright.build import GraphBuilder
from onnxwright.errors import Declined, ShapeError
from onnxwright.ir import Header, Node, Patch, Type
from onnxwright.ops.lattice import VARIES
from onnxwright.rewrite.admission import Effects, check_effects
from onnxwright.rewrite.pattern import Stage, stage_of
from onnxwright.serde.protos import find_all
from onnxwright.serde.types import is_statable
from onnxwright.target import Target

_OPAQUE = "onnxwright.opaque"
"""The domain in which a node hides from all rules while it refers to attributes of the call."""
_UNDONE = ("ConstantToInitializer",)
"""Records that change nothing in the end, since a function has no initializers."""


def optimize_functions(builder: GraphBuilder, options: Options, target: Target) -> None:
    """A body is optimized for what all of its calls have in common."""
    model, opsets = builder.model, dict(builder.model.opsets)
    rules = [rule for rule in standard_rules(target) if stage_of(rule) is not Stage.OPSET]
    optimizer = partial(GraphOptimizer, extra_patterns=options.extra_patterns, skip=options.skipped, target=target)
    functions = needed_functions(model.functions, model.graph)
    calls: defaultdict[str, list[Node]] = defaultdict(list)
    sensitive: set[str] = set()

    def note_calls(caller: GraphBuilder, is_exact: bool) -> None:
        caller.refresh_shapes()
        for node in caller.graph.all_nodes():
            if function := serde.find_function(caller.model, node):
                calls[_label(function)].append(node)
                sensitive.update([_label(function)] if is_exact or _last_bit_counts(caller, node) else [])

    note_calls(builder, options.exact)
    done = {}
    unknown: set[str] = set()  # The functions of which some calls have no known types.
    for function in callers_first(functions):
        label, body = _label(function), None
        if label not in unknown and _can_stand_alone(function, calls[label]):
            try:
                body = GraphBuilder(_as_model(function, calls[label], functions, model.ir_version))
                optimizer(body, rules, exact=label in sensitive).optimize()
                note_calls(body, label in sensitive)
            except ShapeError:  # It is called only in a branch that cannot run.
                body = None
        if body and any(record.pattern_name not in _UNDONE for record in body.rewrites):
            done[label] = _as_function(function, body.to_onnx())
            opsets = {entry.domain: entry.version for entry in done[label].opset_import} | opsets
        for node in find_all(function, NodeProto):
            if body is None or _refers(node):
                unknown.add(f"{node.domain}::{node.op_type}:{node.overload}")
    if done or len(functions) < len(model.functions):
        header = Header(opsets, functions=[done.get(_label(function), function) for function in functions])
        builder.commit(Patch("OptimizeFunctions", model.graph, {}, header=header))


def _label(function: FunctionProto) -> str:
    return f"{function.domain}::{function.name}:{function.overload}"


def _refers(node: NodeProto) -> bool:
    return any(attribute.ref_attr_name for attribute in node.attribute)


def _last_bit_counts(builder: GraphBuilder, call: Node) -> bool:
    try:
        for value in filter(None, call.outputs):
            check_effects(Context(builder), value, Effects(rounds=True, flips_zero=True))
    except Declined:
        return True
    return False


def _can_stand_alone(function: FunctionProto, calls: Sequence[Node]) -> bool:
    """Each call gives each input, whose type is known, and no hidden node has a subgraph, which may read others."""
    names, hidden = [*function.input, *function.output], filter(_refers, find_all(function, NodeProto))
    is_typed = all(
        len(c.operands) == len(function.input) and all(is_statable(v.type) for v in c.operands) for c in calls
    )
    has_bodies = any(attribute.type in (attribute.GRAPH, attribute.GRAPHS) for n in hidden for attribute in n.attribute)
    return bool(calls) and is_typed and len(set(names)) == len(names) and not has_bodies


def _as_model(
    function: FunctionProto, calls: Sequence[Node], functions: list[FunctionProto], ir_version: int
) -> ModelProto:
    nodes = deepcopy(function)
    for number, node in enumerate(filter(_refers, list(find_all(nodes, NodeProto)))):
        stored = helper.make_attribute("node", node.SerializeToString().hex())
        del node.attribute[:]
        node.domain, node.op_type, node.overload = _OPAQUE, f"Node{number}", ""
        node.attribute.append(stored)
    names: dict[object, str] = {}
    inputs = [_common(name, [c.operand(at).type for c in calls], names) for at, name in enumerate(function.input)]
    graph = helper.make_graph(
        nodes.node, function.name, inputs, [ValueInfoProto(name=name) for name in function.output]
    )
    opsets = [*function.opset_import, helper.make_opsetid(_OPAQUE, 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=ir_version)


def _common(name: str, types: list[Type], names: dict[object, str]) -> ValueInfoProto:
    """Sizes that are equal in each call get one name."""
    if any(known.kind != "tensor" or known.elem_type != types[0].elem_type for known in types):
        return ValueInfoProto(name=name)
    shapes = [known.shape for known in types if known.shape is not None]
    shape: list[int | str | None] | None = None
    if len(shapes) == len(types) and len(set(map(len, shapes))) == 1:
        shape = []
        for sizes in zip(*shapes):
            is_fixed = len(set(sizes)) == 1 and isinstance(sizes[0], int)
            shape.append(
                sizes[0] if is_fixed else None if VARIES in sizes else names.setdefault(sizes, f"n{len(names)}")
            )
    return helper.make_tensor_value_info(name, types[0].elem_type, shape)


def _as_function(original: FunctionProto, model: ModelProto) -> FunctionProto:
    function = deepcopy(original)
    del function.node[:], function.value_info[:], function.opset_import[:]
    function.opset_import.extend(entry for entry in model.opset_import if entry.domain != _OPAQUE)
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in model.graph.initializer]
    function.node.extend([*constants, *model.graph.node])
    for node in [node for node in find_all(function, NodeProto) if node.domain == _OPAQUE]:
        stored = NodeProto.FromString(bytes.fromhex(node.attribute[0].s.decode()))
        stored.input[:], stored.output[:] = node.input, node.output
        node.CopyFrom(stored)
    return function
