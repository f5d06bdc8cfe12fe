"""Copies of a model that tell more than it does: with seeds, rounded weights, or inner tensors as outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from zlib import crc32

from onnx import NodeProto, TensorProto, ValueInfoProto

from onnxwright.build import GraphBuilder
from onnxwright.ir import Header, Model, Node, Patch, Value, attributes, commit
from onnxwright.ops.folding import is_random
from onnxwright.ops.recipes.algebra import cast, derive
from onnxwright.ops.traits import PRODUCTS
from onnxwright.rewrite import Engine
from onnxwright.rules.cleanup.constants import ConstantToInitializer
from onnxwright.rules.cleanup.functions import InlineFunctions
from onnxwright.serde.protos import find_all
from onnxwright.serde.strings import to_bytes

_EXACT_IN_FLOAT32 = 1 << 24
_SETTINGS = 32
"""The bytes of the largest constant that is taken for a setting, and not for a weight."""
_STEPS: dict[int, int] = {TensorProto.INT8: 63, TensorProto.INT4: 15}
"""From 0 to a channel's largest weight. That loses about as much as 8 bits that must not saturate, or 4 in blocks."""


def random_nodes(model: Model) -> dict[Node, str]:
    """Each with the name by which it is known in another version of the model.

    Functions that draw numbers are inlined first, since each call needs a seed of its own.
    """
    inner = [node for function in model.functions for node in find_all(function, NodeProto)]
    if any(is_random(node.op_type, [None] * len(node.input)) for node in inner):
        Engine(GraphBuilder(model), [InlineFunctions()], exact=True).run()
    found = {}
    for node in model.graph.all_nodes():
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


def round_weights(model: Model, elem_type: int) -> None:
    """To a coarser type and back. Smaller constants stay, since they may be limits, scales or sizes."""
    Engine(GraphBuilder(model), [ConstantToInitializer()], exact=True).run()
    for value in model.values.values():
        if (weight := value.const) is None or weight.elem_type != TensorProto.FLOAT or weight.nbytes <= _SETTINGS:
            continue
        if elem_type not in _STEPS:
            value.const = cast(cast(weight, elem_type), TensorProto.FLOAT)
        elif len(weight.shape) > 1 and any(use.op in (*PRODUCTS, "Gather", "Transpose") for use in value.uses):
            peaks = derive("Max", derive("ReduceMax", derive("Abs", weight), [0]), 1e-30)  # A channel may be all 0.
            step = derive("Div", peaks, _STEPS[elem_type])
            value.const = derive("Mul", derive("Round", derive("Div", weight, step)), step)


def expose(model: Model, names: Iterable[str]) -> None:
    """onnxruntime takes an output without a type."""
    graph = model.graph
    for name in names:
        value = model.values[name]
        if not value.is_output:
            graph.exit.append_input(value)
            graph.declared_outputs.append(ValueInfoProto(name=name))


def with_former_sizes(builder: GraphBuilder) -> GraphBuilder:
    """Declares the inputs as they were before options fixed their sizes."""
    inputs, declarations = builder.graph.inputs, {}
    for value, former in reversed(builder.model.former_declarations):
        if value in inputs:
            declarations[value] = ValueInfoProto(name=value.name, type=former.type)
    builder.commit(Patch("OpenSizes", builder.graph, {}, header=Header(inputs=inputs, declarations=declarations)))
    return builder
