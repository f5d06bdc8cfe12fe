"""Asks onnx's checker about one node, so that what it would refuse in the export fails on the line that made it."""

from __future__ import annotations

import re
from collections.abc import Hashable

from onnx import TensorProto, checker, defs, helper, shape_inference

from onnxwright.errors import BuildError
from onnxwright.ir import Model, Node
from onnxwright.ops.schemas import find_schema
from onnxwright.serde import node_to_proto, tensor_to_proto, type_proto
from onnxwright.serde.types import is_statable

_INT64 = TensorProto.INT64
_TAGS = re.compile(r"\[\w+Error\] |Inference error\(s\): ")


def question(node: Node) -> Hashable:
    """Equal for nodes that get the same answer."""
    asked: list[Hashable] = [node.op, node.attrs, node.bodies, len(node.outputs), None in node.outputs]
    for value in node.inputs:
        known = value.type if value else None
        has_data = known and known.values and known.elem_type != _INT64  # Only those are sizes or axes.
        asked.append((known.elem_type, known.shape) if known and has_data else known)
    return tuple(asked)


def check_conformance(node: Node, model: Model) -> None:
    opset = model.opsets[node.domain]
    if find_schema(node.op_type, opset, node.domain) is None:
        return
    if node.op == "Constant" and len(node.attrs) == 1:  # Valid, and its value may be a weight.
        return
    names = [f"input {index}" if value else "" for index, value in enumerate(node.inputs)]
    read = {name: value for name, value in zip(names, node.inputs) if value}
    read |= {value.name: value for body in node.bodies for value in body.captures()}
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
