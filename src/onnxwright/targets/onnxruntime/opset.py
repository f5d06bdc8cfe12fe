"""A higher opset, for models that have use for its operators."""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.ir import Model, Value
from onnxwright.rewrite import Stage
from onnxwright.rules.opset.raising import can_raise, raise_opset
from onnxwright.targets import find_target

_ATTENTION_OPSET = 23
_PRODUCTS = ("MatMul", "Einsum")


class RaiseOpsetForAttention:
    """A model that may hold attention is raised to opset 23, if all of its operators have kernels there

    It runs before the other rules are chosen, since those depend on the opset.
    """

    name = "RaiseOpsetForAttention"
    stage = Stage.PREPARE
    rounds = True

    def run(self, builder: GraphBuilder) -> bool:
        model = builder.model
        if model.opset >= _ATTENTION_OPSET or not _may_attend(model):
            return False
        if not can_raise(model, _ATTENTION_OPSET, find_target("onnxruntime")):
            return False
        raise_opset(builder, _ATTENTION_OPSET)
        return True


def _may_attend(model: Model) -> bool:
    """Whether it has a softmax, however spelled, and a product of two activations. No rewrite adds either."""
    nodes = [node for graph in model.graph.walk() for node in graph.nodes]
    ops = {node.op for node in nodes if not (node.op in _PRODUCTS and any(map(_is_weight, node.inputs)))}
    ops.update(node.op_type for function in model.functions for node in function.node)
    return not ops.isdisjoint(("Softmax", "Exp")) and not ops.isdisjoint(_PRODUCTS)


def _is_weight(value: Value | None) -> bool:
    if value and value.producer and value.producer.op == "Cast":
        value = value.producer.inputs[0]
    return value is not None and value.const is not None
