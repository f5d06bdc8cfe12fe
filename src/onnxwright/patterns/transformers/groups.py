"""Group normalization as PyTorch exports it: an instance normalization between two views."""

from __future__ import annotations

import numpy as np

from onnxwright.patterns.transformers.reading import FUSED_TYPES, counted
from onnxwright.rewrite import Draft, Node, Value, require

GROUP_NORMALIZATION = "Reshape(norm := InstanceNormalization(grouped := Reshape(x, ...), scale, bias, ...), ...)"
"""For a match."""


def channel_parameters(
    op: Draft, root: Node, norm: Node, x: Value, scale: Value, bias: Value
) -> tuple[int, Value, Value]:
    """The number of groups, and a scale and a bias for each channel."""
    require(x.rank >= 3 and root.output.shape == x.shape, "the second view does not undo the first")
    require(x.elem_type in FUSED_TYPES, "the element type has no kernel")
    require(norm.output.rank >= 3 and norm.output.shape[0] == x.shape[0], "the view mixes the batch")
    groups, channels = counted(norm.output.shape[1], "the groups"), counted(x.shape[1], "the channels")
    require(channels % groups == 0, "a group is not made of whole channels")
    group_of = np.arange(channels) // (channels // groups)
    return groups, op.Gather(scale, group_of), op.Gather(bias, group_of)
