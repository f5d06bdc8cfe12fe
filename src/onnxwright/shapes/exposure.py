"""Where a runtime goes by what it can see in the file, and not by what the graph computes.

A runtime infers shapes with ONNX's own inference when it loads a model. For a few calls that gives another size than
the kernel does, such as a backward `Slice` to the largest integer. We call such a node disputed. A model with one still
runs if a computed operand hides the false size, and a simpler graph would bring it to light. Other sizes rest on the
file alone: those of an unknown operator, and those of what a `Loop` gathers in no trips.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

from onnxwright.dim import Expr, symbols
from onnxwright.ir import Graph, Model, Node, Type, Value
from onnxwright.ops.contents import is_small
from onnxwright.ops.schemas import find_schema, is_understood
from onnxwright.ops.traits import REDUCTIONS
from onnxwright.serde.types import dimensions, innermost
from onnxwright.shapes.declared import is_fixed


class Exposure:
    """Inference fills in `disputed` and `gathered`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.disputed: dict[Node, Sequence[Type]] = {}
        """Each with the types that its kernel gives."""
        self.gathered: set[Value] = set()
        """The scan outputs in the bodies of loops that may make no trip."""
        self._upstream: tuple[int, set[Value]] = 0, set()

    def rests_on_file(self, value: Value) -> bool:
        """Whether a runtime needs the value's declaration as it is, since nothing else gives it these sizes."""
        node, owner = value.producer, value.graph.owner
        if value in self.gathered:
            return True
        if owner is not None and (node is None or value.is_output) and not self._is_standard(owner):
            return True
        return node is not None and innermost(value.type).shape is None and not self._is_standard(node)

    def veiled(self) -> set[Value]:
        """The values whose sizes no note may give away."""
        bodies = {value.graph for value in self.gathered if value.alive and self._leaves_a_number_open(value)}
        return self._before_disputes().union(*[_computed_in(body) for body in bodies])

    def kernel_type(self, value: Value) -> Type | None:
        """What a disputed node truly gives, as far as that is known. None for the output of any other."""
        node = value.producer
        return dict(zip(node.outputs, self.disputed[node])).get(value) if node and node in self.disputed else None

    def corrections(self) -> dict[Value, Type]:
        """The true types of disputed values whose false sizes would do harm, now that the inputs have been fixed.

        Nothing hides those sizes any more. A runtime that finds a note at odds with its inference trusts neither.
        """
        nodes = [node for node in self.disputed if node.alive] if self._model.former_declarations else []
        pairs = [(value, true) for node in nodes for value, true in zip(node.outputs, self.disputed[node]) if value]
        return {value: true for value, true in pairs if _is_relied_on(value, _symbols(value.type) - _symbols(true))}

    def is_pinned(self, value: Value) -> bool:
        """Whether the value must stay with the node that computes it."""
        if value in self.gathered:
            return self._declares_unproven_number(value)
        node = value.producer
        if not self.disputed or node is None or value.const is not None:
            return False
        # Any short tensor that is computed may be the operand that hides a size.
        operands = [each for each in (value, *node.inputs) if each and each.producer and each.const is None]
        return value in self._before_disputes() and any(is_small(each.type.shape) for each in operands)

    def objection(self, old: Value, new: Value) -> str | None:
        """Why one value may not replace another, although they are equal."""
        if self.is_pinned(old) or (self.disputed and self._brings_dispute(new)):
            return "ONNX's inference could come to a size that a runtime does not compute"
        if new.alive and (old.is_output or new in self.gathered):
            would_mislead = self.is_pinned(new) if new in self.gathered else new.declared or len(new.uses) > 1
            if would_mislead and (self.rests_on_file(new) or new.producer in self.disputed):
                return "a declaration that cannot be checked would come to stand for another tensor"
        if self._formal_names and (new.producer is None or new.is_output):  # Any other value can take another name.
            name = (new.declared and new.declared.name) or new.name
            if name in self._formal_names and any(reader.graph is not old.graph for reader in old.uses):
                return "an input of a subgraph would hide the value"
        return None

    def _brings_dispute(self, new: Value) -> bool:
        values = [new]
        for value in values:
            if value.producer is not None and not value.alive:
                if value.producer in self.disputed:
                    return True
                values += [operand for operand in value.producer.inputs if operand and operand not in values]
        return False

    def _is_standard(self, node: Node) -> bool:
        opsets = self._model.opsets
        is_known = is_understood(opsets.get("", 0)) or "" not in opsets
        return is_known and find_schema(node.op_type, opsets.get(node.domain, 0), node.domain) is not None

    @cached_property
    def _formal_names(self) -> set[str]:
        """Those of the inputs of unknown operators' subgraphs, which are written as they were read."""
        bodies = [graph for graph in self._model.graph.walk() if graph.owner and not self._is_standard(graph.owner)]
        return {value.declared.name for body in bodies for value in body.inputs if value.declared}

    def _before_disputes(self) -> set[Value]:
        """All that the disputed nodes are computed from."""
        if self._upstream[0] != len(self.disputed):
            nodes, found = [node for node in self.disputed if node.alive], set[Value]()
            seen = set(nodes)
            for node in nodes:
                for value in (*node.inputs, *[output for body in node.bodies for output in body.outputs]):
                    if value is not None:
                        found.add(value)
                        source = value.producer or (None if value.const else value.graph.owner)
                        if source is not None and source not in seen:
                            seen.add(source)
                            nodes.append(source)
            self._upstream = len(self.disputed), found
        return self._upstream[1]

    @staticmethod
    def _declares_unproven_number(value: Value) -> bool:
        return any(number is not None and number != size for number, size in _declared_and_inferred(value))

    @staticmethod
    def _leaves_a_number_open(value: Value) -> bool:
        """With no trip, a runtime takes 0 for each size that it does not know, so a better note changes the result."""
        return any(number is None and isinstance(size, int) for number, size in _declared_and_inferred(value))


def _declared_and_inferred(output: Value) -> list[tuple[int | None, object]]:
    graph = output.graph
    entries = dimensions(graph.declared_outputs[graph.outputs.index(output)].type) if output.is_output else ()
    numbers = [entry.dim_value if is_fixed(entry) else None for entry in entries]
    return list(zip_longest(numbers, output.type.shape or ()))


def _symbols(known: Type) -> set[Expr]:
    return {name for size in known.shape or () for name in symbols(size)}


def _is_relied_on(value: Value, sizes: set[Expr]) -> bool:
    """Whether a later node reads one of the sizes or must match it with that of another operand."""
    pending, seen = [value], set[Node]()
    for carrier in pending:
        for node in carrier.uses.keys() - seen:
            seen.add(node)
            heirs = [output for output in node.outputs if output and sizes & _symbols(output.type)]
            compares = bool(node.outputs) and len(node.inputs) > 1 and node.op not in REDUCTIONS
            if node.op in ("Shape", "Size") or (compares and not heirs):
                return True
            pending += heirs
    return False


def _computed_in(body: Graph) -> list[Value]:
    return [value for graph in body.walk() for node in graph.nodes for value in node.outputs if value]
