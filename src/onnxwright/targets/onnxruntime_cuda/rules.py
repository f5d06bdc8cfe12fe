"""Of the default's rules, those that are not there for the CPU provider's speed."""

from __future__ import annotations

from onnxwright.rewrite import Rule
from onnxwright.targets.default import rules as default

RULES: dict[str, list[Rule]] = {"": default.RULES[""]}
