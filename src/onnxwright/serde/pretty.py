"""Models as text for people to read: one line for each input, initializer, node and output."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from onnxwright.errors import OnnxwrightError, UsageError
from onnxwright.ir import Model, Node, OpaqueAttribute
from onnxwright.serde import wire
from onnxwright.serde.attributes import attribute_value, is_empty_list
from onnxwright.serde.loading import load
from onnxwright.serde.reader import standard_domain
from onnxwright.serde.strings import printable
from onnxwright.serde.tensors import tensor_from_proto
from onnxwright.serde.writer import Outliner

_INDENT = "    "
_MAX_ITEMS = 16
_MAX_CHARACTERS = 200


def pretty_onnx(model: ModelProto | GraphProto | FunctionProto | NodeProto | Model | str | os.PathLike[str]) -> str:
    """The text of a model or of a part of one, with attributes and subgraphs, and without shape notes or weights."""
    if isinstance(model, Model | str | os.PathLike):
        return pretty_model(model)
    if isinstance(model, ModelProto):
        return _text(_model(model))
    if isinstance(model, GraphProto):
        return _text(_graph(model))
    if isinstance(model, FunctionProto):
        return _text(_function(model))
    if isinstance(model, NodeProto):
        return _text(_node(model, ""))
    raise UsageError(f"cannot print a {type(model).__name__}: it is no model, graph, function or node")


def pretty_model(model: Model | str | os.PathLike[str]) -> str:
    """The text of the model as it would be saved. No weight is read."""
    outline = Outliner(model if isinstance(model, Model) else load(model)).model()
    return _text(_model(ModelProto.FromString(wire.join(outline))))


def pretty_node(node: Node) -> str:
    """One line, and then those of the node's subgraphs."""
    return _text(_node(Outliner().node_proto(node), ""))


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _model(model: ModelProto) -> Iterator[str]:
    for entry in model.opset_import:
        yield f"opset: domain={standard_domain(entry.domain)!r} version={entry.version}"
    yield from _graph(model.graph)
    for function in model.functions:
        yield from _function(function)


def _graph(graph: GraphProto) -> Iterator[str]:
    yield f"graph: name={graph.name!r}"
    for info in graph.input:
        yield f"input: {_type(info.type)} {info.name}"
    for tensor in graph.initializer:
        yield f"init: {_tensor_type(tensor.data_type, tensor.dims)} {tensor.name}"
    for sparse in graph.sparse_initializer:
        yield f"init: sparse {_tensor_type(sparse.values.data_type, sparse.dims)} {sparse.values.name}"
    yield from _nodes(graph.node)
    for info in graph.output:
        yield f"output: {_type(info.type)} {info.name}"


def _function(function: FunctionProto) -> Iterator[str]:
    parameters = [*function.input, *(f"@{name}" for name in function.attribute)]
    parameters += [f"@{proto.name}={_attribute(proto)}" for proto in function.attribute_proto]
    operator = _operator(function.domain, function.name, function.overload)
    yield f"function: {operator}({_list(parameters)}) -> {_list(function.output)}"
    yield from (_INDENT + line for line in _nodes(function.node))


def _nodes(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for index, node in enumerate(nodes):
        yield from _node(node, f"{index}: ")


def _node(node: NodeProto, label: str) -> Iterator[str]:
    """Attributes are sorted, since their order means nothing."""
    arguments, bodies = [name or "''" for name in node.input], []
    for proto in sorted(node.attribute, key=lambda proto: str(proto.name)):
        graphs = [proto.g] if proto.HasField("g") else proto.graphs
        bodies += [(proto.name, graph) for graph in graphs]
        if not graphs:
            arguments.append(f"{proto.name}={_attribute(proto)}")
    outputs = _list(name or "''" for name in node.output)
    yield f"{label}{_operator(node.domain, node.op_type, node.overload)}({_list(arguments)}) -> {outputs}"
    for name, graph in bodies:
        yield f"{_INDENT}{name}:"
        yield from (2 * _INDENT + line for line in _graph(graph))


def _operator(domain: str, name: str, overload: str) -> str:
    return f"{f'{domain}::' if standard_domain(domain) else ''}{name}{f':{overload}' if overload else ''}"


def _attribute(proto: AttributeProto) -> str:
    if proto.ref_attr_name:
        return f"@{proto.ref_attr_name}"
    if proto.type == AttributeProto.TENSOR:
        return _tensor(proto.t)
    if proto.type == AttributeProto.TENSORS:
        return f"[{_list(map(_tensor, proto.tensors))}]"
    if proto.type == AttributeProto.TYPE_PROTO:
        return _type(proto.tp)
    value = attribute_value(proto)
    if isinstance(value, OpaqueAttribute):
        return "[]" if is_empty_list(proto) else f"<{AttributeProto.AttributeType.Name(proto.type).lower()}>"
    if isinstance(value, tuple):
        more = [f"... {len(value)} in all"] if len(value) > _MAX_ITEMS else []
        return f"[{_list([*map(_item, value[:_MAX_ITEMS]), *more])}]"
    return _item(value)


def _item(value: Any) -> str:
    if isinstance(value, str):
        return repr(value[:_MAX_CHARACTERS]) + "..." * (len(value) > _MAX_CHARACTERS)
    return str(np.float32(value) if type(value) is float else value)


def _tensor(proto: TensorProto) -> str:
    text = _tensor_type(proto.data_type, proto.dims)
    try:
        if prod(proto.dims) <= _MAX_ITEMS:
            return f"{text} {{{_list(map(_item, tensor_from_proto(proto).array().flat))}}}"
    except OnnxwrightError:  # external, damaged, or of a type that we do not know
        pass
    return text


def _type(proto: TypeProto) -> str:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        sizes = [size.dim_value if size.HasField("dim_value") else size.dim_param or "?" for size in tensor.shape.dim]
        text = _tensor_type(tensor.elem_type, sizes if tensor.HasField("shape") else ["..."])
        return text if kind == "tensor_type" else f"sparse {text}"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({_type(getattr(proto, kind).elem_type)})"
    if kind == "map_type":
        return f"map({_elem_type(proto.map_type.key_type)}, {_type(proto.map_type.value_type)})"
    return "opaque" if kind else "?"


def _tensor_type(elem_type: int, sizes: Iterable[object]) -> str:
    return f"{_elem_type(elem_type)}[{','.join(map(str, sizes))}]"


_ELEM_TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}


def _elem_type(elem_type: int) -> str:
    return _ELEM_TYPE_NAMES.get(elem_type) or f"type{elem_type}"


def _list(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
