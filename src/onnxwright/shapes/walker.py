"""Applies the shape rules to nodes in order, and gathers the facts that they state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from onnx import TensorProto

from onnxwright.dim import Dim, Expr, anonymous, substitute, symbols
from onnxwright.dim.expr import length
from onnxwright.errors import ExpressionError, LimitError, ShapeError, tolerate
from onnxwright.ir import UNKNOWN, Graph, Model, Node, Type, Value, tensor_type
from onnxwright.ops.call import MAX_SIZE_LENGTH, Call, Unknown
from onnxwright.ops.contents import constant_type
from onnxwright.ops.facts import Contradiction, Facts, Forbidden
from onnxwright.ops.registry import ShapeRule, shape_rule
from onnxwright.ops.schemas import is_understood
from onnxwright.serde import find_function, instantiate
from onnxwright.shapes.declared import noted_type
from onnxwright.shapes.exposure import Exposure
from onnxwright.shapes.fallback import ask_onnx, element_types, opened_disputes

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})

MAX_CALL_DEPTH = 32
MAX_CALLED_NODES = 100_000
"""Past either limit, a call of a local function is like an unknown operator."""

_LOOK_AHEAD = 200
"""How many nodes are searched for one that cannot run under a hypothesis."""
_MAX_HYPOTHESES = 64

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError)
"""What a built-in rule raises on attributes that no runtime would take. Those are for the checker to report."""


def _without_floats(known: Type) -> Type:
    return tensor_type(known.elem_type, known.shape) if known.elem_type == TensorProto.FLOAT else known


def _is_long(known: Type) -> bool:
    return any(length(size) > MAX_SIZE_LENGTH for size in known.shape or ())


class BodiesFail(Contradiction):
    """No body that the node could run is possible."""


class Outcome(NamedTuple):
    types: Sequence[Type]
    """One for each output."""
    facts: Facts
    """What holds once the node has run."""
    doubts: tuple[Expr, ...] = ()
    """Sizes of which it would help to know that they are positive."""
    branches: tuple[tuple[Graph, Outcome], ...] = ()
    """What an `If` gives with each branch, where it would help to know which is taken."""


class Walker:
    def __init__(self, model: Model, rules: Mapping[str, ShapeRule], asks_onnx: bool) -> None:
        self.model = model
        self.rules = rules
        self.asks_onnx = asks_onnx
        self.exposure = Exposure(model)
        self.opsets = {i.domain: i.version for function in model.functions for i in function.opset_import}
        self.opsets.update(model.opsets)
        self.facts: dict[Graph, Facts] = {}
        """What holds wherever each graph runs."""
        self.impossible: set[Graph] = set()
        self.made: list[Expr] = []
        """The symbols for data-dependent sizes, in order."""
        self.loop_depth = 0
        self._call_depth = 0
        self._called_nodes = 0
        self._supposing = False
        self._hypotheses = 0
        self._tried: set[tuple[Any, ...]] = set()

    def new_symbol(self) -> Expr:
        self.made.append(anonymous(f"data{len(self.made)}"))
        return self.made[-1]

    def walk_graph(self, graph: Graph, facts: Facts) -> Facts:
        """Infer a graph whose inputs have their types."""
        for value in graph.constants:
            assert value.const is not None
            value.type = constant_type(value.const)
        for value, sparse in graph.sparse.items():
            if value.declared is None:  # Otherwise it is only the default of an input.
                value.type = tensor_type(sparse.values.data_type, tuple(sparse.dims))
        self.impossible.discard(graph)
        facts = self.facts[graph] = self.walk(graph.ordered(), facts, graph)
        return facts

    def walk(self, nodes: list[Node], facts: Facts, graph: Graph | None = None) -> Facts:
        """A contradiction is raised as such without a graph, as an error in the main graph, and only marks a body."""
        for index, node in enumerate(nodes):
            try:
                outcome = self.apply(node, facts)
                if (outcome.doubts or outcome.branches) and not self._supposing:
                    outcome = self._settle(outcome, nodes, index, facts)
                types, facts = outcome.types, outcome.facts
            except Contradiction as error:
                if graph is self.model.graph:
                    if not isinstance(error, BodiesFail):
                        raise ShapeError(describe(node, error)) from None
                elif graph is None and not (self._supposing and isinstance(error, Forbidden)):
                    raise
                elif graph is not None and not isinstance(error, Forbidden):
                    self.impossible.add(graph)
                types = self.without_rule(node)
            for value, known in zip(node.outputs, types):
                if value is not None:
                    value.type = known
        return facts

    def apply(self, node: Node, facts: Facts) -> Outcome:
        """What a node gives. It sets the types within its bodies, but not those of its outputs."""
        key = (node.op, node.attrs, len(node.outputs), *[value and value.type for value in node.inputs])
        outcome: Outcome | None = facts.memo.get(key)
        if outcome is not None and not node.bodies:
            return outcome
        if node.op in _ARITHMETIC and any(value and value.type.values is None for value in node.inputs):
            # Beside unknown numbers, those of a layer's own constant tell nothing, and would spoil the memo.
            key = (*key[:3], *[value and _without_floats(value.type) for value in node.inputs])
            alike: Outcome | None = facts.memo.get(key)
            if alike is not None:
                return alike
        if node.op == "Constant" and (value := node.outputs[0]) and value.const:
            return Outcome((constant_type(value.const),), facts)
        made = len(self.made)
        outcome = self._derive(node, facts)
        if len(outcome.types) < len(node.outputs) or UNKNOWN in outcome.types:
            return outcome._replace(types=self._completed(node, outcome.types))
        if len(self.made) == made and not node.bodies and not (node.domain and node.source and node.source.overload):
            facts.memo[key] = outcome
        return outcome

    def without_rule(self, node: Node) -> list[Type]:
        inputs = [value.type if value else None for value in node.inputs]
        return self._completed(node, element_types(node, inputs, self.opsets.get(node.domain, 0)))

    @staticmethod
    def _completed(node: Node, types: Sequence[Type]) -> list[Type]:
        padded = [*types, *[UNKNOWN] * (len(node.outputs) - len(types))]
        return [
            noted_type(value) if value and known is UNKNOWN else known for value, known in zip(node.outputs, padded)
        ]

    def _derive(self, node: Node, facts: Facts) -> Outcome:
        opset = self.opsets.get(node.domain, 0)
        understood = is_understood(self.opsets.get("", 0)) or (bool(node.domain) and "" not in self.opsets)
        try:
            inputs = [facts.refine(value.type) if value else None for value in node.inputs]
            call = Call(node.op, node.attrs, opset, inputs, len(node.outputs), facts, self.new_symbol)
            if node.bodies:
                from onnxwright.shapes.control import infer_bodies

                return infer_bodies(self, node, call, understood)
            types = self._call(node, call) if understood or node.op in self.rules else []
            types = [
                self._shortened(known, MAX_SIZE_LENGTH) if _is_long(known) else known
                for known in map(call.facts.refine, types)
            ]
            return Outcome(types, call.facts, call.doubts)
        except ShapeError as error:
            raise Contradiction(error) from None
        except (ExpressionError, LimitError):
            return Outcome(self.without_rule(node), facts)

    def _call(self, node: Node, call: Call) -> Sequence[Type]:
        is_custom = node.op in self.rules
        if not is_custom and node.domain and find_function(self.model, node):
            return self._call_function(node, call)
        rule = self.rules[node.op] if is_custom else shape_rule.find(node.op)
        if rule is None:
            return (
                self._call_function(node, call) if find_function(self.model, node) else ask_onnx(node, call, call.fresh)
            )
        try:
            try:
                types = rule(call)
            except LimitError:
                call.inputs = [known and self._shortened(known, 1) for known in call.inputs]
                types = rule(call)
        except Unknown:
            return element_types(node, call.inputs, call.opset)
        except _MALFORMED as error:
            if is_custom:
                raise
            tolerate(error)
            return element_types(node, call.inputs, call.opset)
        types = (types,) if isinstance(types, Type) else types[: len(node.outputs)]
        if call.is_contested and self.asks_onnx and (opened := opened_disputes(node, call, types)):
            if not self._supposing:
                self.exposure.disputed[node] = types
            self.new_symbol()  # Like any outcome with a symbol of its own, this one then stays out of the memo.
            return opened
        return types

    def _shortened(self, known: Type, limit: int) -> Type:
        """With a symbol for each size of more parts than the limit, so that inference goes on, and stays quick."""
        if known.shape is None:
            return known
        shape = [size if length(size) <= limit else self.new_symbol() for size in known.shape]
        return tensor_type(known.elem_type, tuple(shape))

    def _call_function(self, node: Node, call: Call) -> list[Type]:
        function = find_function(self.model, node)
        assert function is not None
        if self._call_depth >= MAX_CALL_DEPTH or self._called_nodes >= MAX_CALLED_NODES:
            return []
        nodes, outputs = instantiate(function, node, self.model)
        self._called_nodes += len(nodes)
        self._call_depth += 1
        try:
            call.facts = self.walk(nodes, call.facts)
        finally:
            self._call_depth -= 1
        return [value.type for value in outputs[: len(node.outputs)]]

    # Proof by contradiction

    def _settle(self, outcome: Outcome, nodes: list[Node], index: int, facts: Facts) -> Outcome:
        """Rule out the cases that keep a node's types vague, by showing that a later node cannot run in them.

        An empty sequence turns `[batch*length, 768]`, reshaped to `[batch, length, 768]`, into `[0, 768, 768]`, as a 0
        copies. The residual connection after it then fails, and so the length is not 0.
        """
        node, ahead = nodes[index], nodes[index + 1 : index + _LOOK_AHEAD]
        for (body, case), (_, other) in zip(outcome.branches, reversed(outcome.branches)):
            for value, known in zip(node.outputs, case.types):
                if value is not None:
                    value.type = known
            if self._fails(ahead, case.facts, {}):
                self.impossible.add(body)
                return other
        while stronger := self._rule_out_zero(outcome.doubts, [node, *ahead], facts):
            facts = stronger
            outcome = self.apply(node, facts)
        return outcome

    def _rule_out_zero(self, sizes: tuple[Expr, ...], nodes: list[Node], facts: Facts) -> Facts | None:
        for size in sizes:
            with suppress(ExpressionError, LimitError, ShapeError):
                for hypothesis, conclusion in _suspects(size, facts):
                    attempt = (facts, *hypothesis.items())
                    if attempt not in self._tried:
                        self._tried.add(attempt)
                        if self._fails(nodes, facts, hypothesis):
                            return facts.with_at_least(*conclusion)
        return None

    def _fails(self, nodes: list[Node], facts: Facts, hypothesis: dict[Expr, int]) -> bool:
        """Whether one of the nodes cannot run. The types that this leaves on them are overwritten later."""
        if self._hypotheses >= _MAX_HYPOTHESES:
            return False
        self._hypotheses += 1
        self._supposing = True
        try:
            for name, size in hypothesis.items():
                facts = facts.with_equal(name, size)
            self.walk(nodes, facts)
        except Contradiction:
            return True
        finally:
            self._supposing = False
        return False


def _suspects(size: Expr, facts: Facts) -> Iterator[tuple[dict[Expr, int], tuple[Dim, int]]]:
    """Values of symbols at which a size is not positive, each with the bound that follows if they cannot occur."""
    least = {name: facts.least.get(name, 0) for name in symbols(size)}
    for name, low in least.items():
        if facts.proves_ge(0, substitute(size, {name: low})):
            yield {name: low}, (name, low + 1)
    if len(least) > 1 and all(facts.is_positive_above_least(size, [name]) for name in least):
        yield least, (size, 1)  # Like `past + new`, it is 0 only with every symbol at its least.


def describe(node: Node, error: Contradiction) -> str:
    shapes = [_show(value) for value in node.inputs[:4] if value is not None]
    return f"{node} cannot run: {error} (its inputs: {', '.join(shapes) or 'none'})"


def _show(value: Value) -> str:
    shape = value.type.shape
    return repr(value.name) + ("" if shape is None else f" [{','.join(map(str, shape))}]")
