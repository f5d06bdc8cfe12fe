"""Changes that the user asks for by name: what to keep, and where to cut the model."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ValueInfoProto, helper

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.ir import Header, Patch, Value
from onnxwright.serde import type_proto


def keep(builder: GraphBuilder, names: Sequence[str]) -> None:
    """Leave these tensors with the nodes that compute them, and these nodes, as they are."""
    nodes = {node.name: node for node in builder.graph.all_nodes() if node.name}
    values = builder.model.values
    kept: list[Value] = []
    for name in names:
        if name not in values and name not in nodes:
            raise UsageError(f"cannot keep {name!r}: no node or tensor has that name{suggest(name, [*nodes, *values])}")
        kept += [values[name]] if name in values else []
        kept += filter(None, nodes[name].outputs if name in nodes else ())
    builder.commit(Patch("Keep", builder.graph, {}, header=Header(kept=kept)))


def select_outputs(builder: GraphBuilder, names: Sequence[str]) -> None:
    """Make these tensors the outputs. The inputs stay as they are."""
    graph = builder.graph
    present = dict(zip(graph.outputs, graph.declared_outputs))
    outputs = []
    for name in dict.fromkeys(names):
        value = builder.model.values.get(name)
        if value is None or value.graph is not graph:
            raise UsageError(f"the main graph has no tensor {name!r} to cut at{suggest(name, builder.model.values)}")
        outputs.append((value, present[value] if value in present else _declaration(builder, value)))
    builder.commit(Patch("SelectOutputs", graph, {}, header=Header(outputs=outputs)))


def _declaration(builder: GraphBuilder, value: Value) -> ValueInfoProto:
    builder.refresh_shapes()
    if value.type.shape is None and value.declared is not None:
        return helper.make_value_info(value.name, value.declared.type)
    if not value.type.elem_type and value.type.element is None:
        raise UsageError(f"cannot cut at {value.name!r}: its type is not known")
    return helper.make_value_info(value.name, type_proto(value.type))
