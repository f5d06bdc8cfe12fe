"""Turns records into lines of JSON. The keys belong to the format, and must not change when a class is renamed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, ValueInfoProto

from onnxwright.ir import Attributes, LocalRewriting, Model, Tensor
from onnxwright.ir.record import AddedNode, GraphRecord, HeaderRecord, ValueRecord
from onnxwright.log.fingerprints import as_recipe, compact_json, source_id
from onnxwright.log.values import attributes_to_json
from onnxwright.log.vault import Vault, node_notes, split_declaration, split_function, split_tensor
from onnxwright.serde.tensors import has_raw_data

Line = dict[str, Any]

_MAX_PLAIN_INTEGERS = 8


def _present(**fields: Any) -> Line:
    """Leaves out the fields that are None or empty, which is how a reader takes a missing key."""
    return {key: value for key, value in fields.items() if value or type(value) is int}


def _is_plain(attribute: Any) -> bool:
    """Whether an attribute holds only a few integers or names tensors. Any other may be trained, and is hidden."""
    items = attribute if isinstance(attribute, list) else [attribute]
    if all(isinstance(item, dict) and "tensor" in item for item in items):
        return True
    return len(items) <= _MAX_PLAIN_INTEGERS and all(type(item) is int for item in items)


class Encoder:
    """A tensor gets its line before the first record that needs it. `tensors` are those that the records name."""

    def __init__(self, source: Model, tensors: Sequence[Tensor], vault: Vault, has_data_file: bool) -> None:
        self.lines: list[Line] = []
        self.stored: list[Tensor] = []
        """The tensors that must be written to the data file, in order."""
        self._stored_bytes = 0
        self._has_data_file = has_data_file
        self._source = source
        self._hide = vault.hide
        self._source_tensors = set(tensors)
        self._numbers: dict[Tensor, int] = {}
        nodes = [node for graph in source.graph.walk() for node in graph.nodes]
        self._noted_nodes = {node_notes(node.source): node.id for node in reversed(nodes)}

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
                    attributes=self._attributes(recipe.attrs),
                    inputs=[None if operand is None else self._tensor(operand) for operand in recipe.inputs],
                    output=[recipe.output_index, recipe.output_count],
                    notes=self._hide(tensor.notes),
                )
            elif self._has_data_file and not tensor.is_small and has_raw_data(tensor) and not tensor.notes:
                line = {"offset": self._stored_bytes, "type": tensor.elem_type, "shape": tensor.shape}
                self.stored.append(tensor)
                self._stored_bytes += tensor.nbytes
            else:
                head, contents = split_tensor(tensor)
                line = _present(data=self._hide(contents, after=head), notes=self._hide(tensor.notes))
            self._numbers[tensor] = len(self._numbers)
            self.lines.append({"tensor": self._numbers[tensor], **line})
        return self._numbers[tensor]

    def _value(self, value: ValueRecord) -> Line:
        line = _present(id=value.id, name=value.name, graph=value.graph or None)
        if value.const is not None:
            line["tensor"] = self._tensor(value.const)
        if value.declared is not None:
            line["declared"] = self._declaration(value.declared)
        return line

    def _node(self, node: AddedNode) -> Line:
        notes = node_notes(node.source)
        return _present(
            id=node.id,
            op=node.op_type,
            domain=node.domain,
            name=node.name,
            graph=node.graph or None,
            inputs=node.inputs,
            outputs=[value and self._value(value) for value in node.outputs],
            attributes=self._attributes(node.attrs),
            bodies=list(map(self._body, node.bodies)),
            notes=(self._noted_nodes.get(notes) or self._hide(notes)) if notes else None,
        )

    def _body(self, body: GraphRecord) -> Line:
        return _present(
            id=body.id,
            name=body.name,
            attribute=body.attribute,
            listed=body.listed,
            notes=body.source and self._hide(body.source.SerializeToString()),
            inputs=[[self._value(value), tensor and self._tensor(tensor)] for value, tensor in body.inputs],
            constants=list(map(self._value, body.constants)),
            sparse=[[self._value(value), self._hide(proto.SerializeToString())] for value, proto in body.sparse],
            nodes=list(map(self._node, body.nodes)),
            outputs=self._outputs(body.outputs),
        )

    def _header(self, header: HeaderRecord) -> Line:
        """In a header, an empty list is a change, and a missing key means no change."""
        fields = {
            "opsets": header.opsets,
            "ir_version": header.ir_version,
            "functions": None if header.functions is None else list(map(self._function, header.functions)),
            "assumptions": header.assumptions,
            "inputs": None if header.inputs is None else list(map(self._value, header.inputs)),
            "outputs": header.outputs and self._outputs(header.outputs),
            "kept": header.kept or None,
            "plain_names": header.plain_names or None,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def _function(self, function: FunctionProto) -> int | str:
        known = self._source.functions
        return known.index(function) if function in known else self._hide(*split_function(function))

    def _outputs(self, outputs: Sequence[tuple[int, ValueInfoProto]]) -> list[Any]:
        return [[value, self._declaration(declared)] for value, declared in outputs]

    def _declaration(self, declared: ValueInfoProto) -> str:
        stated, notes = split_declaration(declared)
        return self._hide(notes, after=stated)

    def _attributes(self, attrs: Attributes) -> Line:
        return {
            name: value if _is_plain(value) else {"hidden": self._hide(compact_json(value))}
            for name, value in attributes_to_json(attrs, self._tensor).items()
        }
