"""Turns the lines of a log back into records."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, ValueInfoProto

from onnxwright.errors import OnnxwrightError
from onnxwright.ir import Attributes, LocalRewriting, Model, Tensor
from onnxwright.ir.graph import LAST
from onnxwright.ir.record import AddedNode, GraphRecord, HeaderRecord, MatchedNode, ValueRecord
from onnxwright.log.data_file import DataFile
from onnxwright.log.values import attributes_from_json, expect, expect_name
from onnxwright.log.vault import Vault
from onnxwright.ops.recipes import Recipe
from onnxwright.serde import tensor_from_proto

T = TypeVar("T")
M = TypeVar("M", bound=Message)

MALFORMED = (
    *(AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError),
    *(DecodeError, OnnxwrightError, struct.error),
)
"""The exceptions that data of the wrong form can cause."""


def _list(line: Any, key: str) -> list[Any]:
    return expect(list, line.get(key, []))


def _name(line: Any, key: str) -> str:
    return expect_name(line.get(key, ""))


def _id(value: object) -> int:
    return expect(int, value)


def _item(items: Sequence[T], index: object) -> T:
    if not 0 <= _id(index) < len(items):
        raise ValueError(f"it refers to the number {index}, where there are {len(items)}")
    return items[_id(index)]


class Decoder:
    """Checks the form of each line. Whether a record fits the model shows when it is replayed.

    It reads version 1 too, which differs only in that it hides nothing.
    """

    def __init__(self, source: Model, vault: Vault, data: DataFile) -> None:
        self.records: list[LocalRewriting] = []
        self._source = source
        self._data = data
        self._reveal = vault.reveal
        self._tensors: list[Tensor] = []
        self._source_nodes = {node.id: node.source for graph in source.graph.walk() for node in graph.nodes}

    def add(self, line: dict[str, Any]) -> None:
        if line.get("tensor") == len(self._tensors):
            self._tensors.append(self._define_tensor(line))
        elif line.get("record") == len(self.records) + 1:
            self.records.append(self._record(line))
        else:
            raise ValueError("it is neither the next record nor the next tensor")

    def _define_tensor(self, line: Any) -> Tensor:
        if "source" in line:
            return _item(self._source.tensors, line["source"])
        if "offset" in line:
            return self._data.tensor(_id(line["type"]), tuple(map(_id, _list(line, "shape"))), _id(line["offset"]))
        tensor: Tensor
        if "op" in line:
            index, count = map(_id, line["output"])
            if not 0 <= index < count <= 1 << 16:
                raise ValueError(f"there is no output {index} of {count}")
            inputs = [None if operand is None else self._tensor(operand) for operand in _list(line, "inputs")]
            tensor = Recipe(_name(line, "op"), self._attributes(line), _id(line["opset"]), inputs, count, index)
        else:
            tensor = tensor_from_proto(self._proto(TensorProto, line["data"]))
        if "notes" in line:
            fields = self._proto(TensorProto, line["notes"]).ListFields()
            if any(field.name not in ("doc_string", "metadata_props") for field, _ in fields):
                raise ValueError("the notes of a tensor hold more than notes")
            tensor.notes = self._reveal(line["notes"])
        return tensor

    def _tensor(self, number: object) -> Tensor:
        return _item(self._tensors, number)

    def _attributes(self, line: Any) -> Attributes:
        revealed = {
            name: json.loads(self._reveal(value["hidden"])) if isinstance(value, dict) and "hidden" in value else value
            for name, value in expect(dict, line.get("attributes", {})).items()
        }
        return attributes_from_json(revealed, self._tensor)

    def _proto(self, kind: type[M], text: object) -> M:
        return kind.FromString(self._reveal(text))

    def _outputs(self, pairs: object) -> list[tuple[int, ValueInfoProto]]:
        return [(_id(value), self._proto(ValueInfoProto, declared)) for value, declared in expect(list, pairs)]

    def _record(self, line: Any) -> LocalRewriting:
        return LocalRewriting(
            pattern_name=_name(line, "pattern"),
            graph_path=tuple(map(expect_name, _list(line, "path"))),
            matched_nodes=[
                MatchedNode(_id(node), expect_name(op), expect_name(name), LAST)
                for node, op, name in _list(line, "removed")
            ],
            added_nodes=list(map(self._node, _list(line, "added"))),
            removed_initializers=list(map(expect_name, _list(line, "removed_constants"))),
            added_initializers=list(map(self._value, _list(line, "constants"))),
            redirects=[(_id(old), _id(new)) for old, new in _list(line, "redirects")],
            unused=list(map(_id, _list(line, "unused"))),
            value_renames=[(expect_name(old), expect_name(new)) for old, new in _list(line, "renames")],
            header=self._header(line["header"]) if "header" in line else None,
        )

    def _value(self, line: Any) -> ValueRecord:
        return ValueRecord(
            id=_id(line["id"]),
            name=_name(line, "name"),
            graph=_id(line.get("graph", 0)),
            const=self._tensor(line["tensor"]) if "tensor" in line else None,
            declared=self._proto(ValueInfoProto, line["declared"]) if "declared" in line else None,
        )

    def _node(self, line: Any) -> AddedNode:
        notes = line.get("notes")
        return AddedNode(
            id=_id(line["id"]),
            op_type=_name(line, "op"),
            domain=_name(line, "domain"),
            name=_name(line, "name"),
            graph=_id(line.get("graph", 0)),
            position=LAST,
            inputs=[None if value is None else _id(value) for value in _list(line, "inputs")],
            outputs=[None if value is None else self._value(value) for value in _list(line, "outputs")],
            attrs=self._attributes(line),
            bodies=list(map(self._body, _list(line, "bodies"))),
            source=None if notes is None else self._node_notes(notes),
        )

    def _node_notes(self, notes: object) -> NodeProto | None:
        return self._source_nodes[notes] if type(notes) is int else self._proto(NodeProto, notes)

    def _body(self, line: Any) -> GraphRecord:
        return GraphRecord(
            id=_id(line["id"]),
            name=_name(line, "name"),
            attribute=_name(line, "attribute"),
            listed=expect(bool, line.get("listed", False)),
            source=self._proto(GraphProto, line.get("notes", "")),
            inputs=[
                (self._value(value), None if default is None else self._tensor(default))
                for value, default in _list(line, "inputs")
            ],
            constants=list(map(self._value, _list(line, "constants"))),
            sparse=[
                (self._value(value), self._proto(SparseTensorProto, proto)) for value, proto in _list(line, "sparse")
            ],
            nodes=list(map(self._node, _list(line, "nodes"))),
            outputs=self._outputs(line.get("outputs", [])),
        )

    def _header(self, line: Any) -> HeaderRecord:
        def part(key: str, read: Callable[[Any], T]) -> T | None:
            return read(line[key]) if key in line else None

        return HeaderRecord(
            opsets=part("opsets", lambda opsets: {expect_name(name): _id(number) for name, number in opsets.items()}),
            ir_version=part("ir_version", _id),
            functions=part("functions", lambda functions: list(map(self._function, expect(list, functions)))),
            assumptions=part("assumptions", lambda facts: tuple(map(expect_name, expect(list, facts)))),
            inputs=part("inputs", lambda values: list(map(self._value, expect(list, values)))),
            outputs=part("outputs", self._outputs),
            kept=list(map(_id, _list(line, "kept"))),
            plain_names=line.get("plain_names") is True,
        )

    def _function(self, given: object) -> FunctionProto:
        return _item(self._source.functions, given) if type(given) is int else self._proto(FunctionProto, given)
