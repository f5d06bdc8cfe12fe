"""The nodes of one record as two tiny models, before and after, with the same inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ModelProto, ValueInfoProto, helper

from onnxwright.analysis.functions import needed_functions
from onnxwright.ir import Graph, Model, Node, Value, clone_nodes
from onnxwright.log import History
from onnxwright.rewrite import Replayer
from onnxwright.serde import type_proto
from onnxwright.serde.notes import remove_notes

_UNLISTED_INITIALIZERS = 4
"""The IR version from which an initializer need not be an input."""


def excerpts(history: History, number: int) -> tuple[Model, Model] | None:
    """None for a record that replaces no value."""
    record = history.records[number - 1]
    if not record.redirects:
        return None
    before, after = history.replayer(number - 1), history.replayer(number)
    old = _Side(before, [node.id for node in record.former_nodes], [value for value, _ in record.redirects])
    new = _Side(after, [node.id for node in record.added_nodes], [value for _, value in record.redirects])
    inputs = {key: _declaration(value, value.name) for key, value in (new.inputs | old.inputs).items()}
    taken = {info.name for info in inputs.values()}
    outputs = [_declaration(value, value.name + "_out" * (value.name in taken)) for value in old.outputs]
    return old.model(inputs, outputs), new.model(inputs, outputs)


def _declaration(value: Value, name: str) -> ValueInfoProto:
    known = value.declared.type if value.declared and not value.type.elem_type else type_proto(value.type)
    return helper.make_value_info(name, known)


class _Side:
    def __init__(self, replayer: Replayer, nodes: Sequence[int], outputs: Sequence[int]) -> None:
        replayer.builder.refresh_shapes()
        self._whole = replayer.builder.model
        self.outputs = [replayer.values[value] for value in outputs]
        self._nodes = sorted([replayer.nodes[node] for node in nodes], key=Node.order)
        made = {value for node in self._nodes for value in node.outputs}
        read = [*[value for node in self._nodes for value in node.reads()], *self.outputs]
        self._outside = list(dict.fromkeys(value for value in read if value and value not in made))
        self.inputs = {value.id: value for value in self._outside if value.const is None}

    def model(self, inputs: dict[int, ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> Model:
        graph, copies = Graph("excerpt"), {}
        for key, declared in inputs.items():
            graph.inputs.append(Value(declared.name, graph))
            graph.inputs[-1].declared = declared
            if key in self.inputs:
                copies[self.inputs[key]] = graph.inputs[-1]
        for value in self._outside:
            if value.const is not None:
                copies[value] = Value(value.name, graph, value.const)
                graph.constants[copies[value]] = None
        graph.nodes = dict.fromkeys(clone_nodes(self._nodes, graph, copies))
        for value, declared in zip(self.outputs, outputs):
            result = copies[value]
            if result.producer is None or result in graph.exit.inputs:
                node = Node(graph, "Identity", [result], [Value(declared.name, graph)])
                graph.nodes[node] = None
                result = node.output
            graph.exit.inputs.append(result)
        graph.declared_outputs = list(outputs)

        whole = self._whole
        ir_version = max(whole.ir_version, _UNLISTED_INITIALIZERS)
        model = Model(graph, dict(whole.opsets), ir_version, ModelProto(producer_name="onnxwright"))
        model.functions = needed_functions(whole.functions, graph)
        remove_notes(model)
        for value, declared in zip(graph.outputs, outputs):
            model.claim_name(value, declared.name)
        return model
