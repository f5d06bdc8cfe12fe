"""The one patch that takes every graph and function of a model to a later opset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from onnx import FunctionProto, NodeProto, TensorProto, helper

from onnxwright.build import GraphBuilder
from onnxwright.errors import BuildError, Declined, UsageError
from onnxwright.ir import UNKNOWN, Header, Model, Node, Patch, Value
from onnxwright.ops.schemas import NEWEST_OPSET, OLDEST_OPSET, find_schema, is_understood
from onnxwright.passes.functions import InlineFunctions
from onnxwright.passes.opset.respelling import Respelling
from onnxwright.passes.opset.upgrades import UPGRADES
from onnxwright.rewrite import require
from onnxwright.rewrite.worklist import all_nodes
from onnxwright.serde import standard_domain
from onnxwright.shapes import Inference

_RUNTIME_EXTRAS = ("LayerNormalization", "SimplifiedLayerNormalization")
"""onnxruntime has them in the standard domain, with one meaning in every opset."""

_NEWEST_IN_RUNTIME = 28
_LAST_WITH_KERNEL = {
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), 21),
    **dict.fromkeys(("Bernoulli", "Multinomial", "GlobalLpPool", "MaxRoiPool", "RoiAlign"), 21),
    "Attention": 24,
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "ReduceLogSum", "ReduceLogSumExp"), 27),
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), 27),
}
"""For the CPU provider of onnxruntime 1.32."""

_DEFINED_IN_18 = {
    "Relu": {TensorProto.INT64},
    "PRelu": {TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32},
    "ReduceLogSumExp": {TensorProto.UINT32, TensorProto.UINT64, TensorProto.BFLOAT16},
    **{op: {TensorProto.DOUBLE} for op in ("Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu")},
    **{op: {TensorProto.DOUBLE} for op in ("Softplus", "Softsign", "ThresholdedRelu")},
}
"""On those types onnxruntime has no kernel, and runs the operator's definition instead, but in no opset after 18."""


def raise_opset(builder: GraphBuilder, opset: int) -> None:
    """Commit one record, or raise `UsageError`. Local functions are inlined first if they are in the way."""
    model = builder.model
    if type(opset) is not int or not is_understood(opset):
        raise UsageError(f"the opset must be a number from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    if opset < model.opset:
        raise UsageError(f"the model has opset {model.opset}, which cannot be lowered to {opset}")
    if 0 < model.opset < OLDEST_OPSET:
        raise UsageError(f"the model has opset {model.opset}; only those from {OLDEST_OPSET} on can be raised")
    if opset == model.opset:
        return
    try:
        patch = _patch(model, Respelling(model, opset, lambda: builder.inference))
    except UsageError:
        if not InlineFunctions().run(builder):
            raise
        builder.refresh_shapes()
        patch = _patch(model, Respelling(model, opset, lambda: builder.inference))
    builder.commit(patch)


def highest_opset(model: Model, limit: int) -> int:
    """The highest opset up to `limit` that the model can be raised to and run in onnxruntime 1.32, or else its own."""
    if not is_understood(model.opset):
        return model.opset

    @cache
    def inference() -> Inference:
        made = Inference(model)
        made.run()
        return made

    live = _live_nodes(model)
    for node in live if model.opset <= 18 else ():
        if node.op in _DEFINED_IN_18 and (result := node.outputs[0]):
            if result.type is UNKNOWN:
                inference()
            if result.type.elem_type in _DEFINED_IN_18[node.op]:
                limit = min(limit, 18)
    used = {node.op for node in live}
    used.update(node.op_type for function in model.functions for node in _standard_nodes(function.node))
    limit = min(limit, NEWEST_OPSET, _NEWEST_IN_RUNTIME, *[_LAST_WITH_KERNEL.get(op, limit) for op in used])
    for opset in range(limit, model.opset, -1):
        try:
            _patch(model, Respelling(model, opset, inference))
        except UsageError:
            continue
        return opset
    return model.opset


def _patch(model: Model, op: Respelling) -> Patch:
    functions = [_raised_function(function, op.new) for function in model.functions]
    live = _live_nodes(model)
    redirects: dict[Value, Value] = {}
    for node in reversed(live):
        try:
            redirects |= _upgrade(op, node)
        except (Declined, BuildError) as reason:
            raise UsageError(f"cannot raise the {node} from opset {op.old} to {op.new}: {reason}") from None
    # What no output depends on goes, so that it can neither be in the way nor become invalid.
    dead = [value for node in all_nodes(model.graph) if node not in live for value in node.outputs if value]
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", op.new)], ignore_unknown=True)
    header = Header(op.model.opsets, max(model.ir_version, needed), functions or None)
    return Patch("RaiseOpset", model.graph, redirects, [value for value in dead if not value.uses], header)


def _upgrade(op: Respelling, node: Node) -> dict[Value, Value]:
    if node.domain:
        return {}
    require(find_schema(node.op, op.old) or node.op in _RUNTIME_EXTRAS, "the standard has no such operator")
    versions, upgrade = UPGRADES.get(node.op, ((), None))
    if upgrade is None or not any(map(op.crosses, versions)):
        return {}
    require(len(node.inputs) in _input_counts(node.op, op.old), "it has the wrong number of inputs")
    op.graph = node.graph
    redirects = {old: new for old, new in zip(node.outputs, upgrade(op, node) or ()) if old and new}
    require(not any(map(op.model.is_kept, redirects)), "it must change, but is to be kept")
    return redirects


def _input_counts(op_type: str, opset: int) -> range:
    schema = find_schema(op_type, opset)
    return schema.input_counts if schema else range(0)


def _live_nodes(model: Model) -> dict[Node, None]:
    """Those that an output or a kept value depends on, last first."""
    live: dict[Node, None] = {}
    ends = {model.keeper, *[graph.exit for graph in model.graph.walk()]}
    for node in reversed(all_nodes(model.graph)):
        owner = node.graph.owner
        if owner is None or owner in live:
            readers = (reader for value in node.outputs if value for reader in value.uses)
            if any(reader in live or (reader in ends and _is_live_end(reader, live)) for reader in readers):
                live[node] = None
    return live


def _is_live_end(end: Node, live: dict[Node, None]) -> bool:
    return end.graph.owner is None or end.graph.owner in live


def _raised_function(function: FunctionProto, opset: int) -> FunctionProto:
    """Its nodes have no types, and may refer to its attributes. So it is only raised if they can stay as they are."""
    raised = FunctionProto()
    raised.CopyFrom(function)
    for entry in raised.opset_import:
        if not standard_domain(entry.domain) and entry.version < opset:
            for node in _standard_nodes(function.node):
                versions, _ = UPGRADES.get(node.op_type, ((), None))
                if entry.version < OLDEST_OPSET or any(entry.version < version <= opset for version in versions):
                    raise UsageError(
                        f"cannot raise the {node.op_type} node {node.name or next(iter(node.output), '')!r} to opset "
                        f"{opset}: it is in the function {function.name!r}, which cannot be inlined"
                    )
            entry.version = opset
    return raised


def _standard_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        if not standard_domain(node.domain):
            yield node
        for graph in (graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)):
            yield from _standard_nodes(graph.node)
