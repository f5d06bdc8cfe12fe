"""The shape rule of each operator. A family's module is imported when one of its operators is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TypeAlias, TypeVar

from onnxwright.ir import Type
from onnxwright.ops.call import Call

ShapeRule: TypeAlias = Callable[[Call], Type | Sequence[Type]]
"""Gives the type of each output. It may give more types than the node has outputs."""

_Rule = TypeVar("_Rule", bound=ShapeRule)

_FAMILIES = (
    *("elementwise", "views", "creation", "indexing", "joining", "reduction", "linear", "network"),
    *("convolution", "image", "sequences", "signal", "microsoft", "classical"),
)
"""The most used first."""

_rules: dict[str, ShapeRule] = {}


def shape_rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(ops, rule))
        return rule

    return register


def find_shape_rule(op: str) -> ShapeRule | None:
    """`op` is as in `Node.op`."""
    for family in _FAMILIES:
        if op in _rules:
            break
        import_module(f"onnxwright.ops.rules.{family}")
    return _rules.get(op)
