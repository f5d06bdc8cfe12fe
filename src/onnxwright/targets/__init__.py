"""Rewrites that suit one runtime. docs/deployment.md has their conditions and measurements."""

from onnxwright.rewrite import Pass, Pattern
from onnxwright.targets.blocked import KeepBlockedLayout
from onnxwright.targets.lifting import LiftConvolutions
from onnxwright.targets.reductions import reduce_by_product
from onnxwright.targets.winograd import winograd_convolution

GROUPS: dict[str, list[Pattern | Pass]] = {
    "winograd": [winograd_convolution],
    "2-D convolutions": [LiftConvolutions()],
    "blocked layout": [KeepBlockedLayout()],
    "reductions as products": [reduce_by_product],
}
"""The rules for onnxruntime's CPU provider, in groups that win or lose together."""

RULES = [rule for group in GROUPS.values() for rule in group]
