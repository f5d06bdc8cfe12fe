"""The graph, and the one way to change it."""

from onnxwright.ir.attributes import NO_ATTRIBUTES, Attributes, OpaqueAttribute, attributes
from onnxwright.ir.clone import clone_graph, clone_nodes, copy_of
from onnxwright.ir.commit import commit, needs_identity
from onnxwright.ir.graph import NEW, Graph, Node, Value
from onnxwright.ir.model import Declarations, Model
from onnxwright.ir.patch import Change, Header, Patch
from onnxwright.ir.record import LocalRewriting
from onnxwright.ir.tensor import SMALL_BYTES, Array, MemoryTensor, Tensor, byte_size, dtype_of, elem_type_of, type_name
from onnxwright.ir.types import UNKNOWN, Shape, Type, container_type, tensor_type

__all__ = [
    "NEW",
    "NO_ATTRIBUTES",
    "SMALL_BYTES",
    "UNKNOWN",
    "Array",
    "Attributes",
    "Change",
    "Declarations",
    "Graph",
    "Header",
    "LocalRewriting",
    "MemoryTensor",
    "Model",
    "Node",
    "OpaqueAttribute",
    "Patch",
    "Shape",
    "Tensor",
    "Type",
    "Value",
    "attributes",
    "byte_size",
    "clone_graph",
    "clone_nodes",
    "commit",
    "container_type",
    "copy_of",
    "dtype_of",
    "elem_type_of",
    "needs_identity",
    "tensor_type",
    "type_name",
]
