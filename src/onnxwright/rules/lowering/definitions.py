"""The last resorts: a node's value, and the function bodies by which ONNX itself defines some operators."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, TypeProto, defs

from onnxwright.analysis.regions import needed_nodes
from onnxwright.ir import Node, Value
from onnxwright.ops.schemas import find_schema
from onnxwright.rewrite import Draft, require
from onnxwright.rules.opset.respelling import with_keywords
from onnxwright.serde import instantiate, node_to_proto
from onnxwright.serde.attributes import constant_tensor
from onnxwright.serde.types import type_proto

_LARGEST_FOLDED = 1 << 24
_UNSTABLE = ("GroupNormalization", "LayerNormalization", "MeanVarianceNormalization", "Softplus")
"""Their definitions cancel or overflow on inputs that the operators take."""


def as_constant(op: Draft, node: Node, *inputs: Value | None) -> tuple[Value, ...] | None:
    """Folding leaves a node whose last bit may count, as in the buckets of relative positions. This one cannot stay."""
    if not all(value.const for value in node.operands) or not op.target.lacks.objection_to(node, op.opset):
        return None
    results = op.rebuild_all(node, *inputs)
    return (
        results if all(value and value.const and value.const.nbytes <= _LARGEST_FOLDED for value in results) else None
    )


def by_definition(op: Draft, node: Node, *inputs: Value | None) -> list[Value | None] | None:
    found = _definition(node, op.opset) if not node.domain and find_schema(node.op, op.opset) else None
    if found is None or node.bodies or node.op in _UNSTABLE:
        return None
    function, opset = found
    # A body need not compute the outputs that the call omits. Its first input holds their places.
    function.output[:] = [name if old else function.input[0] for name, old in zip(function.output, node.outputs)]
    steps, outputs = instantiate(function, node, op.model)
    made: dict[Value | None, Value | None] = {value: value for value in (*inputs, None)}
    # The target need not have the steps that serve only omitted outputs.
    for step in needed_nodes(steps, [new for old, new in zip(node.outputs, outputs) if old]):
        require(not step.bodies, "its definition has a loop or a branch")
        operands = [made[value] for value in step.inputs]
        if step.op == "Constant":
            made[step.output] = op.constant(constant_tensor(step.attrs))
            continue
        operands, keywords = with_keywords(step.op, operands, step.attrs, opset)
        name = step.op
        if name == "CastLike" and (like := operands.pop()):  # The model's opset may not have it.
            name, keywords["to"] = "Cast", like.elem_type
        made.update(zip(step.outputs, op.operator(name)(*operands, outputs=len(step.outputs), **keywords)))
        made[None] = None
    return [old and made[new] for old, new in zip(node.outputs, outputs)]


def _definition(node: Node, opset: int) -> tuple[FunctionProto, int] | None:
    """The body for this call, and the opset in which it is written: the nearest to the model's that has one."""
    schema: Any = defs.get_schema(node.op, opset)  # Its stub lacks the methods for function bodies.
    plain, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    version = min([*plain, *dependent], key=lambda version: (version > opset, abs(version - opset)), default=None)
    if version is None:
        return None
    if version in plain:
        text = schema.get_function_with_opset_version(version)
    else:
        proto = node_to_proto(node).SerializeToString()
        types = [(type_proto(value.type) if value else TypeProto()).SerializeToString() for value in node.inputs]
        text = schema.get_context_dependent_function_with_opset_version(version, proto, types)
    function = FunctionProto.FromString(text)
    require(function.node, "its definition does not cover this call")
    function.attribute_proto.extend(given.default_value for given in schema.attributes.values())
    return function, version
