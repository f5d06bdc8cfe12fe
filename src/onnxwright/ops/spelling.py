"""An operator's parameters under one name each, however an opset spells them: attribute, input or default."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnxwright.ir import Attributes
from onnxwright.ops.schemas import find_schema

END = 2**63 - 1

NO_END = (2**31 - 1, END)
"""Runtimes read these ends of a `Slice` as "go on to the end of the axis", in either direction."""


class Moved(NamedTuple):
    """A parameter that is an input from some opset on, and an attribute of the same name before it."""

    position: int
    since: int


MOVED: dict[str, dict[str, Moved]] = {}


def became_inputs(op: str, **parameters: tuple[int, int]) -> None:
    """State which attributes of an operator are inputs in later opsets: each with its position, and since when."""
    MOVED[op] = {name: Moved(*place) for name, place in parameters.items()}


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
