"""An operator's parameters under one name each, however an opset spells them: attribute, input or default."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnxwright.ir import Attributes
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.traits import REDUCTIONS


class Moved(NamedTuple):
    """A parameter that is an input from some opset on, and an attribute of the same name before it."""

    position: int
    since: int


MOVED: dict[str, dict[str, Moved]] = {
    **{op: {"axes": Moved(1, 13 if op == "ReduceSum" else 18)} for op in REDUCTIONS},
    "Clip": {"min": Moved(1, 11), "max": Moved(2, 11)},
    "DFT": {"axis": Moved(2, 20)},
    "Dropout": {"ratio": Moved(1, 12)},
    "Pad": {"pads": Moved(1, 11), "value": Moved(2, 11), "axes": Moved(3, 18)},
    "Slice": {"starts": Moved(1, 10), "ends": Moved(2, 10), "axes": Moved(3, 10), "steps": Moved(4, 10)},
    "Split": {"split": Moved(1, 13)},
    "Squeeze": {"axes": Moved(1, 13)},
    "TopK": {"k": Moved(1, 10)},
    "Unsqueeze": {"axes": Moved(1, 13)},
    "Upsample": {"scales": Moved(1, 9)},
}


def input_index(op: str, name: str, opset: int) -> int | None:
    """Which input holds the parameter in this opset, or None if it is an attribute."""
    moved = MOVED[op].get(name) if op in MOVED else None
    return moved.position if moved and opset >= moved.since else None


def attribute(op: str, attrs: Attributes, name: str, opset: int) -> Any:
    """The attribute's value, or a standard operator's default for it, or None if there is neither."""
    if name in attrs:
        return attrs[name]
    schema = find_schema(op, opset)
    return schema.attributes[name].default if schema and name in schema.attributes else None
