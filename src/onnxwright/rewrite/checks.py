"""The links of a compiled match. Each checks one thing in a list of slots, and calls the next if that holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from onnxwright.analysis.parameters import elements, parameter, scalar
from onnxwright.ir import NO_ATTRIBUTES, Attributes, Node, Value, dtype_of
from onnxwright.ops.spelling import MOVED, attribute, input_index
from onnxwright.ops.traits import COMMUTATIVE
from onnxwright.rewrite.signature import Kind, Parameter
from onnxwright.rewrite.syntax import NodeTerm

Slots: TypeAlias = list[Any]
Check: TypeAlias = Callable[[Slots], Any]
"""Returns the rewrite that the chain found, or None."""

CONTEXT, OPSET, ROOT, NOTHING = range(4)
"""The caller fills the first three slots, and the fourth stays None."""

SHARED = "an inner value has another consumer"


def producer_check(slot: int, target: int, ops: tuple[str, ...]) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            value = slots[slot]
            node = slots[target] = value.producer
            return then(slots) if node is not None and node.op in ops and node.outputs[0] is value else None

        return check

    return make


def output_check(node: int, target: int) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            slots[target] = slots[node].outputs[0]
            return slots[target] and then(slots)

        return check

    return make


def inputs_check(call: NodeTerm, slot: int, first: int, required: list[int]) -> Callable[[Check], Check]:
    count, named = len(call.inputs), tuple(call.keywords)
    takes_any = call.is_open or call.rest is not None

    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            node = slots[slot]
            inputs = node.inputs
            if node.attrs and not call.is_open and not _others_are_default(node.op, node.attrs, named, slots[OPSET]):
                return None
            if len(inputs) != count or None in inputs:
                if not takes_any and not _others_are_absent(node, count, named, slots[OPSET]):
                    return None
                inputs = inputs[:count] + [None] * (count - len(inputs))
                if any(inputs[index] is None for index in required):
                    return None
            slots[first : first + count] = inputs
            if call.rest:
                slots[first + count] = node.inputs[count:]
            found = then(slots)
            if found is None and count == 2 and node.op in COMMUTATIVE and inputs[0] is not inputs[1]:
                slots[first + 1], slots[first] = inputs
                return then(slots)
            return found

        return check

    return make


@lru_cache(maxsize=4096)
def _others_are_default(op: str, attrs: Attributes, named: tuple[str, ...], opset: int) -> bool:
    return all(name in named or value == attribute(op, NO_ATTRIBUTES, name, opset) for name, value in attrs.items())


def _others_are_absent(node: Node, count: int, named: tuple[str, ...], opset: int) -> bool:
    covered = [input_index(node.op, name, opset) for name in named] if node.op in MOVED else []
    return all(value is None or index in covered for index, value in enumerate(node.inputs[count:], count))


@lru_cache(maxsize=1024)
def _rounded(number: float, elem_type: int) -> Any:
    dtype = dtype_of(elem_type)
    return np.array(number).astype(dtype).item() if dtype.kind in "fV" else number


def literal_check(slot: int, reader: int, number: float) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            value = slots[slot]
            found = scalar(value, slots[reader])
            return then(slots) if found is not None and found == _rounded(number, value.const.elem_type) else None

        return check

    return make


def constant_check(slot: int, target: int, reader: int, wanted: Parameter) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            value = slots[slot]
            if value is None:
                slots[target] = None
            elif value.const is None:
                return None
            elif target != slot:
                slots[target] = scalar(value, slots[reader]) if wanted.kind is Kind.NUMBER else elements(value)
                if slots[target] is None:
                    return None
            return then(slots)

        return check

    return make


def same_check(slot: int, earlier: int) -> Callable[[Check], Check]:
    return lambda then: lambda slots: then(slots) if slots[slot] is slots[earlier] else None


def equal_check(slot: int, expected: Callable[[Slots], Any]) -> Callable[[Check], Check]:
    return lambda then: lambda slots: then(slots) if slots[slot] == expected(slots) else None


def keyword_check(slot: int, target: int, keyword: str, wanted: Parameter) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            node, opset = slots[slot], slots[OPSET]
            position = input_index(node.op, keyword, opset) if wanted.kind is Kind.VALUE else None
            found = slots[target] = parameter(node, keyword, opset) if position is None else node.input(position)
            if (found is None and not wanted.optional) or (position is None and not _is_resolved(keyword, found)):
                return None
            return then(slots)

        return check

    return make


def _is_resolved(keyword: str, found: Any) -> bool:
    if keyword in ("axis", "axes") and isinstance(found, int | tuple):
        return (found if isinstance(found, int) else min(found, default=0)) >= 0
    return type(found) is not Value


def sibling_check(shared: int, target: int, ops: tuple[str, ...], taken: list[int]) -> Callable[[Check], Check]:
    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            graph = slots[ROOT].graph
            for node in slots[shared].uses:
                if node.op in ops and node.graph is graph and all(slots[other] is not node for other in taken):
                    slots[target] = node
                    if (found := then(slots)) is not None:
                        return found
            return None

        return check

    return make


def private_check(private: list[int], nodes: list[int]) -> Callable[[Check], Check]:
    """An inner node that others read would stay, and be computed twice. One from outside a body would move into it."""

    def make(then: Check) -> Check:
        def check(slots: Slots) -> Any:
            matched, graph = [slots[slot] for slot in nodes], slots[ROOT].graph
            for slot in private:
                node = slots[slot]
                readers = (reader for value in node.outputs if value for reader in value.uses)
                if node.graph is not graph or not all(reader in matched for reader in readers):
                    return slots[CONTEXT].reject(SHARED)
            return then(slots)

        return check

    return make
