"""A form is one order of a tensor's axes. This module compares forms, and converts between them."""

from __future__ import annotations

from functools import lru_cache
from typing import TypeAlias

from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.shuffles import Perm, perm_of
from onnxwright.rewrite import Draft
from onnxwright.rewrite.views import constant_view

Form: TypeAlias = tuple[int, ...]
"""A perm in which each axis of size 1 is written `UNIT`, since those are interchangeable. It may add such axes."""

UNIT = -1
CONVERSIONS = ("Transpose", "Reshape")


@lru_cache(maxsize=4096)
def plain_form(shape: Shape) -> Form:
    return tuple([UNIT if size == 1 else axis for axis, size in enumerate(shape)])


@lru_cache(maxsize=4096)
def rearranged(form: Form, perm: Perm) -> Form:
    """The form that a node takes once it works in that order. An operand of lower rank gains the axes that it must."""
    missing = len(perm) - len(form)
    result = [form[axis - missing] if axis >= missing else UNIT for axis in perm]
    while len(result) > len(form) and result[0] == UNIT:
        del result[0]
    return tuple(result)


@lru_cache(maxsize=4096)
def memory_order(form: Form) -> Form:
    """The order of the axes that are longer than 1. Forms that agree in it are views of each other."""
    return tuple([axis for axis in form if axis != UNIT])


def perm_between(source: Form, target: Form) -> Perm:
    """The perm that turns one form into another of the same rank."""
    units = (place for place, axis in enumerate(source) if axis == UNIT)
    return tuple([next(units) if axis == UNIT else source.index(axis) for axis in target])


def conversion_of(node: Node, op: Draft) -> Perm | None:
    """The perm of a `Transpose`, or of a `Reshape` that acts as one, if the draft's graph may bypass the node."""
    if node.op not in CONVERSIONS or not (node.graph is op.graph or node.graph in op.graph.scopes()):
        return None
    source, result = node.inputs[0], node.outputs[0]
    if source is None or result is None or op.model.is_kept(result):
        return None
    before, after = source.type.shape, result.type.shape
    if before is None or after is None or len(before) != len(after):
        return None
    if node.op == "Transpose":
        return perm_of(node, len(before))
    return _perm_of_view(before, after)


@lru_cache(maxsize=4096)
def _perm_of_view(before: Shape, after: Shape) -> Perm | None:
    if [size for size in before if size != 1] != [size for size in after if size != 1]:
        return None
    form = plain_form(before)
    long = iter(memory_order(form))
    return perm_between(form, tuple([UNIT if size == 1 else next(long) for size in after]))


def convert(op: Draft, value: Value, source: Form, target: Form) -> Value:
    """Converts a value from the form `source` to the form `target`."""
    if source == target:
        return value
    shape = tuple([1 if axis == UNIT else value.shape[source.index(axis)] for axis in target])
    if memory_order(source) == memory_order(target) and (viewed := constant_view(op, value, shape)):
        return viewed
    if len(source) == len(target):
        return op.Transpose(value, perm=perm_between(source, target))
    added = [place for place, axis in enumerate(target) if axis == UNIT][: len(target) - len(source)]
    shorter = tuple([axis for place, axis in enumerate(target) if place not in added])
    return op.Unsqueeze(convert(op, value, source, shorter), axes=added)
