"""Chooses among a node's decompositions the first whose own nodes the target has, or can be given in their turn."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from onnxwright.errors import (
    CANNOT_REPLACE,
    Declined,
    require,
)
from onnxwright.ir import Node, Patch, Value, dtype_of
from onnxwright.ops.element_types import INTEGER_RANGES
from onnxwright.ops.traits import VARIADIC
from onnxwright.rewrite import Draft
from onnxwright.rewrite.admission import Effects
from onnxwright.rewrite.validation import check_and_name
from onnxwright.rules.lowering import definitions, element_types, formulas, movement, normalizations, products, ranks
from onnxwright.rules.lowering.decomposition import DECOMPOSITIONS, Decomposition

__all__ = ["Lowering", "formulas", "movement", "normalizations", "products"]  # Importing these modules fills the table.

_FIRST = (Decomposition(element_types.in_other_types, False), Decomposition(ranks.in_fewer_axes, False))
_LAST = (Decomposition(definitions.as_constant, False), Decomposition(definitions.by_definition, True))
_DEEPEST = 10
_NEEDS = "its replacement would need "

UNKNOWN_REPLACEMENT = "no replacement is known"


class Lowering(Draft):
    """A draft that lowers each node as it is made, or declines. So what it commits needs no more lowering."""

    def __init__(self, draft: Draft) -> None:
        super().__init__(draft.builder, draft.pool)
        self._draft = draft
        self.failures: dict[Node, str] = {}
        """Why each node that had to stay could not be lowered."""
        self._open: list[Hashable] = []
        """The calls that are being lowered, outermost first."""
        self._rounds = self._is_required = False

    def replace(self, name: str, node: Node) -> None:
        self.target, self.exact, self.graph, self._rounds = self._draft.target, self._draft.exact, node.graph, False
        self._is_required = bool(self.target.lacks.objection_to(node, self.opset))
        try:
            require(not element_types.ends_stand_in(self, node), "another node needs that type")
            redirects = {old: new for old, new in zip(node.outputs, self._lowered(node)) if old and new}
            check_and_name(redirects, strict=False)
            # Where the node cannot run at all, a result that differs in a last bit is better than none.
            self.check(redirects, Effects(rounds=self._rounds and not self._is_required, grows=True))
            self.builder.commit(Patch(name, node.graph, redirects))
        except CANNOT_REPLACE as reason:
            self.failures[node] = str(reason)

    def _lowered(self, node: Node) -> Sequence[Value | None]:
        call = node.op, node.attrs, *[value and value.type for value in node.inputs]
        require(call not in self._open and len(self._open) < _DEEPEST, "its replacements need each other")
        self._open.append(call)
        reasons = []
        try:
            for decomposition in (*_FIRST, *DECOMPOSITIONS.get(node.op, ()), *_LAST):
                try:
                    if results := self._apply(decomposition, node):
                        return results
                except CANNOT_REPLACE as reason:
                    reasons.append(str(reason))
        finally:
            self._open.pop()
        circular = _NEEDS + str(self.target.lowers.objection_to(node, self.opset))
        raise Declined(next((reason for reason in reasons if reason != circular), UNKNOWN_REPLACEMENT))

    def _apply(self, decomposition: Decomposition, node: Node) -> Sequence[Value | None]:
        made = decomposition.function(self, node, *node.inputs)
        results = [made] if isinstance(made, Value) else made or ()
        if results:
            require(not any(value and value.uses for value in node.outputs[len(results) :]), "another output is read")
            rounds = decomposition.rounds and any(value.type.elem_type not in INTEGER_RANGES for value in node.operands)
            require(not (rounds and self.exact), "its replacement rounds in another way, and exact results were asked")
            self._rounds |= rounds
        return results

    def _kept(self, node: Node) -> Sequence[Value | None]:
        known = node.outputs[0].type if len(node.outputs) == 1 and node.outputs[0] else None
        if known and known.values and known.elem_type in INTEGER_RANGES and all(type(x) is int for x in known.values):
            return [self.constant(np.array(known.values, dtype_of(known.elem_type)).reshape(known.shape or ()))]
        if element_types.ends_stand_in(self, node):
            return node.outputs
        is_same = len({value.type.shape for value in node.operands}) == 1
        require(self.opset >= 8 or is_same or node.op not in VARIADIC, "this opset does not broadcast its replacement")
        objection = self.target.lowers.objection_to(node, self.opset)
        try:
            return self._lowered(node) if objection else node.outputs
        except Declined:
            # A node that must go may be replaced with ones that the target would only rather not have.
            if self._is_required and not self.target.lacks.objection_to(node, self.opset):
                return node.outputs
            raise Declined(f"{_NEEDS}{objection}") from None
