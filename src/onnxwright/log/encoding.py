"""Records as lines of JSON. The keys are the format's, and stay whatever the classes come to be called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, ValueInfoProto

from onnxwright.ir import LocalRewriting, Model, Tensor
from onnxwright.ir.record import AddedNode, GraphRecord, HeaderRecord, ValueRecord
from onnxwright.log.fingerprints import as_recipe, source_id
from onnxwright.log.values import attributes_to_json, proto_to_json, to_base64
from onnxwright.serde import wire
from onnxwright.serde.tensors import encode_tensor

Line = dict[str, Any]

_NODE_DOMAIN = 7
_NODE_LAST_STATED = 5


def _present(**fields: Any) -> Line:
    """A missing key stands for nothing, an empty text or an empty list."""
    return {key: value for key, value in fields.items() if value or type(value) is int}


def _notes(node: NodeProto | None) -> bytes:
    """What a node only carries along: doc string, metadata, overload."""
    data = b"" if node is None else node.SerializeToString()
    rest = data[wire.skip(data, _NODE_LAST_STATED + 1) :]
    return b"".join([field for number, field in wire.split(rest) if number != _NODE_DOMAIN])


class Encoder:
    """A tensor gets its line before the first record that needs it. `tensors` are those that the records name."""

    def __init__(self, source: Model, tensors: Sequence[Tensor]) -> None:
        self.lines: list[Line] = []
        self._source = source
        self._source_tensors = set(tensors)
        self._numbers: dict[Tensor, int] = {}
        nodes = [node for graph in source.graph.walk() for node in graph.nodes]
        self._noted_nodes = {_notes(node.source): node.id for node in reversed(nodes)}

    def add(self, number: int, record: LocalRewriting) -> None:
        line = _present(
            record=number,
            pattern=record.pattern_name,
            path=record.graph_path,
            removed=[[node.id, node.op, node.name] for node in record.matched_nodes],
            added=list(map(self._node, record.added_nodes)),
            removed_constants=record.removed_initializers,
            constants=list(map(self._value, record.added_initializers)),
            redirects=record.redirects,
            unused=record.unused,
            renames=record.value_renames,
        )
        if record.header is not None:
            line["header"] = self._header(record.header)
        self.lines.append(line)

    def _tensor(self, tensor: Tensor) -> int:
        if tensor not in self._numbers:
            line: Line
            if (number := source_id(tensor, self._source_tensors)) is not None:
                line = {"source": number}
            elif recipe := as_recipe(tensor):
                line = _present(
                    op=recipe.op,
                    opset=recipe.opset,
                    attributes=attributes_to_json(recipe.attrs, self._tensor),
                    inputs=[None if operand is None else self._tensor(operand) for operand in recipe.inputs],
                    output=[recipe.output_index, recipe.output_count],
                    notes=to_base64(tensor.notes),
                )
            else:
                line = _present(data=to_base64(wire.join(encode_tensor(tensor))), notes=to_base64(tensor.notes))
            self._numbers[tensor] = len(self._numbers)
            self.lines.append({"tensor": self._numbers[tensor], **line})
        return self._numbers[tensor]

    def _value(self, value: ValueRecord) -> Line:
        line = _present(id=value.id, name=value.name, graph=value.graph or None)
        if value.const is not None:
            line["tensor"] = self._tensor(value.const)
        if value.declared is not None:
            line["declared"] = proto_to_json(value.declared)
        return line

    def _node(self, node: AddedNode) -> Line:
        notes = _notes(node.source)
        return _present(
            id=node.id,
            op=node.op_type,
            domain=node.domain,
            name=node.name,
            graph=node.graph or None,
            inputs=node.inputs,
            outputs=[value and self._value(value) for value in node.outputs],
            attributes=attributes_to_json(node.attrs, self._tensor),
            bodies=list(map(self._body, node.bodies)),
            notes=self._noted_nodes.get(notes, to_base64(notes)) if notes else None,
        )

    def _body(self, body: GraphRecord) -> Line:
        return _present(
            id=body.id,
            name=body.name,
            attribute=body.attribute,
            listed=body.listed,
            notes=proto_to_json(body.source),
            inputs=[[self._value(value), tensor and self._tensor(tensor)] for value, tensor in body.inputs],
            constants=list(map(self._value, body.constants)),
            sparse=[[self._value(value), proto_to_json(proto)] for value, proto in body.sparse],
            nodes=list(map(self._node, body.nodes)),
            outputs=_outputs(body.outputs),
        )

    def _header(self, header: HeaderRecord) -> Line:
        """Here an empty list is a change, and a missing key is none."""
        fields = {
            "opsets": header.opsets,
            "ir_version": header.ir_version,
            "functions": None if header.functions is None else list(map(self._function, header.functions)),
            "assumptions": header.assumptions,
            "inputs": None if header.inputs is None else list(map(self._value, header.inputs)),
            "outputs": header.outputs and _outputs(header.outputs),
            "kept": header.kept or None,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def _function(self, function: FunctionProto) -> int | str | None:
        known = self._source.functions
        return known.index(function) if function in known else proto_to_json(function)


def _outputs(outputs: Sequence[tuple[int, ValueInfoProto]]) -> list[Any]:
    return [[value, proto_to_json(declared)] for value, declared in outputs]
