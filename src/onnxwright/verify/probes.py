"""Copies of a model that tell more than it does: with its random operators seeded, or its inner tensors as outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from zlib import crc32

from onnx import ValueInfoProto

from onnxwright.ir import Model, Node, Patch, Value, attributes, commit
from onnxwright.ops.folding import is_random
from onnxwright.rewrite.worklist import all_nodes
from onnxwright.serde.strings import to_bytes

_EXACT_IN_FLOAT32 = 1 << 24


def random_nodes(model: Model) -> dict[Node, str]:
    """Each with the name by which it is known in another version of the model."""
    found = {}
    for node in all_nodes(model.graph):
        if is_random(node.op, [value and value.const for value in node.inputs]) and "seed" not in node.attrs:
            found[node] = node.name or next((value.name for value in node.outputs if value), "")
    return found


def seed(model: Model, shared: Collection[str]) -> None:
    """Nodes of one name draw the same numbers in two models. So do all that have no namesake in the other."""
    for node, name in random_nodes(model).items():
        number = crc32(to_bytes(name)) % _EXACT_IN_FLOAT32 if name in shared else 0
        attrs = attributes({**node.attrs, "seed": number if node.op == "Dropout" else float(number)})
        outputs = [value and Value(value.name, node.graph) for value in node.outputs]
        Node(node.graph, node.op_type, list(node.inputs), outputs, attrs, name=node.name)
        redirects = {old: new for old, new in zip(node.outputs, outputs) if old and new}
        if node.alive and not any(map(model.is_kept, redirects)):
            commit(model, Patch("seed", node.graph, redirects))


def expose(model: Model, names: Iterable[str]) -> None:
    """onnxruntime takes an output without a type."""
    graph = model.graph
    for name in names:
        value = model.values[name]
        if not value.is_output:
            graph.exit.append_input(value)
            graph.declared_outputs.append(ValueInfoProto(name=name))
