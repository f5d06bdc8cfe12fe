"""Asks onnx's checker about one node, so that what it would refuse in the export fails on the line that made it."""

from __future__ import annotations

import re
from collections.abc import Hashable

from onnx import TensorProto, checker, defs, helper, shape_inference

from onnxwright.errors import BuildError
from onnxwright.ir import Model, Node, Type, Value, tensor_type
from onnxwright.ops.schemas import find_schema
from onnxwright.serde import node_to_proto, tensor_to_proto, type_proto
from onnxwright.serde.types import is_statable

_TAGS = re.compile(r"\[\w+Error\] |Inference error\(s\): ")


def question(node: Node) -> Hashable:
    """Equal for nodes that get the same answer."""
    seen = [value and (value.type if value.type.values is None else _without_data(value.type)) for value in node.inputs]
    return node.op, node.attrs, node.bodies, len(node.outputs), None in node.outputs, *seen


def _without_data(known: Type) -> Type:
    """Only int64 contents are sizes or axes."""
    return known if known.elem_type == TensorProto.INT64 else tensor_type(known.elem_type, known.shape)


def check_conformance(node: Node, model: Model) -> None:
    opset = model.opsets[node.domain]
    if find_schema(node.op_type, opset, node.domain) is None:
        return
    if node.op == "Constant" and len(node.attrs) == 1:  # Valid, and its value may be a weight.
        return
    names = [f"input {index}" if value else "" for index, value in enumerate(node.inputs)]
    read = {name: value for name, value in zip(names, node.inputs) if value} | _captured(node)
    if not all(is_statable(value.type) for value in read.values()):
        return
    proto = node_to_proto(node)
    proto.input[:] = names
    proto.output[:] = [f"output {index}" if value else "" for index, value in enumerate(node.outputs)]
    try:
        shape_inference.infer_node_outputs(
            defs.get_schema(node.op_type, opset, node.domain),
            proto,
            {name: type_proto(value.type) for name, value in read.items()},
            {
                name: tensor_to_proto(value.const)
                for name, value in read.items()
                if value.const and value.const.is_small
            },
            opset_imports=[helper.make_opsetid(*entry) for entry in model.opsets.items()],
        )
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError) as error:
        raise BuildError(" ".join(_TAGS.sub("", str(error)).split())) from None


def _captured(node: Node) -> dict[str, Value]:
    inner = dict.fromkeys(graph for body in node.bodies for graph in body.walk())
    read = [value for graph in inner for reader in (*graph.nodes, graph.exit) for value in reader.inputs]
    return {value.name: value for value in read if value and value.graph not in inner}
