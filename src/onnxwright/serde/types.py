"""Types as `TypeProto`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import TensorShapeProto, TypeProto

from onnxwright import dim
from onnxwright.ir import Type


def formula(size: dim.Expr) -> str:
    """A size in terms of the inputs' dimension names, or nothing if it does not follow from them."""
    return dim.symbol_name(size) or ("" if dim.is_anonymous(size) else str(size))


def type_proto(type: Type, name: Callable[[dim.Expr], str] = formula) -> TypeProto:
    """As much of a type as ONNX can say. The proto is empty where the kind of value is unknown."""
    proto = TypeProto()
    if type.kind == "tensor":
        proto.tensor_type.elem_type = type.elem_type
        if type.shape is not None:
            proto.tensor_type.shape.SetInParent()
            for size in type.shape:
                entry = proto.tensor_type.shape.dim.add()
                if isinstance(size, int):
                    if 0 <= size <= dim.MAX_SIZE:
                        entry.dim_value = size
                elif text := name(size):
                    entry.dim_param = text
    elif type.kind in ("sequence", "optional"):
        container = proto.sequence_type if type.kind == "sequence" else proto.optional_type
        container.elem_type.CopyFrom(type_proto(type.element, name) if type.element else TypeProto())
    return proto


def is_statable(type: Type | None) -> bool:
    """Whether `type_proto` gives a valid type, for which ONNX needs the element type."""
    return type is not None and innermost(type).elem_type != 0


def innermost(type: Type) -> Type:
    """A tensor's type, or that of the tensors in a sequence or an optional."""
    return type if type.element is None else innermost(type.element)


def innermost_proto(proto: TypeProto) -> TypeProto:
    for container in (proto.sequence_type, proto.optional_type):
        if container.HasField("elem_type"):
            return innermost_proto(container.elem_type)
    return proto


def dimensions(proto: TypeProto) -> Sequence[TensorShapeProto.Dimension]:
    return innermost_proto(proto).tensor_type.shape.dim


def dimension_names(proto: TypeProto) -> list[str]:
    return [size.dim_param for size in dimensions(proto)]
