"""Types from what a file declares."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from functools import lru_cache

from onnx import TensorShapeProto, TypeProto, ValueInfoProto

from onnxwright.dim import Dim, anonymous, symbol
from onnxwright.ir import UNKNOWN, Graph, Type, Value, container_type, tensor_type
from onnxwright.ops.lattice import VARIES
from onnxwright.serde.types import dimension_names

_WORDS_FOR_OPEN = frozenset({
    "any", "auto", "dyn", "dynamic", "free", "na", "nan", "nil", "none", "null", "open", "undef", "undefined", "unk",
    "unknown", "unnamed", "unset", "unspecified", "var", "variable",
})  # fmt: skip
_WORDS_FOR_SIZE = re.compile(r"(dimension|dim|size|shape|axis|axes)s?")


@lru_cache(maxsize=1024)
def is_placeholder(name: str) -> bool:
    """Whether a dimension's name says only that the size is open, as `?`, `-1`, `None` and `dynamic_dim` do.

    A word with a number, such as `unk__12`, is a name: converters number the sizes that they tell apart.
    """
    letters = re.sub(r"[\W_]", "", name.lower())
    return not any(map(str.isalpha, letters)) or _WORDS_FOR_SIZE.sub("", letters) in _WORDS_FOR_OPEN


def repeated_names(declared: ValueInfoProto | None) -> set[str]:
    """The names that an input gives to several of its axes. Converters that call every open size `N` do that."""
    names = dimension_names(declared.type) if declared else []
    return {name for axis, name in enumerate(names) if name and name in names[:axis]}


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
    return "" if is_placeholder(dimension.dim_param) else dimension.dim_param


def default_shape(value: Value) -> tuple[int, ...] | None:
    """The shape of the tensor that stands in for an input which the caller leaves out."""
    graph = value.graph
    if value in graph.sparse:
        return tuple(graph.sparse[value].dims)
    return graph.defaults[value].shape if value in graph.defaults else None


def input_types(graph: Graph, redeclared: Mapping[Value, ValueInfoProto] | None = None) -> dict[Value, Type]:
    """The types that a graph's inputs promise, or would promise if some were declared otherwise."""
    declarations = {value: value.declared for value in graph.inputs} | dict(redeclared or {})
    repeated = {name for declared in declarations.values() for name in repeated_names(declared)}
    return {value: input_type(value, declared, repeated) for value, declared in declarations.items()}


def input_type(value: Value, declared: ValueInfoProto | None, repeated: Container[str]) -> Type:
    """One name is one size, except a placeholder, a name that some input repeats, and a name on an input with a
    default, which keeps its own size whatever the caller feeds. Those sizes go by their place, as in `image[2]`.
    """

    def size(axis: int, name: str) -> Dim:
        is_promise = name and name not in repeated and default_shape(value) is None
        return symbol(name) if is_promise else anonymous(place(value, axis))

    return UNKNOWN if declared is None else from_proto(declared.type, size)


def place(value: Value, axis: int) -> str:
    return f"{value.name}[{axis}]"


def noted_type(value: Value) -> Type:
    """What can be trusted of a note: no shape, which may be stale."""
    return UNKNOWN if value.declared is None else from_proto(value.declared.type, None)
