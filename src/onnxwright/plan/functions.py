"""A fused node is a call of a local function that holds the nodes which it stands for.

So shape inference, records and export need to know nothing of any one fusion. Calls of one kind share their operator
name, by which patterns match them, and the overload tells their bodies apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b

from onnx import FunctionProto, ModelProto, NodeProto, helper

from onnxwright.ir import Header, Model, Node, Patch, Value
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.admission import Effects
from onnxwright.serde import attribute_proto, find_function, instantiate
from onnxwright.serde.protos import find_all

DOMAIN = "onnxwright"

_IR_WITH_FUNCTIONS = 8
_IR_WITH_OVERLOADS = 10


def fuse(op: Draft, op_type: str, *nodes: Node) -> Value | dict[Value, Value]:
    """Make one node of several, for a pattern to return. Give the nodes in order, with the root last."""
    *inner, root = nodes
    require(not any(node.bodies for node in nodes), "a node has a subgraph")
    readers = {reader for node in inner for value in node.outputs if value for reader in value.uses}
    require(readers.issubset(nodes), "an inner value is read elsewhere")
    olds = [value for value in root.outputs if value]
    require(not root.alive or any(value.uses for value in olds), "nothing reads the result")
    op.check(dict(zip(olds, olds)), Effects(grows=True))

    function, inputs = _outline(op.model, op_type, nodes)
    news = [Value(old.name, op.graph) for old in olds]
    for old, new in zip(olds, news):
        new.type = old.type
    call = Node(op.graph, op_type, [*inputs], news, domain=DOMAIN, source=NodeProto(overload=function.overload))
    if find_function(op.model, call) is None:
        _define(op, function)
    return news[0] if len(root.outputs) == 1 else dict(zip(olds, news))


def parts(model: Model, node: Node) -> list[Node]:
    """Detached copies of the nodes that a fused node stands for, the root last. Any other node stands for itself."""
    function = find_function(model, node) if node.domain == DOMAIN else None
    return instantiate(function, node, model)[0] if function and function.overload else [node]


def _outline(model: Model, op_type: str, nodes: Sequence[Node]) -> tuple[FunctionProto, list[Value]]:
    """The function, with an input for each place where the nodes read an outer value, and those values."""
    function = FunctionProto(domain=DOMAIN, name=op_type)
    names: dict[Value, str] = {}
    inputs: list[Value] = []

    def read(value: Value | None) -> str:
        if value is None or value in names:
            return names[value] if value else ""
        inputs.append(value)
        function.input.append(f"x{len(inputs)}")
        return function.input[-1]

    for node in nodes:
        for part in parts(model, node):
            proto = function.node.add(op_type=part.op_type, domain=part.domain, input=list(map(read, part.inputs)))
            proto.attribute.extend(attribute_proto(name, value) for name, value in part.attrs.items())
            if part.source and part.source.overload:
                proto.overload = part.source.overload
            for value in part.outputs:
                proto.output.append(names.setdefault(value, f"y{len(names)}") if value else "")
        names.update(zip(filter(None, node.outputs), filter(None, proto.output)))
    function.output.extend(filter(None, proto.output))
    domains = sorted({proto.domain for proto in function.node})
    function.opset_import.extend(helper.make_opsetid(domain, model.opsets[domain]) for domain in domains)
    function.overload = blake2b(function.SerializeToString(deterministic=True), digest_size=6).hexdigest()
    return function, inputs


def _define(op: Draft, function: FunctionProto) -> None:
    model = op.model
    header = Header(functions=[*model.functions, function], ir_version=max(model.ir_version, _IR_WITH_OVERLOADS))
    if DOMAIN not in model.opsets:
        header.opsets = model.opsets | {DOMAIN: 1}
    op.builder.commit(Patch("DefineFunction", model.graph, {}, header=header))


def spell_out_overloads(proto: ModelProto, source_ir_version: int) -> None:
    """Give each fused function a name of its own: a runtime that predates overloads would take one body for all."""
    if not any(function.domain == DOMAIN and function.overload for function in proto.functions):
        return
    called = set()
    for node in find_all(proto, NodeProto):
        if node.domain == DOMAIN and node.overload:
            node.op_type += f"_{node.overload}"
            node.ClearField("overload")
        called.add(node.op_type)
    distinct = {}  # A model that was exported before may have some of them already.
    for function in proto.functions:
        if function.domain == DOMAIN and function.overload:
            function.name += f"_{function.overload}"
            function.ClearField("overload")
            if function.name not in called:
                continue
        distinct[function.domain, function.name, function.overload] = function
    del proto.functions[:]
    proto.functions.extend(distinct.values())
    proto.ir_version = max(source_ir_version, _IR_WITH_FUNCTIONS)
