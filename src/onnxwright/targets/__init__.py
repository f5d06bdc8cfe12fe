"""Rewrites that suit onnxruntime's CPU provider. docs/deployment.md has their conditions and measurements."""

from onnxwright.rewrite import Pass, Pattern
from onnxwright.targets.blocked import KeepBlockedLayout
from onnxwright.targets.guards import move_guard_to_result
from onnxwright.targets.lifting import LiftConvolutions
from onnxwright.targets.opset import RaiseOpsetForAttention
from onnxwright.targets.reductions import reduce_by_product
from onnxwright.targets.winograd import winograd_convolution

RAISE_OPSET = RaiseOpsetForAttention()

FOR_FLOAT32: dict[str, list[Pattern | Pass]] = {
    "winograd": [winograd_convolution],
    "2-D convolutions": [LiftConvolutions()],
    "blocked layout": [KeepBlockedLayout()],
    "smaller guards": [move_guard_to_result],
    "reductions as products": [reduce_by_product],
}
"""In groups that win or lose together. The kernels that they aim at take no float16, and Winograd would round badly."""
