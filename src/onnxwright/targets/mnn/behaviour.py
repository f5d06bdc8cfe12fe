"""The calls that MNN gets wrong, beyond those in its table."""

from __future__ import annotations

from onnxwright.analysis.views import with_rank
from onnxwright.ir import Node
from onnxwright.limits import Limit


def _slopes_off_channels(node: Node, opset: int) -> str | None:
    """It applies the slopes along axis 1, whatever their shape. So do ncnn and OpenCV 4."""
    x, slopes = (value.type.shape or () for value in node.operands)
    is_misread = any(size != 1 for axis, size in enumerate(with_rank(slopes, len(x))) if axis != 1)
    return "a PRelu whose slopes are not on axis 1" if is_misread else None


SLOPES_OFF_CHANNELS = Limit(frozenset({"PRelu"}), test=_slopes_off_channels, is_silent=True)
LACKS = (SLOPES_OFF_CHANNELS,)
