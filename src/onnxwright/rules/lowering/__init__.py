"""Replaces the nodes that a target lacks with nodes that it has. docs/targets.md lists the replacements.

The decompositions are imported only once a node must be lowered. `choice.py` is the place to start reading.
"""

from __future__ import annotations

from onnxwright.build import GraphBuilder
from onnxwright.rewrite import Draft, Stage


class LowerUnsupported:
    """A node that the target or the opset lacks becomes nodes that they have

    It waits until the other rules are done, which may remove the node. They never bring it back, since the engine
    declines what the target lacks.
    """

    name = "LowerUnsupported"
    stage = Stage.SETTLED

    def run(self, builder: GraphBuilder) -> bool:
        op, before = Draft.of(builder), len(builder.rewrites)
        for node in builder.graph.all_nodes():
            if node.alive and op.target.lowers.objection_to(node, op.opset):
                from onnxwright.rules.lowering.choice import Lowering

                op.state(Lowering).replace(self.name, node)
        return len(builder.rewrites) > before
