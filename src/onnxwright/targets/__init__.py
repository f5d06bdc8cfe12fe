"""Rewrites that suit one runtime. docs/deployment.md has their conditions and measurements."""

from onnxwright.rewrite import Pass, Pattern

GROUPS: dict[str, list[Pattern | Pass]] = {}
"""The rules for onnxruntime's CPU provider, in groups that win or lose together."""

RULES = [rule for group in GROUPS.values() for rule in group]
