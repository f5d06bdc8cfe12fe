"""The rewrites that suit onnxruntime's CPU provider."""

from __future__ import annotations

from onnxwright.rewrite import Rule
from onnxwright.targets.onnxruntime import spellings
from onnxwright.targets.onnxruntime.blocked import KeepBlockedLayout, fill_channel_blocks
from onnxwright.targets.onnxruntime.lifting import LiftConvolutions
from onnxwright.targets.onnxruntime.nan_guards import move_guard_to_result
from onnxwright.targets.onnxruntime.opset import RaiseOpsetForAttention
from onnxwright.targets.onnxruntime.reductions import reduce_by_product, softmax_before_one_axis
from onnxwright.targets.onnxruntime.residuals import sum_before_normalization
from onnxwright.targets.onnxruntime.winograd import winograd_convolution

RULES: dict[str, list[Rule]] = {
    **spellings.RULES,
    "unfused residuals": [sum_before_normalization],
    "opset 23": [RaiseOpsetForAttention()],
}

FLOAT32_RULES: dict[str, list[Rule]] = {
    "winograd": [winograd_convolution],
    "2-D convolutions": [LiftConvolutions()],
    "blocked layout": [KeepBlockedLayout()],
    "filled blocks": [fill_channel_blocks],
    "smaller guards": [move_guard_to_result],
    "reductions as products": [reduce_by_product],
    "softmax of images": [softmax_before_one_axis],
}
"""The kernels that these aim at take no float16, and Winograd's method would round badly in it."""
