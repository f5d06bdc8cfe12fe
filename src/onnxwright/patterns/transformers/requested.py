"""The fusions that only `opset=` brings in, since onnxruntime makes them pay a price."""

from __future__ import annotations

from onnxwright.patterns.algebra.guards import require_smooth_readers
from onnxwright.patterns.transformers.blocks import SECOND_PRODUCT
from onnxwright.patterns.transformers.fusing import fused_attention
from onnxwright.patterns.transformers.groups import GROUP_NORMALIZATION, channel_parameters
from onnxwright.rewrite import Const, Draft, Node, Value, pattern


@pattern(SECOND_PRODUCT, opset=23, rounds=True, shared=True, grows=True)
def fuse_non_empty_attention(op: Draft, root: Node) -> Value:
    """Softmax(q @ kᵀ * scale + mask) @ v = Attention(q, k, v, mask), taking the batch and the lengths not to be 0

    The operator is defined for those, but onnxruntime stops with an error. This also fuses float16, whose scores that
    runtime keeps in float32 only while the block is written out.
    """
    return fused_attention(op, root, may_be_empty=True)


@pattern(GROUP_NORMALIZATION, opset=21, rounds=True, shared=("x", "grouped"), grows=True)
def fuse_group_normalization(op: Draft, root: Node, norm: Node, x: Value, scale: Const, bias: Const) -> Value:
    """view(InstanceNormalization(x viewed as [batch, groups, rest])) = GroupNormalization(x)

    onnxruntime has no kernel for it, and takes twice as long over its definition.
    """
    require_smooth_readers(op, root.output)
    groups, *parameters = channel_parameters(op, root, norm, x, scale, bias)
    return op.GroupNormalization(x, *parameters, num_groups=groups, epsilon=op.get(norm, "epsilon"))  # type: ignore[no-any-return]


RULES = (fuse_non_empty_attention, fuse_group_normalization)
