"""Compiles a form into a chain of small functions, each of which checks one thing and calls the next.

A check that has a choice, such as the order of a commutative node's inputs, calls the next one once for each. So the
chain backtracks through the whole match, the pattern's own condition included. The checks share a list of slots.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from operator import contains
from typing import Any, TypeAlias

import numpy as np

from onnxwright.errors import PatternError
from onnxwright.ir import Node
from onnxwright.ops.traits import COMMUTATIVE
from onnxwright.rewrite import checks
from onnxwright.rewrite.checks import NOTHING, ROOT, SHARED, Check
from onnxwright.rewrite.signature import Kind, Parameter
from onnxwright.rewrite.syntax import WILDCARD, Form, Literal, NodeTerm, Term, Variable

CONSTANT = "<constant>"
Outline: TypeAlias = tuple[str | None, ...]
"""A node's operator, and where each of its first inputs comes from: an operator, `CONSTANT`, or None."""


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
        self.checks: list[tuple[str, Callable[[Check], Check]]] = []
        """What a failure of each means, and what makes its link of the chain from the next."""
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
            self._add(SHARED, checks.private_check(self._private, self._nodes))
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
        if isinstance(term, NodeTerm):
            return term.ops
        kind, optional = self._parameter(term) if isinstance(term, Variable) else Parameter(Kind.NUMBER)
        return ANYTHING if kind in (Kind.ANY, Kind.VALUE) else (CONSTANT, None) if optional else (CONSTANT,)

    def _parameter(self, variable: Variable) -> Parameter:
        return self._parameters.get(variable.name, Parameter())

    def _allocate(self, count: int = 1) -> int:
        self.size += count
        return self.size - count

    def _add(self, failure: str, make_check: Callable[[Check], Check]) -> None:
        self.checks.append((failure, make_check))

    def _add_term(self, term: Term, slot: int, reader: int, private: bool) -> None:
        if isinstance(term, Literal):
            self._add(f"an input is not the constant {term.value}", checks.literal_check(slot, reader, term.value))
        elif isinstance(term, Variable):
            self._add_variable(term, slot, reader)
        else:
            node = self._allocate()
            self._add(
                f"an input does not come from {' or '.join(term.ops)}", checks.producer_check(slot, node, term.ops)
            )
            private = private and not (isinstance(self._shared, tuple) and term.name in self._shared)
            if private:
                self._private.append(node)
            self._add_node(term, node, private, slot)

    def _add_variable(self, variable: Variable, slot: int, reader: int) -> None:
        name = variable.name
        if name in self._values:
            self._add(f"{name} stands for two different values", checks.same_check(slot, self._values[name]))
        elif name != WILDCARD:
            self._values[name] = self.bound[name] = slot
            wanted = self._parameter(variable)
            if wanted.kind in (Kind.NUMBER, Kind.INTS):
                self.bound[name] = self._allocate()
            if wanted.kind in (Kind.CONST, Kind.NUMBER, Kind.INTS):
                self._add(
                    f"{name} is not {wanted.kind.value}", checks.constant_check(slot, self.bound[name], reader, wanted)
                )

    def _add_node(self, call: NodeTerm, node: int, private: bool, output: int | None = None) -> None:
        self._nodes.append(node)
        if call.name:
            if output is None:
                output = self._allocate()
                self._add("the first output is omitted", checks.output_check(node, output))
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
            f"{label} has other inputs or attributes than the match names",
            checks.inputs_check(call, node, first, required),
        )
        # What needs no descent comes first, since it fails sooner.
        for offset, term in sorted(enumerate(call.inputs), key=lambda pair: isinstance(pair[1], NodeTerm)):
            self._add_term(term, first + offset, node, private)
        for keyword, expected in call.keywords.items():
            self._add_keyword(keyword, expected, node)

    def _add_keyword(self, keyword: str, term: Variable | Literal, node: int) -> None:
        if term == Variable(WILDCARD):
            return
        slot = self._allocate()
        wanted = self._parameter(term) if isinstance(term, Variable) else Parameter()
        self._add(f"{keyword} is absent or not known", checks.keyword_check(node, slot, keyword, wanted))
        if isinstance(term, Literal):
            self._add(f"{keyword} is not {term.value!r}", checks.equal_check(slot, lambda _: _as_stored(term.value)))
        elif (earlier := self.bound.setdefault(term.name, slot)) != slot:
            self._add(
                f"{term.name} stands for two different things", checks.equal_check(slot, lambda slots: slots[earlier])
            )

    def _add_sibling(self, call: NodeTerm) -> None:
        names = [term.name for term in call.inputs if isinstance(term, Variable) and term.name in self._values]
        if not names:
            raise PatternError("each further root must read a variable that an earlier root binds")
        node = self._allocate()
        step = checks.sibling_check(self._values[names[0]], node, call.ops, list(self._nodes))
        self._add(f"no other {' or '.join(call.ops)} reads {names[0]}", step)
        self.roots.append(node)
        self._add_node(call, node, private=self._shared is not True)


def _as_stored(value: Any) -> Any:
    """Float attributes have single precision."""
    if isinstance(value, tuple):
        return tuple(map(_as_stored, value))
    return float(np.float32(value)) if isinstance(value, float) else value
