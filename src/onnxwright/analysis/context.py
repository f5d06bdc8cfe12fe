"""The model, graph, target and options that an analysis needs in order to answer a question."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from onnxwright.analysis.parameters import parameter
from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import Node, Value
from onnxwright.target import Target, default_target

State = TypeVar("State")


class Context:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.model = builder.model
        self.graph = builder.graph
        """The graph that is being examined, which is also where new nodes go. A pass sets it."""
        self.target: Target = default_target()
        """The runtime that must run the result."""
        self.exact = False
        """Whether every floating-point result must keep its bits."""
        self._states: dict[object, Any] = {}

    @property
    def opset(self) -> int:
        """The model's opset."""
        return self.model.opset

    def supports(self, op_type: str, elem_type: int = 0, rank: int = 0) -> bool:
        """Whether the target lets a rewrite introduce such a node. The engine checks that anyway."""
        target = self.target
        return target.avoids.objection(op_type, self.opset, elem_type, rank, own=op_type in target.allows) is None

    def proves_ge(self, a: Dim, b: Dim) -> bool:
        """Whether `a >= b` whenever the graph in question runs."""
        return self.builder.inference.facts(self.graph).proves_ge(a, b)

    def get(self, node: Node, name: str) -> Any:
        """A node's parameter, as a keyword in a match would bind it. Declines where it is only known at run time."""
        found = parameter(node, name, self.model.opset)
        if type(found) is Value:
            raise Declined(f"{name} is not constant")
        return found

    def state(self, make: Callable[[Any], State]) -> State:
        """Calls `make(self)` once for this model, and returns that result ever after. Patterns keep indexes here."""
        if make not in self._states:
            self._states[make] = make(self)
        state: State = self._states[make]
        return state
