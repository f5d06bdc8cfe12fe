"""The types of all values of a model, kept current as it changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from heapq import heappop, heappush

from onnxwright.errors import ExpressionError, LimitError, ShapeError
from onnxwright.ir import UNKNOWN, Change, Graph, Model, Node, Value
from onnxwright.ir.graph import Position
from onnxwright.ops.contents import constant_type
from onnxwright.ops.facts import Contradiction, Facts, Forbidden
from onnxwright.ops.lattice import meet
from onnxwright.ops.registry import ShapeRule
from onnxwright.shapes.assumptions import assumed
from onnxwright.shapes.declared import input_type, repeated_names
from onnxwright.shapes.exposure import Exposure
from onnxwright.shapes.walker import BodiesFail, Walker, describe

_WIDE = 64
"""A node is inferred again once one input in this many has improved, which keeps a wide `Concat` linear."""


class Inference:
    """Sets `Value.type`. `rules` are the user's shape rules, by `Node.op`.

    A size on which ONNX's own inference and a runtime's kernel disagree stays open, unless `asks_onnx` is false.
    """

    def __init__(self, model: Model, rules: Mapping[str, ShapeRule] | None = None, asks_onnx: bool = True) -> None:
        self.model = model
        self._rules = rules or {}
        self._walker = Walker(model, self._rules, asks_onnx)
        self._repeated_names: set[str] = set()
        self._no_facts = Facts()
        """All memos hang from it, and serve a later run too."""
        self._improved_inputs: Counter[Node] = Counter()

    def run(self) -> None:
        """Infer everything from the inputs, the constants and the assumptions alone."""
        graph, opsets = self.model.graph, self._walker.opsets
        self._walker = Walker(self.model, self._rules, self._walker.asks_onnx)
        if self._walker.opsets != opsets:
            self._no_facts = Facts()
        self._improved_inputs.clear()
        self._repeated_names = {name for value in graph.inputs for name in repeated_names(value.declared)}
        for value in graph.inputs:
            value.type = input_type(value, value.declared, self._repeated_names)
        self._walker.walk_graph(graph, assumed(self._no_facts, self.model))
        # What a node needs holds before it too, since a run that fails gives no results.
        for scope, facts in self._walker.facts.items():
            if facts.solved:
                for value in (*scope.inputs, *[value for node in scope.nodes for value in node.outputs if value]):
                    with suppress(ExpressionError, LimitError, ShapeError):
                        value.type = self.facts(graph).refine(facts.refine(value.type))

    def declare(self, value: Value) -> None:
        """Give a value that has just been declared its type."""
        repeated = repeated_names(value.declared) - self._repeated_names
        if repeated and value in self.model.graph.inputs:
            self.run()  # Earlier inputs with these names promise less now.
        else:
            value.type = input_type(value, value.declared, self._repeated_names | repeated)

    @property
    def exposure(self) -> Exposure:
        return self._walker.exposure

    def settle_disputes(self) -> None:
        """Give the sizes that were left open those that a kernel computes. These are to be shown, not acted on."""
        if self.exposure.disputed:
            Inference(self.model, self._rules, asks_onnx=False).run()

    def objection(self, old: Value, new: Value) -> str | None:
        """Why one value may not replace another, although they are equal."""
        reveals_contents = new.type.values is not None and old.type.values is None
        if reveals_contents and any(self._would_be_disputed(reader, old, new) for reader in old.uses):
            return "ONNX's inference would come to a size that a runtime does not compute"
        return self.exposure.objection(old, new)

    def _would_be_disputed(self, reader: Node, old: Value, new: Value) -> bool:
        if reader.bodies or not reader.outputs:
            return False
        inputs = [new if value is old else value for value in reader.inputs]
        trial = Node(reader.graph, reader.op_type, inputs, [None] * len(reader.outputs), reader.attrs, reader.domain)
        with suppress(Contradiction):
            self._walker.apply(trial, self.facts(reader.graph))
        return trial in self.exposure.disputed

    def infer(self, node: Node, learn: bool = False) -> None:
        """Set the types of a node's outputs. With `learn`, the node is sure to run whenever its graph does."""
        for value in node.inputs:
            if value is not None and value.type is UNKNOWN and value.const is not None:
                value.type = constant_type(value.const)
        try:
            types, facts, *_ = self._walker.apply(node, self.facts(node.graph))
            if learn:
                self._walker.facts[node.graph] = facts
        except BodiesFail:
            types = self._walker.without_rule(node)
        except Contradiction as error:
            raise ShapeError(describe(node, error)) from None
        for value, known in zip(node.outputs, types):
            if value is not None:
                value.type = known

    def facts(self, graph: Graph) -> Facts:
        """What holds wherever a graph runs. `proves_ge` there knows more than the algebra alone."""
        known = self._walker.facts
        return known.get(graph) or next((known[g] for g in graph.scopes() if g in known), self._no_facts)

    def is_impossible(self, body: Graph) -> bool:
        """Whether the model fails on every input on which it enters the body."""
        return body in self._walker.impossible

    def observe(self, change: Change) -> None:
        header = change.patch.header
        # With other outputs, nodes that stated facts may be gone.
        if header and (header.opsets, header.inputs, header.outputs, header.assumptions) != (None,) * 4:
            self.run()
            return
        for value in change.added_constants:
            if value.type is UNKNOWN and value.const is not None:
                value.type = constant_type(value.const)
        for node in change.added:
            if node.bodies or any(value and value.type is UNKNOWN for value in node.outputs):
                self._improve(node)
        stale: list[Node] = []
        readers_gain = False
        for old, new in change.redirects.items():
            before = new.type
            if old.type is before:
                continue
            # What is known in a body may hold only there.
            if new.const is None and new.graph is old.graph and new.producer is not None:
                new.type = meet(before, old.type)
            if new.type is not before:
                stale += new.uses
            readers_gain = readers_gain or meet(old.type, before) is not old.type
        if stale or readers_gain:
            self._spread([*stale, *change.readers] if readers_gain else stale)

    def _improve(self, node: Node) -> list[Value]:
        """Infer a node again, and return the outputs of which more is known now."""
        ruled_out = self._walker.impossible.intersection(node.bodies)
        try:
            types = self._walker.apply(node, self.facts(node.graph)).types
        except Contradiction as error:
            if node.graph.owner is not None and not isinstance(error, Forbidden):
                self._walker.impossible.add(node.graph)
            types = self._walker.without_rule(node)
        self._walker.impossible |= ruled_out
        improved = []
        for value, known in zip(node.outputs, types):
            if value is not None and (better := meet(value.type, known)) is not value.type:
                value.type = better
                improved.append(value)
        return improved

    def _spread(self, readers: Iterable[Node]) -> None:
        """Infer nodes again in topological order, for as long as that improves something."""
        queue: list[tuple[Position, int, Node]] = []
        queued: set[Node] = set()
        while True:
            for reader in readers:
                node = reader.graph.owner if reader is reader.graph.exit else reader
                if node is not None and node.alive and node not in queued and self._is_due(node):
                    queued.add(node)
                    heappush(queue, (node.order(), node.id, node))
            if not queue:
                return
            node = heappop(queue)[2]
            queued.remove(node)
            readers = [reader for value in self._improve(node) for reader in value.uses]

    def _is_due(self, node: Node) -> bool:
        if len(node.inputs) <= _WIDE:
            return True
        self._improved_inputs[node] += 1
        return (len(node.inputs) - self._improved_inputs[node]) % (len(node.inputs) // _WIDE) == 0
