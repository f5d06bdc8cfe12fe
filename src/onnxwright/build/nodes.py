"""Makes detached nodes from a call as people write it, and checks them against the schema of the model's opset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, TypeAlias

from onnx import TensorProto, defs

from onnxwright.build.literals import as_attribute, as_tensor
from onnxwright.errors import BuildError, UnsupportedError
from onnxwright.ir import NO_ATTRIBUTES, Attributes, Graph, Model, Node, Tensor, Value, attributes, type_name
from onnxwright.ops.schemas import NEWEST_OPSET, Schema, find_schema
from onnxwright.ops.spelling import MOVED, input_index
from onnxwright.ops.validity import span

Operand: TypeAlias = Any
"""A value, None for an omitted input, a NumPy array or scalar, or Python numbers, which take the schema's type."""

_SCHEMA_DOMAINS = ("", "ai.onnx.ml")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    from difflib import get_close_matches

    by_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(str(name).lower(), by_case, n=1)
    return f"; did you mean {by_case[nearest[0]]!r}?" if nearest else ""


class NodeMaker:
    """What the builder and patterns share. Subclasses say where constants go."""

    model: Model
    graph: Graph

    def _constant(self, tensor: Tensor) -> Value:
        raise NotImplementedError

    def _make(
        self, op_type: str, operands: Sequence[Operand], count: int | None, domain: str, keywords: Mapping[str, Any]
    ) -> Node:
        node = self._assemble(op_type, operands, count, domain, keywords)
        self._check_schema(node)
        return node

    def _check_schema(self, node: Node) -> None:
        elem_types = tuple([value and value.type.elem_type for value in node.inputs])
        opset = self.model.opsets[node.domain]
        _check_call(node.op_type, opset, node.domain, elem_types, node.attrs, len(node.bodies), len(node.outputs))

    def _assemble(
        self,
        op_type: str,
        operands: Sequence[Operand],
        output_count: int | None,
        domain: str,
        keywords: Mapping[str, Any],
    ) -> Node:
        """A node whose outputs are named after its operator, and have no types yet."""
        opset = self.model.opsets.get(domain)
        if opset is None:
            raise UnsupportedError(f"the domain {domain!r} is not imported")
        schema = find_schema(op_type, opset, domain)
        if schema is None and domain in _SCHEMA_DOMAINS:
            raise _unknown_operator(op_type, opset, domain)
        inputs, attrs, bodies = list(operands), NO_ATTRIBUTES, ()
        if keywords:
            if op_type in MOVED and not domain:
                keywords = _respell(op_type, opset, inputs, keywords)
            attrs, bodies = _attributes(op_type, schema, keywords)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if op_type == "TopK" and len(inputs) == 2 and isinstance(inputs[1], Integral):
            inputs[1] = [int(inputs[1])]
        for index, operand in enumerate(inputs):
            if type(operand) is not Value and operand is not None:
                implied = None if schema is None or hasattr(operand, "dtype") else _implied_type(schema, index, inputs)
                inputs[index] = self._constant(as_tensor(operand, implied))
        if output_count is None:
            output_count = _output_count(op_type, schema, inputs, attrs, bodies)
        elif op_type == "Split" and len(inputs) == 1 and schema and "num_outputs" in schema.attributes:
            attrs = attributes({"num_outputs": output_count, **attrs})
            if attrs["num_outputs"] != output_count:
                raise BuildError(f"num_outputs is {attrs['num_outputs']}, but there are {output_count} outputs")
        graph = self.graph
        outputs = [Value(op_type, graph)] if output_count == 1 else [Value(op_type, graph) for _ in range(output_count)]
        return Node(graph, op_type, inputs, outputs, attrs, domain, bodies)


def _unknown_operator(op_type: str, opset: int, domain: str) -> BuildError:
    for later in range(opset + 1, NEWEST_OPSET + 1):
        if find_schema(op_type, later, domain):
            return UnsupportedError(f"{op_type} needs opset {later}, and the model has {opset}")
    names = (schema.name for schema in defs.get_all_schemas() if schema.domain == domain)
    return BuildError(f"there is no operator {op_type!r}{suggest(op_type, names)}")


def _respell(op_type: str, opset: int, inputs: list[Operand], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Move to `inputs` the parameters that are inputs in this opset, and return those that are attributes."""
    remaining = {}
    for name, given in keywords.items():
        position = input_index(op_type, name, opset)
        if position is None:
            if isinstance(given, Value):
                if given.const is None:
                    raise UnsupportedError(f"{name!r} of {op_type} must be constant in opset {opset}")
                given = given.const.array().tolist()
            remaining[name] = given
        elif given is not None:
            inputs += [None] * (position + 1 - len(inputs))
            if inputs[position] is not None:
                raise BuildError(f"{name!r} is given twice")
            inputs[position] = given
    return remaining


def _attributes(op_type: str, schema: Schema | None, keywords: Mapping[str, Any]) -> tuple[Attributes, Any]:
    plain, bodies = {}, []
    for name, given in keywords.items():
        if given is None:
            continue
        if schema and name not in schema.attributes:
            raise UnsupportedError(
                f"{op_type} has no attribute {name!r} in this opset{suggest(name, schema.attributes)}"
            )
        if isinstance(given, Graph):
            given.attribute = name
            bodies.append(given)
        else:
            plain[name] = as_attribute(name, given, schema and schema.attributes[name].kind)
    return attributes(plain), tuple(bodies)


def _implied_type(schema: Schema, index: int, inputs: list[Operand]) -> int | None:
    """The type that the schema gives a Python number: that of a related input, or the only one allowed."""
    if not schema.inputs:
        return None
    formal = schema.formal(index)
    related = [inputs[index]]
    if formal.homogeneous:
        related = [x for i, x in enumerate(inputs) if x is not None and schema.formal(i).variable == formal.variable]
    for other in related:
        if type(other) is Value and other.type.elem_type:
            return other.type.elem_type
        if hasattr(other, "dtype") or isinstance(other, Tensor | TensorProto):
            return as_tensor(other).elem_type
    if len(formal.elem_types) == 1:
        return next(iter(formal.elem_types))
    for other in related:
        if type(other) is Value:
            raise UnsupportedError(f"the type of {other.name!r} is not known, so give the number as a NumPy scalar")
    natural = min(as_tensor(other).elem_type for other in related)  # Float comes before int64, and that before bool.
    return natural if natural in formal.elem_types else min(formal.elem_types, default=None)


def _output_count(
    op_type: str, schema: Schema | None, inputs: list[Operand], attrs: Attributes, bodies: Sequence[Graph]
) -> int:
    if schema is None:
        return 1
    if bodies:
        return len(bodies[0].outputs) - (op_type == "Loop")
    if op_type == "Split":
        sizes = inputs[1].type.shape if len(inputs) > 1 else None
        count = sizes[0] if sizes else attrs.get("num_outputs") or len(attrs.get("split", ()))
        if not isinstance(count, int) or not count:
            raise BuildError("say how many pieces with outputs=")
        return count
    return schema.output_counts.start or 1


@lru_cache(maxsize=4096)
def _check_call(
    op_type: str,
    opset: int,
    domain: str,
    elem_types: tuple[int | None, ...],
    attrs: Attributes,
    body_count: int,
    output_count: int,
) -> None:
    """An element type is None for an omitted input, and 0 where it is unknown."""
    schema = find_schema(op_type, opset, domain)
    if schema is None:
        return
    if len(elem_types) not in schema.input_counts:
        raise BuildError(f"{op_type} takes {span(schema.input_counts)} inputs, not {len(elem_types)}")
    if output_count not in schema.output_counts:
        raise BuildError(f"{op_type} gives {span(schema.output_counts)} outputs, not {output_count}")
    missing = [name for name, attribute in schema.attributes.items() if attribute.required and name not in attrs]
    if len(missing) > body_count:
        raise BuildError(f"{op_type} needs the attribute {' and '.join(map(repr, missing))}")
    bound: dict[str, int] = {}
    for index, elem_type in enumerate(elem_types):
        formal = schema.formal(index)
        if elem_type is None and not formal.optional:
            raise BuildError(f"input {formal.name!r} of {op_type} cannot be omitted")
        if not elem_type:
            continue
        if elem_type not in formal.elem_types:
            raise UnsupportedError(
                f"input {formal.name!r} of {op_type} cannot be {type_name(elem_type)} in opset {opset}"
            )
        first = bound.setdefault(formal.variable, elem_type)
        if first != elem_type and formal.homogeneous:
            raise BuildError(
                f"input {formal.name!r} of {op_type} must be {type_name(first)}, not {type_name(elem_type)}"
            )
