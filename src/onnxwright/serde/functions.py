"""A model's local functions: finding the one that a node calls, and making its body for that call."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from onnx import AttributeProto, FunctionProto

from onnxwright.errors import ModelError
from onnxwright.ir import Graph, Model, Node, Value, clone_graph
from onnxwright.serde.protos import naming_faults
from onnxwright.serde.reader import Reader, Scope, standard_domain


class _Index(dict[tuple[str, str, str], FunctionProto]):
    def __init__(self, functions: list[FunctionProto]) -> None:
        super().__init__({(standard_domain(f.domain), f.name, f.overload): f for f in functions})
        self.functions = functions
        self.count = len(functions)


_indexes: WeakKeyDictionary[Model, _Index] = WeakKeyDictionary()


def find_function(model: Model, node: Node) -> FunctionProto | None:
    functions = model.functions
    if not functions:
        return None
    index = _indexes.get(model)
    if index is None or index.functions is not functions or index.count != len(functions):
        index = _indexes[model] = _Index(functions)
    return index.get((node.domain, node.op_type, node.source.overload if node.source else ""))


class _CallReader(Reader):
    """Reads a function's body with the attributes of one call in the place of its references."""

    def __init__(self, function: FunctionProto, call: Node, ir_version: int) -> None:
        super().__init__(ir_version)
        self._call = call
        self._defaults = {proto.name: proto for proto in function.attribute_proto}

    def attribute(
        self, proto: AttributeProto, name: str, scope: Scope, values: dict[str, Any], bodies: list[Graph]
    ) -> None:
        reference = proto.ref_attr_name
        if not reference:
            super().attribute(proto, name, scope, values, bodies)
        elif reference in self._call.attrs:
            values[name] = self._call.attrs[reference]
        elif given := [clone_graph(body, {}) for body in self._call.bodies if body.attribute == reference]:
            for body in given:
                body.attribute = name
            bodies += given
        elif reference in self._defaults:
            super().attribute(self._defaults[reference], name, scope, values, bodies)


def instantiate(function: FunctionProto, call: Node, model: Model) -> tuple[list[Node], list[Value]]:
    """Detached nodes of the call's graph that do what it does, in order, and the value for each of its outputs.

    There is a value for each output of the function, and it may be one of the call's inputs. Calls within stay calls.
    """
    for what, given, formal in (("inputs", call.inputs, function.input), ("outputs", call.outputs, function.output)):
        if any(given[len(formal) :]):
            raise ModelError(f"{call} has {len(given)} {what}, but its function has {len(formal)}")
    label = call.name or next((value.name for value in call.outputs if value), call.op_type)
    scope = Scope(call.graph, lambda: function.node, None, f"{label}/")
    scope.depth = sum(1 for _ in call.graph.scopes()) - 1
    scope.values.update((name, call.input(index)) for index, name in enumerate(function.input) if name)
    with naming_faults([function]):
        nodes = _CallReader(function, call, model.ir_version).nodes(scope, function.value_info)

    outputs = []
    for name in function.output:
        value = scope.need(name, f"an output of function {function.name!r}")
        if value is None:
            raise ModelError(f"{call} omits the input {name!r}, which its function gives as an output")
        outputs.append(value)
    for value, old in zip(outputs, call.outputs):
        if old is not None and value not in call.inputs:
            value.name = old.name
    return nodes, outputs
