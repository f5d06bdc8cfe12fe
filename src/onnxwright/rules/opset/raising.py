"""The one patch that takes every graph and function of a model to a later opset."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, NodeProto, helper

from onnxwright.analysis.functions import nested_nodes
from onnxwright.build import GraphBuilder
from onnxwright.errors import BuildError, Declined, UsageError
from onnxwright.ir import Header, Model, Node, Patch, Value
from onnxwright.ops.schemas import OLDEST_OPSET, find_schema, is_understood
from onnxwright.rewrite import require
from onnxwright.rules.cleanup.functions import InlineFunctions
from onnxwright.rules.opset.respelling import Respelling
from onnxwright.rules.opset.upgrades import UPGRADES
from onnxwright.serde import standard_domain
from onnxwright.shapes import Inference
from onnxwright.target import Target

_RUNTIME_EXTRAS = ("LayerNormalization", "SimplifiedLayerNormalization")
"""Some runtimes have them in the standard domain, with one meaning in every opset."""


def raise_opset(builder: GraphBuilder, opset: int) -> None:
    """Commit one record, or raise `UsageError`. Local functions are inlined first if they are in the way."""
    model = builder.model
    if 0 < model.opset < OLDEST_OPSET:
        raise UsageError(f"the model has opset {model.opset}; only those from {OLDEST_OPSET} on can be raised")
    if opset <= model.opset:
        return
    try:
        patch = _patch(model, Respelling(model, opset, lambda: builder.inference))
    except UsageError:
        if not InlineFunctions().run(builder):
            raise
        builder.refresh_shapes()
        patch = _patch(model, Respelling(model, opset, lambda: builder.inference))
    builder.commit(patch)


def can_raise(model: Model, opset: int, target: Target) -> bool:
    """Whether the model can be raised to this opset, and the target would then lack nothing that it has now."""
    if not (is_understood(model.opset) and is_understood(opset)) or opset > (target.opset or opset):
        return False
    inference, lacks = Inference(model), target.lacks
    inference.run()
    if any(
        lacks.objection_to(node, opset) and not lacks.objection_to(node, model.opset) for node in _live_nodes(model)
    ):
        return False
    if any(lacks.objection(node.op_type, opset) for f in model.functions for node in _standard_nodes(f.node)):
        return False
    try:
        _patch(model, Respelling(model, opset, lambda: inference))
    except UsageError:
        return False
    return True


def _patch(model: Model, op: Respelling) -> Patch:
    functions = [moved_function(function, op.new) for function in model.functions]
    live = _live_nodes(model)
    redirects: dict[Value, Value] = {}
    for node in reversed(live):
        try:
            redirects |= _upgrade(op, node)
        except (Declined, BuildError) as reason:
            raise UsageError(f"cannot raise the {node} from opset {op.old} to {op.new}: {reason}") from None
    # What no output depends on goes, so that it can neither be in the way nor become invalid.
    dead = [value for node in model.graph.all_nodes() if node not in live for value in node.outputs if value]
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
    for node in reversed(model.graph.all_nodes()):
        owner = node.graph.owner
        if owner is None or owner in live:
            readers = (reader for value in node.outputs if value for reader in value.uses)
            if any(reader in live or (reader in ends and _is_live_end(reader, live)) for reader in readers):
                live[node] = None
    return live


def _is_live_end(end: Node, live: dict[Node, None]) -> bool:
    return end.graph.owner is None or end.graph.owner in live


def moved_function(function: FunctionProto, opset: int) -> FunctionProto:
    """Its nodes have no types, and may refer to its attributes. So it only moves if they can stay as they are."""
    moved = FunctionProto()
    moved.CopyFrom(function)
    for entry in moved.opset_import:
        if not standard_domain(entry.domain):
            for node in _standard_nodes(function.node):
                if not _stays(node.op_type, entry.version, opset):
                    raise UsageError(
                        f"cannot take the {node.op_type} node {node.name or next(iter(node.output), '')!r} to opset "
                        f"{opset}: it is in the function {function.name!r}, which cannot be inlined"
                    )
            entry.version = opset
    return moved


def _stays(op_type: str, old: int, new: int) -> bool:
    if new < old:
        return find_schema(op_type, new) == find_schema(op_type, old)
    versions, _ = UPGRADES.get(op_type, ((), None))
    return old >= OLDEST_OPSET and not any(old < version <= new for version in versions)


def _standard_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    return (node for node in nested_nodes(nodes) if not standard_domain(node.domain))
