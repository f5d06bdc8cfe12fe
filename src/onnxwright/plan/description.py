"""What users see of a plan: plain, read-only copies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from onnxwright.ir import Graph, Model, Node, dtype_of
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES
from onnxwright.plan.functions import parts
from onnxwright.plan.weights import LazyMapping, Weights
from onnxwright.shapes.declared import is_fixed, name_of


@dataclass(frozen=True)
class ExecutionNode:
    """A node of a plan."""

    op_type: str
    name: str
    input_names: tuple[str, ...]
    """An omitted input or output has the empty name."""
    output_names: tuple[str, ...]
    attributes: Mapping[str, Any] = field(compare=False)
    """A list is a tuple, a tensor an array, and a subgraph a tuple of nodes. A fused node has those of its parts."""
    domain: str
    parts: tuple[str, ...]
    """The operators that a fused node stands for."""


@dataclass(frozen=True)
class TensorInfo:
    """An input or output as the model declares it."""

    name: str
    shape: tuple[int | str | None, ...] | None
    """Each size is a number, a name, or None where it is open. None if not even the rank is declared."""
    elem_type: int
    """A `TensorProto` data type; 0 for a sequence, an optional or a map."""

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return dtype_of(self.elem_type) if self.elem_type in KNOWN_ELEM_TYPES else None


def describe_tensor(name: str, declared: ValueInfoProto | None) -> TensorInfo:
    tensor = (declared or ValueInfoProto()).type.tensor_type
    sizes = tuple(size.dim_value if is_fixed(size) else name_of(size) or None for size in tensor.shape.dim)
    return TensorInfo(name, sizes if tensor.HasField("shape") else None, tensor.elem_type)


def describe_nodes(model: Model, graph: Graph, weights: Weights) -> tuple[ExecutionNode, ...]:
    def describe(node: Node) -> ExecutionNode:
        inside = parts(model, node)
        attributes = {name: value for part in inside for name, value in part.attrs.items()}
        attributes |= {body.attribute: describe_nodes(model, body, weights) for body in node.bodies}
        return ExecutionNode(
            node.op_type,
            node.name,
            tuple([value.name if value else "" for value in node.inputs]),
            tuple([value.name if value else "" for value in node.outputs]),
            LazyMapping(attributes, weights.read),
            node.domain,
            () if inside == [node] else tuple([part.op_type for part in inside]),
        )

    return tuple(map(describe, graph.ordered()))
