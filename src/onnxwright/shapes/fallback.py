"""Types from ONNX's schemas and its own inference: for a node that no rule can handle, and as a second opinion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from onnx import checker, defs, helper, shape_inference

from onnxwright.dim import Dim
from onnxwright.ir import UNKNOWN, Node, Type, tensor_type
from onnxwright.ops.call import Call
from onnxwright.ops.lattice import VARIES
from onnxwright.ops.schemas import find_schema
from onnxwright.serde import node_to_proto, type_proto
from onnxwright.shapes.declared import from_proto


def element_types(node: Node, inputs: Sequence[Type | None], opset: int) -> list[Type]:
    """What the operator's type variables say."""
    schema = find_schema(node.op_type, opset, node.domain)
    if schema is None or not schema.outputs:
        return []
    bound = {
        formal.variable: known.elem_type
        for formal, known in zip(schema.inputs, inputs)
        if known is not None and known.elem_type and formal.homogeneous
    }
    types = []
    for index in range(len(node.outputs)):
        formal = schema.outputs[min(index, len(schema.outputs) - 1)]
        elem_type = min(formal.elem_types) if len(formal.elem_types) == 1 else bound.get(formal.variable)
        types.append(tensor_type(elem_type, None) if elem_type else UNKNOWN)
    return types


def ask_onnx(node: Node, call: Call, fresh: Callable[[], Dim]) -> list[Type]:
    """onnx's own inference for one node. Outside the standard domain its shapes are unreliable, and left out."""
    if find_schema(node.op_type, call.opset, node.domain) is None:
        return []
    proto = node_to_proto(node)
    proto.input[:] = ["" if known is None else f"in{index}" for index, known in enumerate(call.inputs)]
    proto.output[:] = [f"out{index}" for index in range(len(node.outputs))]
    types = {name: type_proto(known) for name, known in zip(proto.input, call.inputs) if known is not None}
    sizes: dict[str, Dim] = {}
    for known, stated in zip(call.given, types.values()):
        for size, dimension in zip(known.shape or (), stated.tensor_type.shape.dim):
            if not isinstance(size, int):
                dimension.dim_param = f"size{len(sizes)}"
                sizes[dimension.dim_param] = size
    schema, imports = (
        defs.get_schema(node.op_type, call.opset, node.domain),
        helper.make_opsetid(node.domain, call.opset),
    )
    data = {
        name: helper.make_tensor(name, known.elem_type, cast("Sequence[int]", known.shape), known.values)
        for name, known in zip(types, call.given)
        if known.values is not None and all(isinstance(element, int | float) for element in known.values)
    }
    try:
        found = shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=[imports])
    except (shape_inference.InferenceError, checker.ValidationError, ValueError):
        return element_types(node, call.inputs, call.opset)

    def size_of(axis: int, name: str) -> Dim:
        return sizes[name] if name in sizes else fresh()

    return [
        from_proto(found[name], None if node.domain else size_of) if name in found else UNKNOWN for name in proto.output
    ]


def opened_disputes(node: Node, call: Call, types: Sequence[Type]) -> list[Type] | None:
    """The types with a new symbol for each size for which onnx infers another number. None if it agrees throughout."""
    if any(not known.elem_type or known.shape is None for known in call.given):
        return None
    opened, is_disputed = list(types), False
    for index, (ours, theirs) in enumerate(zip(types, ask_onnx(node, call, lambda: VARIES))):
        if ours.shape is None or theirs.shape is None or len(ours.shape) != len(theirs.shape):
            is_disputed |= ours.shape is not None  # onnx refuses the call.
        elif any(differ := [isinstance(b, int) and a != b for a, b in zip(ours.shape, theirs.shape)]):
            shape = [call.fresh() if differs else size for size, differs in zip(ours.shape, differ)]
            opened[index], is_disputed = tensor_type(ours.elem_type, tuple(shape)), True
    return opened if is_disputed else None
