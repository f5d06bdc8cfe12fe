"""What older releases of onnxruntime, such as the last one for Python 3.10, cannot run."""

from __future__ import annotations

from itertools import zip_longest

from onnxwright.ir import Node
from onnxwright.limits import Limit, Limits


def _broadcasts_empty_batch(node: Node, opset: int) -> str | None:
    left, right = (value.type.shape or () for value in node.operands)
    if len(left) >= len(right) and set(right[:-2]) <= {1}:  # With one matrix on the right, the batch is only more rows.
        return None
    pairs = zip_longest(left[-3::-1], right[-3::-1], fillvalue=1)
    may_fail = any(1 in pair and not all(isinstance(size, int) and size for size in pair) for pair in pairs)
    return "a MatMul that broadcasts over a batch which may be empty" if may_fail else None


_REFUSE_EMPTY = Limits([Limit(frozenset({"Attention"}))])
AVOIDS = (Limit(frozenset({"MatMul"}), test=_broadcasts_empty_batch, among=_REFUSE_EMPTY),)
