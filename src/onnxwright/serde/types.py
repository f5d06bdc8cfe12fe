"""Types as `TypeProto`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from copy import deepcopy
from functools import lru_cache
from math import prod

from onnx import TypeProto, ValueInfoProto

from onnxwright import dim
from onnxwright.ir import Model, Type, tensor_type

MAX_NAMED_ELEMENTS = 1 << 15
"""In all tensors with symbolic sizes, where each of those is 1."""

_UNNAMED = dim.anonymous("unnamed")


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


def names_cost_time(model: Model) -> bool:
    """Whether naming symbolic sizes in the shape notes would cost more than it is worth to a reader.

    onnxruntime keeps a buffer for the next tensor whose names are equal, which slows transformers by 2% to 10%.
    """
    shapes = Counter([value.type.shape for value in model.values.values() if value.producer])
    fixed = {shape: [size for size in shape if isinstance(size, int)] for shape in shapes if shape}
    symbolic = (shapes[shape] * prod(sizes) for shape, sizes in fixed.items() if len(sizes) < len(shape))
    return sum(symbolic) > MAX_NAMED_ELEMENTS


@lru_cache(maxsize=256)
def without_names(type: Type) -> Type:
    if type.shape is None:
        return type
    return tensor_type(type.elem_type, tuple([size if isinstance(size, int) else _UNNAMED for size in type.shape]))


def without_stale_sizes(declared: ValueInfoProto, known: Type) -> ValueInfoProto:
    """An output's declaration, but for a rank or number that is wrong. ONNX's checker refuses those that it sees."""
    shape = declared.type.tensor_type.shape
    if known.shape is None or not declared.type.tensor_type.HasField("shape"):
        return declared
    wrong = [
        axis
        for axis, (entry, size) in enumerate(zip(shape.dim, known.shape))
        if entry.HasField("dim_value") and isinstance(size, int) and entry.dim_value != size
    ]
    if not wrong and len(shape.dim) == len(known.shape):
        return declared
    mended, inferred = deepcopy(declared), type_proto(known).tensor_type.shape
    if len(shape.dim) != len(known.shape):
        mended.type.tensor_type.shape.CopyFrom(inferred)
    for axis in wrong:
        mended.type.tensor_type.shape.dim[axis].CopyFrom(inferred.dim[axis])
    return mended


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
