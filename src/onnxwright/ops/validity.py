"""Refuses a node whose form its operator's schema does not allow, so that no rule has to expect one.

Types and sizes are left to inference. An attribute that the schema lacks passes, since vendors add their own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any

from onnx import AttributeProto, ModelProto, defs

from onnxwright.errors import ModelError
from onnxwright.ir import Node, OpaqueAttribute, Tensor, Value
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES
from onnxwright.ops.schemas import Formal, Schema, find_schema, is_understood
from onnxwright.ops.spelling import input_index
from onnxwright.serde import LoadedModel, load, printable

_NEWEST_ML_OPSET = defs.onnx_ml_opset_version()
_ELEM_TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype", "output_datatype", "stash_type"})


def load_valid(source: ModelProto | str | PathLike[str], base_dir: str | PathLike[str] | None = None) -> LoadedModel:
    model = load(source, base_dir)
    try:
        check_nodes((node for graph in model.graph.walk() for node in graph.nodes), model.opsets)
    except ModelError as error:
        raise (ModelError(f"{fspath(source)!r}: {error}") if isinstance(source, str | PathLike) else error) from None
    return model


def check_nodes(nodes: Iterable[Node], opsets: Mapping[str, int]) -> None:
    """A deep model repeats one layer, so nodes of one form are checked once."""
    seen = set()
    for node in nodes:
        inputs, outputs = node.inputs, node.outputs
        form = node.op, node.attrs, len(inputs), len(outputs)
        if node.bodies or not (all(inputs) and all(outputs)):
            _check(node, opsets)
        elif form not in seen:
            seen.add(form)
            _check(node, opsets)


def _check(node: Node, opsets: Mapping[str, int]) -> None:
    opset = opsets.get(node.domain, 0)
    is_known = is_understood(opset) if not node.domain else node.domain == "ai.onnx.ml" and opset <= _NEWEST_ML_OPSET
    schema = find_schema(node.op_type, opset, node.domain) if is_known else None
    # Before opset 13 a `Resize` must name even the inputs that it ignores. Some tools omit them all the same.
    inputs = node.inputs[:1] if node.op == "Resize" and opset in (11, 12) else node.inputs
    problem = schema and (
        _attribute_problem(node, schema, opset)
        or _count_problem("input", len(node.inputs), schema.input_counts)
        or _count_problem("output", len(node.outputs), schema.output_counts)
        or _omission("input", inputs, schema.inputs)
        or _omission("output", node.outputs, schema.outputs)
        or _body_problem(node)
    )
    if problem:
        raise ModelError(printable(f"the {node} is not valid in opset {opset}: {problem}"))


def _count_problem(side: str, count: int, allowed: range) -> str:
    return "" if count in allowed else f"it has {count} {side}s, and needs {span(allowed)}"


def span(counts: range) -> str:
    if len(counts) == 1:
        return str(counts.start)
    return f"at least {counts.start}" if len(counts) > 1 << 20 else f"{counts.start} to {counts[-1]}"


def _omission(side: str, values: Iterable[Value | None], formals: tuple[Formal, ...]) -> str:
    for index, value in enumerate(values):
        formal = formals[min(index, len(formals) - 1)]
        if value is None and not formal.optional and not (formal.variadic and side == "output"):
            return f"its {side} {formal.name!r} cannot be omitted"
    return ""


def _attribute_problem(node: Node, schema: Schema, opset: int) -> str:
    kinds = {name: _kind(value) for name, value in node.attrs.items()}
    kinds |= {body.attribute: "GRAPHS" if body.listed else "GRAPH" for body in node.bodies}
    for name, attribute in schema.attributes.items():
        wanted = AttributeProto.AttributeType.Name(attribute.kind)
        if attribute.required and name not in kinds:
            return f"it lacks the attribute {name!r}"
        if kinds.get(name, wanted) != wanted:
            return f"its attribute {name!r} must be {wanted}, not {kinds[name]}"
        given = node.attrs.get(name, attribute.default)
        if name in _ELEM_TYPE_ATTRIBUTES and given != attribute.default and given not in KNOWN_ELEM_TYPES:
            return f"its attribute {name!r} is {given}, which is no element type"
    for name in kinds:
        if input_index(node.op, name, opset) is not None:
            return f"its attribute {name!r} must be an input"
    if node.op == "Constant" and len(kinds.keys() & schema.attributes.keys()) != 1:
        return "it must have one value"
    return ""


def _kind(value: Any) -> str:
    if isinstance(value, OpaqueAttribute):
        proto = AttributeProto.FromString(value.proto)
        return "a reference" if proto.ref_attr_name else str(AttributeProto.AttributeType.Name(proto.type))
    if isinstance(value, tuple):
        return _kind(value[0] if value else 0) + "S"
    return "TENSOR" if isinstance(value, Tensor) else {int: "INT", float: "FLOAT", str: "STRING"}[type(value)]


def _body_problem(node: Node) -> str:
    """Checks the counts of a body's inputs and outputs. A `Loop` has the counter and the condition among them."""
    inputs, outputs = len(node.inputs), len(node.outputs)
    wanted = {"If": (0, outputs), "Loop": (max(inputs, 2), outputs + 1)}.get(node.op)
    for body in node.bodies:
        found = len([value for value in body.inputs if value not in body.defaults]), len(body.outputs)
        if wanted and wanted not in (found, (len(body.inputs), found[1])):
            return "its {} has {} inputs and {} outputs, and needs {} and {}".format(body.attribute, *found, *wanted)
    return ""
