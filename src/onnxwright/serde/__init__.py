"""Models in and out of files and protos, and their text form."""

from onnxwright.serde.attributes import attribute_proto, attribute_value
from onnxwright.serde.collector import collection_paused
from onnxwright.serde.data_files import stored_size
from onnxwright.serde.functions import find_function, instantiate
from onnxwright.serde.loading import load
from onnxwright.serde.pretty import pretty_model, pretty_node, pretty_onnx
from onnxwright.serde.reader import read_body, standard_domain
from onnxwright.serde.saving import save, saved_size
from onnxwright.serde.storage import LoadedModel
from onnxwright.serde.strings import printable
from onnxwright.serde.tensors import tensor_from_proto, tensor_to_proto
from onnxwright.serde.transaction import Transaction
from onnxwright.serde.types import type_proto
from onnxwright.serde.writer import graph_to_proto, node_to_proto, to_proto

__all__ = [
    "LoadedModel",
    "Transaction",
    "attribute_proto",
    "attribute_value",
    "collection_paused",
    "find_function",
    "graph_to_proto",
    "instantiate",
    "load",
    "node_to_proto",
    "pretty_model",
    "pretty_node",
    "pretty_onnx",
    "printable",
    "read_body",
    "save",
    "saved_size",
    "standard_domain",
    "stored_size",
    "tensor_from_proto",
    "tensor_to_proto",
    "to_proto",
    "type_proto",
]
