"""The rewrites that get a model through OpenCV 4."""

from __future__ import annotations

from onnxwright.rewrite import Draft, Rule, Stage, Value, pattern
from onnxwright.targets.default import rules as default


@pattern("Where(IsNaN(weights := Softmax(_, ...)), 0, weights)", opset=10, flips_zero=True, stage=Stage.TARGET)
def guard_by_threshold(op: Draft, weights: Value) -> Value:
    """Where(IsNaN(w), 0, w) = ThresholdedRelu(w, alpha=0) for the weights of a softmax, which needs no boolean"""
    return op.ThresholdedRelu(weights, alpha=0.0)


RULES: dict[str, list[Rule]] = {**default.RULES, "": [*default.RULES[""], guard_by_threshold]}
