"""`Dropout` outside training."""

from __future__ import annotations

import numpy as np

from onnxwright.analysis.parameters import scalar
from onnxwright.rewrite import Draft, Node, Value, pattern, require


@pattern("Dropout(x, ratio, training, ...)")
def remove_dropout(op: Draft, root: Node, x: Value, ratio: Value | None, training: Value | None) -> dict[Value, Value]:
    """Dropout(x) = x, with a mask that is all true, unless it is training with a ratio above 0"""
    is_off = training is None or scalar(training) == 0 or (ratio is not None and scalar(ratio) == 0)
    require(is_off, "it may be training")
    results = {root.output: x}
    for mask in root.outputs[1:]:
        if mask is not None and mask.uses:
            require(op.opset >= 12, "before opset 12, runtimes disagree on the mask")
            results[mask] = op.Expand(np.True_, op.Shape(x))
    return results
