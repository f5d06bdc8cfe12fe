"""Proves that a tensor is constant along an axis, as a mask is that was expanded to a fixed size."""

from __future__ import annotations

from onnxwright.dim import Dim, exact_div, product
from onnxwright.ir import Value
from onnxwright.ops.axes import track_axis
from onnxwright.ops.shuffles import axes_holding
from onnxwright.ops.traits import VIEWS


def repeats(value: Value, outer: Dim, count: Dim, opset: int) -> bool:
    """Whether it is proven that, viewed as `[outer, count, rest]`, the value is the same all along the second axis."""
    claims = [(value, outer)]
    seen = set(claims)
    for claim in claims:
        premises = _premises(*claim, count, opset)
        if premises is None:
            return False
        claims += set(premises) - seen
        seen.update(premises)
    return True


def _premises(value: Value, outer: Dim, count: Dim, opset: int) -> list[tuple[Value, Dim]] | None:
    """The claims about other values that together prove this one, or None if there is no such proof."""
    node = value.producer
    if value.const is not None:
        if not (isinstance(outer, int) and isinstance(count, int) and outer):
            return None
        blocks = value.const.array().reshape(outer, count, -1)
        first = blocks[:, 0].tobytes()
        return [] if all(blocks[:, index].tobytes() == first for index in range(1, count)) else None
    if node is None or node.output is not value:
        return None
    if node.op == "ConstantOfShape":
        return []
    if node.op in VIEWS:
        return [(node.operand(), outer)]
    for axis, within in axes_holding(value.shape, outer, count):
        if node.op == "Tile" and exact_div(value.shape[axis], within * count * node.operand().shape[axis]) is not None:
            return []
        is_cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if node.op in ("Resize", "Upsample") and node.operand().shape[axis] == 1 and not is_cropped:
            return []
        if track := track_axis(node, axis, opset):
            operands = [(node.operand(index), its_axis) for index, its_axis in track.inputs.items()]
            long = [(operand, its_axis) for operand, its_axis in operands if operand.shape[its_axis] != 1]
            if all(operand.shape[its_axis] == value.shape[axis] for operand, its_axis in long):
                return [(operand, product(operand.shape[:its_axis]) * within) for operand, its_axis in long]
    return None
