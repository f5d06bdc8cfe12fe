"""The rewrites that suit OpenVINO."""

from __future__ import annotations

from onnxwright.rewrite import Rule
from onnxwright.targets.default import rules as default
from onnxwright.targets.hard_swish import RAISE_OPSET

RULES: dict[str, list[Rule]] = {**default.RULES, "opset 14": [RAISE_OPSET]}
