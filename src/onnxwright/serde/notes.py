"""Removes doc strings and metadata, in which exporters leave stack traces and the paths of their users' files."""

from __future__ import annotations

from copy import copy, deepcopy
from typing import TypeVar

from google.protobuf.message import Message

from onnxwright.ir import Model, Tensor
from onnxwright.serde.protos import walk

M = TypeVar("M", bound=Message)


def remove_notes(model: Model) -> None:
    """It changes no proto and no tensor, since other models may share those."""
    model.functions = list(map(_without_notes, model.functions))
    for graph in model.graph.walk():
        graph.source = None
        graph.declared_outputs = list(map(_without_notes, graph.declared_outputs))
        graph.defaults = {value: _bare(tensor) for value, tensor in graph.defaults.items()}
        graph.sparse = {value: _without_notes(sparse) for value, sparse in graph.sparse.items()}
        for node in graph.nodes:
            node.source = node.source and _without_notes(node.source)
    for value in model.values.values():
        value.declared = value.declared and _without_notes(value.declared)
        value.const = value.const and _bare(value.const)


def _without_notes(proto: M) -> M:
    bare = deepcopy(proto)
    for message in walk(bare):
        for name in ("doc_string", "metadata_props"):
            if hasattr(message, name):
                message.ClearField(name)
    return bare


def _bare(tensor: Tensor) -> Tensor:
    if tensor.notes:
        tensor = copy(tensor)
        tensor.notes = b""
    return tensor
