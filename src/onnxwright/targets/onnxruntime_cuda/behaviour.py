"""The nodes that must stay for onnxruntime to find attention."""

from __future__ import annotations

from onnxwright.analysis.neighbours import factor_of, made_by, only_reader
from onnxwright.ir import Node


def _scales_attention(node: Node) -> bool:
    """A number that multiplies the scores, the queries or the keys."""
    if not (factor := factor_of(node)):
        return False
    products = made_by(factor[0], "MatMul"), only_reader(node.output)
    return any(step and step.op == "MatMul" and not any(x.const for x in step.operands) for step in products)


FUSIONS = (_scales_attention,)
