"""ONNX's operator schemas, read once into plain Python values."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from onnx import AttributeProto, TensorProto, defs, helper

OLDEST_OPSET = 7
"""Before it, broadcasting was explicit."""

LOWEST_RESULT_OPSET = 11
"""The oldest to which a model can be lowered."""

NEWEST_OPSET = min(29, defs.onnx_opset_version())


def is_understood(opset: int) -> bool:
    """Whether we know what the standard operators mean in this opset. Otherwise they only pass through."""
    return OLDEST_OPSET <= opset <= NEWEST_OPSET


class Formal(NamedTuple):
    """An input or output of an operator."""

    name: str
    variable: str
    """Formals with the same variable have the same type, unless one is variadic and not `homogeneous`."""
    elem_types: frozenset[int]
    """The element types that it takes as a tensor."""
    optional: bool
    variadic: bool
    homogeneous: bool


class Attribute(NamedTuple):
    kind: int
    """An `AttributeProto.AttributeType`."""
    required: bool
    default: Any


class Schema(NamedTuple):
    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attributes: dict[str, Attribute]
    input_counts: range
    output_counts: range

    def formal(self, index: int) -> Formal:
        """The formal for an input, of which the last may be variadic."""
        return self.inputs[min(index, len(self.inputs) - 1)]


_TENSOR_TYPES = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}


def _formal(formal: defs.OpSchema.FormalParameter) -> Formal:
    options = defs.OpSchema.FormalParameterOption
    elem_types = frozenset(_TENSOR_TYPES[text] for text in formal.types if text in _TENSOR_TYPES)
    optional, variadic = formal.option == options.Optional, formal.option == options.Variadic
    return Formal(formal.name, formal.type_str, elem_types, optional, variadic, formal.is_homogeneous)


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode() if isinstance(value, bytes) else value


def _attribute(attribute: defs.OpSchema.Attribute) -> Attribute:
    proto = attribute.default_value
    default = None if proto.type == AttributeProto.UNDEFINED else _plain(helper.get_attribute_value(proto))
    return Attribute(int(attribute.type), attribute.required, default)  # type: ignore[call-overload]


@lru_cache(maxsize=4096)
def find_schema(op_type: str, opset: int, domain: str = "") -> Schema | None:
    try:
        schema = defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None
    return Schema(
        schema.since_version,
        tuple(map(_formal, schema.inputs)),
        tuple(map(_formal, schema.outputs)),
        {name: _attribute(attribute) for name, attribute in schema.attributes.items()},
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
    )
