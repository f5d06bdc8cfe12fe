"""Types as `TypeProto`."""

from __future__ import annotations

from collections.abc import Container

from onnx import TypeProto

from onnxwright import dim
from onnxwright.ir import Type


def type_proto(type: Type, taken: Container[str] = ()) -> TypeProto:
    """As much of a type as ONNX can say. The proto is empty where the kind of value is unknown.

    onnxruntime takes equal names for equal sizes, so a formula that reads like one of the `taken` names is left out.
    """
    proto = TypeProto()
    if type.kind == "tensor":
        proto.tensor_type.elem_type = type.elem_type
        if type.shape is not None:
            proto.tensor_type.shape.SetInParent()
            for size in type.shape:
                entry = proto.tensor_type.shape.dim.add()
                if isinstance(size, int):
                    if 0 <= size < 2**63:
                        entry.dim_value = size
                elif name := dim.symbol_name(size):
                    entry.dim_param = name
                elif not dim.is_anonymous(size) and str(size) not in taken:
                    entry.dim_param = str(size)
    elif type.kind in ("sequence", "optional"):
        container = proto.sequence_type if type.kind == "sequence" else proto.optional_type
        container.elem_type.CopyFrom(type_proto(type.element, taken) if type.element else TypeProto())
    return proto


def is_statable(type: Type | None) -> bool:
    """Whether `type_proto` gives a valid type, for which ONNX needs the element type."""
    while type is not None and type.kind in ("sequence", "optional"):
        type = type.element
    return type is not None and type.elem_type != 0


def dimension_names(proto: TypeProto) -> list[str]:
    for container in (proto.sequence_type, proto.optional_type):
        if container.HasField("elem_type"):
            return dimension_names(container.elem_type)
    return [size.dim_param for size in proto.tensor_type.shape.dim]
