"""A higher opset, for models that write out a hard swish."""

from __future__ import annotations

from onnxwright.analysis.neighbours import made_by
from onnxwright.build import GraphBuilder
from onnxwright.ir import Node
from onnxwright.rewrite import Draft, Stage
from onnxwright.rules.opset import can_raise, raise_opset

_WITH_HARD_SWISH = 14


class RaiseOpsetForHardSwish:
    """A model that may hold a hard swish is raised to opset 14, which has that operator"""

    name = "RaiseOpsetForHardSwish"
    stage = Stage.OPSET
    rounds = True

    def run(self, builder: GraphBuilder) -> bool:
        model, target = builder.model, Draft.of(builder).target
        if model.opset >= _WITH_HARD_SWISH or not any(map(_is_gated, model.graph.all_nodes())):
            return False
        if is_possible := can_raise(model, _WITH_HARD_SWISH, target):
            raise_opset(builder, _WITH_HARD_SWISH)
        return is_possible


def _is_gated(node: Node) -> bool:
    return node.op in ("Mul", "Div") and any(made_by(value, "Clip", "HardSigmoid") for value in node.inputs)


RAISE_OPSET = RaiseOpsetForHardSwish()
