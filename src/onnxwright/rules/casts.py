"""Changes of element type."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.rewrite import Draft, Node, Value, pattern, require

_FORMATS: dict[int, tuple[int, int]] = {
    TensorProto.FLOAT16: (11, 5),
    TensorProto.BFLOAT16: (8, 8),
    TensorProto.FLOAT: (24, 8),
    TensorProto.DOUBLE: (53, 11),
}
"""For each float type, the number of bits in its significand and in its exponent."""


def _holds(wide: int, narrow: int) -> bool:
    """Whether the type `wide` can represent every value of the type `narrow`."""
    if narrow in _FORMATS:
        return wide in _FORMATS and all(a >= b for a, b in zip(_FORMATS[wide], _FORMATS[narrow]))
    if narrow not in INTEGER_RANGES:
        return False
    low, high = INTEGER_RANGES[narrow]
    if wide in _FORMATS:
        return max(-low, high).bit_length() <= _FORMATS[wide][0]
    return wide in INTEGER_RANGES and INTEGER_RANGES[wide][0] <= low and high <= INTEGER_RANGES[wide][1]


@pattern("(Cast | CastLike)(x, ...)", name="Cast")
def remove_cast(op: Draft, root: Node, x: Value) -> Value | None:
    """Cast(x) = x, where the type stays"""
    return x if x.elem_type == root.output.elem_type else None


@pattern("CastLike(x, like, ...)")
def cast_like_to_cast(op: Draft, root: Node, x: Value, like: Value) -> Value:
    """CastLike(x, y) = Cast(x, to=the type of y)

    The cast no longer reads y, so the nodes that compute y may become unused.
    """
    return op.Cast(x, to=like.elem_type, **root.attrs)


@pattern("Cast(middle := Cast(x, ...), ...)", shared=True)
def merge_casts(op: Draft, root: Node, middle: Value, x: Value) -> Value:
    """Cast(Cast(x)) = Cast(x), where the type in between holds every value of x"""
    source, target = x.elem_type, root.output.elem_type
    require(_holds(middle.elem_type, source), "the first cast may change a value")
    require(target in _FORMATS or target in INTEGER_RANGES, "the result is no ordinary number")
    if source in INTEGER_RANGES and middle.elem_type in _FORMATS and target not in (*_FORMATS, TensorProto.BOOL):
        require(_holds(target, source), "an integer that is out of range wraps around, and a float need not")
    return x if source == target else op.rebuild(root, x)
