"""Types from what a file declares."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorShapeProto, TypeProto

from onnxwright.dim import Dim, anonymous, symbol
from onnxwright.ir import UNKNOWN, Type, Value, container_type, tensor_type
from onnxwright.ops.lattice import VARIES

_NO_NAMES = ("", "?", "-1")
"""What exporters write for a size that has nothing to do with any other."""


def from_proto(proto: TypeProto, size: Callable[[int, str], Dim] | None) -> Type:
    """`size` stands in for each open dimension, given its axis and name. Without it, shapes are left out."""
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        tensor = proto.tensor_type
        if size is None or not tensor.HasField("shape"):
            return tensor_type(tensor.elem_type, None)
        sizes = [d.dim_value if is_fixed(d) else size(axis, name_of(d)) for axis, d in enumerate(tensor.shape.dim)]
        return tensor_type(tensor.elem_type, tuple(sizes))
    if kind == "sequence_type":
        return container_type("sequence", from_proto(proto.sequence_type.elem_type, size and (lambda *_: VARIES)))
    if kind == "optional_type":
        return container_type("optional", from_proto(proto.optional_type.elem_type, size))
    return container_type("map", None) if kind == "map_type" else UNKNOWN


def is_fixed(dimension: TensorShapeProto.Dimension) -> bool:
    return dimension.HasField("dim_value") and dimension.dim_value >= 0


def name_of(dimension: TensorShapeProto.Dimension) -> str:
    return "" if dimension.dim_param in _NO_NAMES else dimension.dim_param


def input_type(value: Value) -> Type:
    """An unnamed dimension is labelled by its place, as in `image[2]`."""
    if value.declared is None:
        return UNKNOWN
    return from_proto(
        value.declared.type, lambda axis, name: symbol(name) if name else anonymous(f"{value.name}[{axis}]")
    )


def noted_type(value: Value) -> Type:
    """What can be trusted of a note: no shape, which may be stale."""
    return UNKNOWN if value.declared is None else from_proto(value.declared.type, None)
