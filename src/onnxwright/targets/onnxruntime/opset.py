"""A higher opset, for models that have use for its operators."""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.ir import Model, Value
from onnxwright.rewrite import Draft, Stage
from onnxwright.rules.opset.raising import can_raise, raise_opset

_WITH_GELU, _WITH_ROTARY_EMBEDDING = 20, 23
_PRODUCTS = ("MatMul", "Einsum")


class RaiseOpsetForAttention:
    """A model that may hold attention is raised to opset 20, or to 23 for a rotary embedding, if it has kernels there

    That brings the fused normalizations and activations. `Attention` itself gains nothing on a real model, and
    onnxruntime's quantizer takes it for its own operator of that name.
    """

    name = "RaiseOpsetForAttention"
    stage = Stage.OPSET
    rounds = True

    def run(self, builder: GraphBuilder) -> bool:
        model, ops = builder.model, _operators(builder.model)
        opset = _WITH_GELU if ops.isdisjoint(("Neg", "Sin")) else _WITH_ROTARY_EMBEDDING
        may_attend = not ops.isdisjoint(("Softmax", "Exp")) and not ops.isdisjoint(_PRODUCTS)
        if not may_attend or model.opset >= opset or not can_raise(model, opset, Draft.of(builder).target):
            return False
        raise_opset(builder, opset)
        return True


def _operators(model: Model) -> set[str]:
    """Without the products that have a weight."""
    nodes = [node for graph in model.graph.walk() for node in graph.nodes]
    ops = {node.op for node in nodes if not (node.op in _PRODUCTS and any(map(_is_weight, node.inputs)))}
    return ops.union(node.op_type for function in model.functions for node in function.node)


def _is_weight(value: Value | None) -> bool:
    if value and value.producer and value.producer.op == "Cast":
        value = value.producer.inputs[0]
    return value is not None and value.const is not None
