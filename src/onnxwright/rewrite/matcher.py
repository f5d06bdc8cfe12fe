"""Compiles a form into a chain of small functions, each of which checks one thing and calls the next.

A step that has a choice, such as the order of a commutative node's inputs, calls the next one once for each. So the
chain backtracks through the whole match, the pattern's own condition included. Steps share a list of slots.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from functools import lru_cache
from operator import contains
from typing import Any, TypeAlias

import numpy as np

from onnxwright.errors import PatternError
from onnxwright.ir import NO_ATTRIBUTES, Attributes, Node, Value, dtype_of
from onnxwright.ops.spelling import MOVED, attribute, input_index
from onnxwright.rewrite.operands import elements, parameter, scalar
from onnxwright.rewrite.signature import Kind, Parameter
from onnxwright.rewrite.syntax import WILDCARD, Call, Form, Literal, Term, Variable

COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal", "Min", "Max", "Sum", "Mean"})

CONSTANT = "<constant>"
Outline: TypeAlias = tuple[str | None, ...]
"""A node's operator, and where each of its first inputs comes from: an operator, `CONSTANT`, or None."""

Slots: TypeAlias = list[Any]
Step: TypeAlias = Callable[[Slots], Any]
"""Returns the rewrite that the chain found, or None."""

CONTEXT, OPSET, ROOT, NOTHING = range(4)
"""The caller fills the first three slots, and the fourth stays None."""

_SHARED = "an inner value has another consumer"


class _Anything:
    def __contains__(self, item: object) -> bool:
        return True


ANYTHING = _Anything()


def outline(node: Node) -> Outline:
    return (node.op, *[v and (CONSTANT if v.const else v.producer and v.producer.op) for v in node.inputs[:3]])


class Program:
    """The checks for one form, in order, and the slots in which they leave what they bind."""

    def __init__(
        self,
        form: Form | Callable[[Outline], bool],
        parameters: Mapping[str, Parameter],
        shared: bool | tuple[str, ...],
    ) -> None:
        self.form = form
        self.size = NOTHING + 1
        self.checks: list[tuple[str, Callable[[Step], Step]]] = []
        """What a failure of each means, and what makes its step from the next."""
        self.bound: dict[str, int] = {}
        self.roots = [ROOT]
        self._parameters = parameters
        self._shared = shared
        self._values: dict[str, int] = {}
        self._nodes: list[int] = []
        self._private: list[int] = []
        if isinstance(form, tuple):
            self._origins = list(map(self._origins_of, form[0].inputs))
            self._add_node(form[0], ROOT, private=shared is not True)
            for sibling in form[1:]:
                self._add_sibling(sibling)
        if self._private:
            self._add(_SHARED, _private_step(self._private, self._nodes))
        self.bound.setdefault("root", ROOT)
        for name, wanted in parameters.items():
            if name not in self.bound and not wanted.optional:
                raise PatternError(f"the match does not bind its parameter {name!r}")
        self.arguments = [self.bound.get(name, NOTHING) for name in parameters]

    def admits(self, found: Outline) -> bool:
        """Whether a node with this outline could be the root. The engine remembers the answer."""
        if not isinstance(self.form, tuple):
            return self.form(found)
        if found[0] not in self.form[0].ops:
            return False
        origins = found[1:]
        is_commutative = found[0] in COMMUTATIVE and len(origins) == 2
        return self._could_come_from(origins) or (is_commutative and self._could_come_from(origins[::-1]))

    def _could_come_from(self, origins: Outline) -> bool:
        return all(map(contains, self._origins, origins))

    def _origins_of(self, term: Term) -> Container[str | None]:
        if isinstance(term, Call):
            return term.ops
        kind, optional = self._parameter(term) if isinstance(term, Variable) else Parameter(Kind.NUMBER)
        return ANYTHING if kind in (Kind.ANY, Kind.VALUE) else (CONSTANT, None) if optional else (CONSTANT,)

    def _parameter(self, variable: Variable) -> Parameter:
        return self._parameters.get(variable.name, Parameter())

    def _allocate(self, count: int = 1) -> int:
        self.size += count
        return self.size - count

    def _add(self, failure: str, make_step: Callable[[Step], Step]) -> None:
        self.checks.append((failure, make_step))

    def _add_term(self, term: Term, slot: int, reader: int, private: bool) -> None:
        if isinstance(term, Literal):
            self._add(f"an input is not the constant {term.value}", _literal_step(slot, reader, term.value))
        elif isinstance(term, Variable):
            self._add_variable(term, slot, reader)
        else:
            node = self._allocate()
            self._add(f"an input does not come from {' or '.join(term.ops)}", _producer_step(slot, node, term.ops))
            private = private and not (isinstance(self._shared, tuple) and term.name in self._shared)
            if private:
                self._private.append(node)
            self._add_node(term, node, private, slot)

    def _add_variable(self, variable: Variable, slot: int, reader: int) -> None:
        name = variable.name
        if name in self._values:
            self._add(f"{name} stands for two different values", _same_step(slot, self._values[name]))
        elif name != WILDCARD:
            self._values[name] = self.bound[name] = slot
            wanted = self._parameter(variable)
            if wanted.kind in (Kind.NUMBER, Kind.INTS):
                self.bound[name] = self._allocate()
            if wanted.kind in (Kind.CONST, Kind.NUMBER, Kind.INTS):
                self._add(f"{name} is not {wanted.kind.value}", _constant_step(slot, self.bound[name], reader, wanted))

    def _add_node(self, call: Call, node: int, private: bool, output: int | None = None) -> None:
        self._nodes.append(node)
        if call.name:
            if output is None:
                output = self._allocate()
                self._add("the first output is omitted", _output_step(node, output))
            self._add_variable(Variable(call.name), output, node)
            if self._parameter(Variable(call.name)).kind is Kind.NODE:
                self.bound[call.name] = node
        first = self._allocate(len(call.inputs) + 1)
        if call.rest:
            self.bound[call.rest] = first + len(call.inputs)
        required = [
            i for i, t in enumerate(call.inputs) if not (isinstance(t, Variable) and self._parameter(t).optional)
        ]
        label = " or ".join(call.ops)
        self._add(
            f"{label} has other inputs or attributes than the match names", _inputs_step(call, node, first, required)
        )
        # What needs no descent comes first, since it fails sooner.
        for offset, term in sorted(enumerate(call.inputs), key=lambda pair: isinstance(pair[1], Call)):
            self._add_term(term, first + offset, node, private)
        for keyword, expected in call.keywords.items():
            self._add_keyword(keyword, expected, node)

    def _add_keyword(self, keyword: str, term: Variable | Literal, node: int) -> None:
        if term == Variable(WILDCARD):
            return
        slot = self._allocate()
        wanted = self._parameter(term) if isinstance(term, Variable) else Parameter()
        self._add(f"{keyword} is absent or not known", _keyword_step(node, slot, keyword, wanted))
        if isinstance(term, Literal):
            self._add(f"{keyword} is not {term.value!r}", _equal_step(slot, lambda _: _as_stored(term.value)))
        elif (earlier := self.bound.setdefault(term.name, slot)) != slot:
            self._add(f"{term.name} stands for two different things", _equal_step(slot, lambda slots: slots[earlier]))

    def _add_sibling(self, call: Call) -> None:
        names = [term.name for term in call.inputs if isinstance(term, Variable) and term.name in self._values]
        if not names:
            raise PatternError("each further root must read a variable that an earlier root binds")
        node = self._allocate()
        step = _sibling_step(self._values[names[0]], node, call.ops, list(self._nodes))
        self._add(f"no other {' or '.join(call.ops)} reads {names[0]}", step)
        self.roots.append(node)
        self._add_node(call, node, private=self._shared is not True)


def _as_stored(value: Any) -> Any:
    """Float attributes have single precision."""
    if isinstance(value, tuple):
        return tuple(map(_as_stored, value))
    return float(np.float32(value)) if isinstance(value, float) else value


def _producer_step(slot: int, target: int, ops: tuple[str, ...]) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            value = slots[slot]
            node = slots[target] = value.producer
            return then(slots) if node is not None and node.op in ops and node.outputs[0] is value else None

        return step

    return make


def _output_step(node: int, target: int) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            slots[target] = slots[node].outputs[0]
            return slots[target] and then(slots)

        return step

    return make


def _inputs_step(call: Call, slot: int, first: int, required: list[int]) -> Callable[[Step], Step]:
    count, named = len(call.inputs), tuple(call.keywords)
    takes_any = call.is_open or call.rest is not None

    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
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

        return step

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


def _literal_step(slot: int, reader: int, number: float) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            value = slots[slot]
            found = scalar(value, slots[reader])
            return then(slots) if found is not None and found == _rounded(number, value.const.elem_type) else None

        return step

    return make


def _constant_step(slot: int, target: int, reader: int, wanted: Parameter) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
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

        return step

    return make


def _same_step(slot: int, earlier: int) -> Callable[[Step], Step]:
    return lambda then: lambda slots: then(slots) if slots[slot] is slots[earlier] else None


def _equal_step(slot: int, expected: Callable[[Slots], Any]) -> Callable[[Step], Step]:
    return lambda then: lambda slots: then(slots) if slots[slot] == expected(slots) else None


def _keyword_step(slot: int, target: int, keyword: str, wanted: Parameter) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            node, opset = slots[slot], slots[OPSET]
            position = input_index(node.op, keyword, opset) if wanted.kind is Kind.VALUE else None
            found = slots[target] = parameter(node, keyword, opset) if position is None else node.input(position)
            if (found is None and not wanted.optional) or (position is None and not _is_resolved(keyword, found)):
                return None
            return then(slots)

        return step

    return make


def _is_resolved(keyword: str, found: Any) -> bool:
    if keyword in ("axis", "axes") and isinstance(found, int | tuple):
        return (found if isinstance(found, int) else min(found, default=0)) >= 0
    return type(found) is not Value


def _sibling_step(shared: int, target: int, ops: tuple[str, ...], taken: list[int]) -> Callable[[Step], Step]:
    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            graph = slots[ROOT].graph
            for node in slots[shared].uses:
                if node.op in ops and node.graph is graph and all(slots[other] is not node for other in taken):
                    slots[target] = node
                    if (found := then(slots)) is not None:
                        return found
            return None

        return step

    return make


def _private_step(private: list[int], nodes: list[int]) -> Callable[[Step], Step]:
    """An inner node that others read would stay, and be computed twice. One from outside a body would move into it."""

    def make(then: Step) -> Step:
        def step(slots: Slots) -> Any:
            matched, graph = [slots[slot] for slot in nodes], slots[ROOT].graph
            for slot in private:
                node = slots[slot]
                readers = (reader for value in node.outputs if value for reader in value.uses)
                if node.graph is not graph or not all(reader in matched for reader in readers):
                    return slots[CONTEXT].reject(_SHARED)
            return then(slots)

        return step

    return make
