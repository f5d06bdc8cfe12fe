"""Descriptions of the nodes that a runtime cannot take: by operator, element type, rank and parameter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Node, Value, type_name
from onnxwright.ops.schemas import Formal, find_schema
from onnxwright.ops.spelling import attribute
from onnxwright.ops.traits import VIEWS

STATES = ("omitted", "constant", "computed")
"""What a limit can say of a parameter in place of a value."""


@dataclass(frozen=True)
class Limit:
    """Some calls of some operators. With neither `types` nor `max_rank`, it is all the calls that `where` selects."""

    operators: frozenset[str] | None = None
    """None stands for all of them."""
    all_but: frozenset[str] = frozenset()
    types: frozenset[int] | None = None
    """The element types that are within the limit: of the data, or with `operators=None` of every tensor."""
    max_rank: int | None = None
    opsets: range = range(1 << 16)
    where: tuple[tuple[str, Any], ...] = ()
    """Attributes and inputs by their names in the schema, each with a value or one of the `STATES`."""
    test: Callable[[Node, int], str | None] | None = None
    """For what a table cannot say: it gets a node and the opset, and describes the flaw."""
    is_silent: bool = False
    """Whether the runtime gives a wrong result for such a call, and no error."""
    among: Limits | None = None
    """For a limit that a target has from a runtime that it includes: all that this runtime cannot run."""

    @property
    def bans_types(self) -> bool:
        """Whether the runtime has no tensors of some types. No rewrite brings in such a type unasked."""
        return self.operators is None and self.types is not None

    def covers(self, op: str) -> bool:
        return op not in self.all_but and (self.operators is None or op in self.operators)

    def objection(self, op: str, opset: int, elem_type: int, rank: int) -> str | None:
        """What is past the limit, in words. An element type or a rank that is not known is 0, and passes."""
        if opset not in self.opsets:
            return None
        if self.types is not None and elem_type and elem_type not in self.types:
            return f"{op} on {type_name(elem_type)}"
        if self.max_rank is not None and rank > self.max_rank:
            return f"{op} at rank {rank}"
        return op if self.types is None and self.max_rank is None else None

    def objection_to(self, node: Node, opset: int) -> str | None:
        if self.test is not None:
            return self.test(node, opset)
        if self.where and not all(_is_so(node, opset, name, wanted) for name, wanted in self.where):
            return None
        elem_type = rank = 0
        if node.op == "Identity":  # It remains only where an output needs a name of its own.
            return self.objection(node.op, opset, elem_type, rank)
        if self.types is not None and self.bans_types:
            found = (value.type.elem_type for value in chosen_types(node, opset))
            elem_type = next((kind for kind in found if kind and kind not in self.types), 0)
        elif self.types is not None:
            elem_type = _data_type(node, opset)
        if self.max_rank is not None:
            values = _adapted(node) if node.op in VIEWS else (*node.inputs, *node.outputs)
            rank = max([len(value.type.shape or ()) for value in values if value], default=0)
        objection = self.objection(node.op, opset, elem_type, rank)
        if objection and self.where:
            return f"{objection} with {' and '.join(_wording(*condition) for condition in self.where)}"
        return objection


class Limits:
    """Limits, looked up by operator."""

    def __init__(self, limits: Iterable[Limit] = ()) -> None:
        self._limits = tuple(dict.fromkeys(limits))
        self._by_operator: dict[str, list[Limit]] = {}

    def __iter__(self) -> Iterator[Limit]:
        return iter(self._limits)

    def __bool__(self) -> bool:
        return bool(self._limits)

    def on(self, op: str) -> list[Limit]:
        if op not in self._by_operator:
            self._by_operator[op] = [limit for limit in self._limits if limit.covers(op)]
        return self._by_operator[op]

    def bans(self, elem_type: int) -> bool:
        """Whether there may be no tensors of this type at all."""
        return any(limit.bans_types and elem_type not in (limit.types or ()) for limit in self._limits)

    def objection(self, op: str, opset: int, elem_type: int = 0, rank: int = 0, own: bool = False) -> str | None:
        """An objection to every call of this kind, whatever its parameters. `own` leaves out included runtimes."""
        general = (x for x in self.on(op) if not (x.where or x.test or x.bans_types or (own and x.among)))
        return next(filter(None, (limit.objection(op, opset, elem_type, rank) for limit in general)), None)

    def objection_to(self, node: Node, opset: int) -> str | None:
        for limit in self.on(node.op):
            if objection := limit.objection_to(node, opset):
                return objection
        return None


def chosen_types(node: Node, opset: int) -> list[Value]:
    """The tensors whose element types count against a runtime. ONNX itself prescribes int64 for sizes and axes."""
    if node.op == "Cast":
        return [value for value in _adapted(node) if not _is_prescribed(value, opset)]
    schema = find_schema(node.op_type, opset, node.domain)
    sides = ((node.inputs, schema and schema.inputs), (node.outputs, schema and schema.outputs))
    return [
        value
        for values, formals in sides
        for index, value in enumerate(values)
        if value and not (formals and _has_no_choice(formals[min(index, len(formals) - 1)], value))
    ]


def _has_no_choice(formal: Formal, value: Value) -> bool:
    """Whether the schema prescribes the type of this index, size or constant scale."""
    kinds = formal.elem_types
    return kinds == {TensorProto.INT64} or (kinds == {TensorProto.FLOAT} and value.const is not None)


def _is_prescribed(value: Value, opset: int) -> bool:
    node = value.producer
    return node is not None and node.op != "Cast" and value not in chosen_types(node, opset)


def _adapted(node: Node) -> list[Value]:
    """A cast or a view answers only for what another node gives it, so it can adapt a model's inputs and outputs."""
    return [value for value in node.operands[:1] if value.producer is not None]


def _data_type(node: Node, opset: int) -> int:
    """The element type by which runtimes list a node's kernel: that of its data, not of its indices or conditions."""
    schema = find_schema(node.op_type, opset, node.domain)
    keeps_type = schema and any(formal.variable == schema.outputs[0].variable for formal in schema.inputs)
    data = node.outputs[0] if keeps_type or not node.inputs else node.inputs[0]
    return data.type.elem_type if data else 0


def _is_so(node: Node, opset: int, name: str, wanted: Any) -> bool:
    schema = find_schema(node.op_type, opset, node.domain)
    inputs = [formal.name for formal in schema.inputs] if schema else []
    if name in inputs:
        value = node.input(inputs.index(name))
        is_omitted = value is None or value.type.shape == (0,)
        return bool(wanted == ("omitted" if is_omitted else "constant" if value and value.const else "computed"))
    if wanted in STATES:
        return bool(wanted == ("constant" if name in node.attrs else "omitted"))
    found = attribute(node.op, node.attrs, name, opset)
    return bool(found == (np.float32(wanted) if isinstance(wanted, float) else wanted))


def _wording(name: str, wanted: Any) -> str:
    return f"{'no' if wanted == 'omitted' else wanted} {name}" if wanted in STATES else f"{name}={wanted}"
