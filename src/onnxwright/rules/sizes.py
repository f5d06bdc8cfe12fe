"""Simplifies the arithmetic on shapes.

Inference knows each size as a formula, however the graph computes it. So a size can be replaced by a constant or by an
equal earlier value, or be computed again in fewer nodes.
"""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.forecast import Forecast
from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, Expr
from onnxwright.errors import Declined, UnsupportedError
from onnxwright.ir import Graph, Node, Type, Value, dtype_of
from onnxwright.ops.element_types import INDEX_TYPES, INTEGER_RANGES
from onnxwright.rewrite import Draft, GraphPass, Stage
from onnxwright.rewrite.sizes import Sizes

_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max"})
_MAX_STEPS = 64
"""If a size takes more operations in a row than this, the graph's sizes are not rebuilt."""


def _is_known(value: Value) -> bool:
    known = value.type
    return known.values is not None and known.elem_type in INTEGER_RANGES and None not in known.values


def _known_values(graph: Graph) -> list[Value]:
    """The computed values whose every element is known, in order."""
    nodes = [node for node in graph.nodes for value in node.outputs if value and value.type.values is not None]
    nodes.sort(key=lambda node: node.position)
    outputs = (value for node in dict.fromkeys(nodes) for value in node.outputs if value)
    return [value for value in outputs if value.const is None and value.uses and _is_known(value)]


def _is_forwarded(value: Value) -> bool:
    """Whether the value is a graph output that is made by an `Identity`, which it needs in any case."""
    return value.is_output and value.producer is not None and value.producer.op == "Identity"


def _still_read(replaced: dict[Value, Value] | dict[Value, None]) -> list[Value]:
    """The values that a surviving node reads. The others need no replacement, since their readers are replaced."""

    def goes(node: Node) -> bool:
        return bool(node.outputs) and all(value in replaced or not value.uses for value in node.outputs if value)

    return [value for value in replaced if not all(map(goes, value.uses))]


class _SizePass(GraphPass):
    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        op = Draft.of(builder, graph)
        values = [value for value in _known_values(graph) if not (builder.model.is_kept(value) or _is_forwarded(value))]
        values = [value for value in values if not builder.inference.exposure.is_pinned(value)]
        try:
            if values and (redirects := self.redirects(op, values)):
                op.commit(self.name, redirects)
        except (Declined, UnsupportedError):
            return

    def redirects(self, op: Draft, values: list[Value]) -> dict[Value, Value]:
        raise NotImplementedError


class FoldKnownSizes(_SizePass):
    """A size, or a value computed from sizes, becomes a constant if it is the same in every run"""

    stage = Stage.MAIN

    def redirects(self, op: Draft, values: list[Value]) -> dict[Value, Value]:
        constant = _still_read({value: None for value in values if Expr not in map(type, value.type.values or ())})
        made: dict[Type, Value] = {}
        for known in {value.type: None for value in constant}:
            made[known] = op.constant(np.array(known.values, dtype_of(known.elem_type)).reshape(known.shape))
        return {value: made[value.type] for value in constant if not op.veto(value, made[value.type])}


class _EarliestValues(dict[tuple[Graph, Type], Value]):
    """The earliest value of each graph with given contents. An entry may be outdated, so it is checked before use."""

    def __init__(self, op: Draft) -> None:
        super().__init__()

    def outside(self, graph: Graph, known: Type) -> Value | None:
        """Such a value that an enclosing graph computes before this graph runs."""
        for owner in filter(None, [scope.owner for scope in graph.scopes()]):
            value = self.get((owner.graph, known))
            node = value.producer if value and value.alive and value.type is known else None
            if node is not None and node.position < owner.position:
                return value
        return None


class ShareEqualSizes(_SizePass):
    """Tensors of sizes that have the same formulas become one, even if different layers compute them"""

    stage = Stage.MAIN

    def redirects(self, op: Draft, values: list[Value]) -> dict[Value, Value]:
        earliest, own = op.state(_EarliestValues), {value.type: value for value in reversed(values)}
        earliest.update(((op.graph, known), value) for known, value in own.items())
        originals = {known: earliest.outside(op.graph, known) or value for known, value in own.items()}
        repeats = {value: originals[value.type] for value in values if originals[value.type] is not value}
        return {value: repeats[value] for value in _still_read(repeats) if not op.veto(value, repeats[value])}


class RebuildSizes(_SizePass):
    """Tensors of sizes are computed again from as few shapes as possible, where that takes fewer nodes"""

    stage = Stage.LATE

    def redirects(self, op: Draft, values: list[Value]) -> dict[Value, Value]:
        old = {value: None for value in values if _can_be_rebuilt(value) and not value.is_output}
        needed = _still_read(old)
        sizes = _SizeRebuilder(op, old)
        pending = [value.producer for value in reversed(old) if value.producer and value.producer.op == "Shape"]
        redirects = {}
        for value in needed:
            # A size must not be read from a tensor that is made with it.
            while pending and value.producer and pending[-1].position <= value.producer.position:
                sizes.add(pending.pop().operand())
            if not op.veto(value, new := sizes.like(value.type)):
                redirects[value] = new
        return redirects if Forecast(redirects).saved_nodes > 0 else {}


def _can_be_rebuilt(value: Value) -> bool:
    """Whether the value is a scalar or vector of sizes, made by `Shape`, by a move, or by one integer operation."""
    node = value.producer
    if node is None or value.type.elem_type not in INDEX_TYPES or value.rank > 1:
        return False
    if node.op == "Shape":
        return True
    operands = _known_operands(node)
    if _is_arithmetic(node):
        return len(operands) == len(node.inputs)
    moved = {size for operand in operands for size in operand.type.values or ()}
    return not node.bodies and all(type(size) is int or size in moved for size in value.type.values or ())


def _is_arithmetic(node: Node) -> bool:
    return node.op in _ARITHMETIC and node.output.shape in ((), (1,))


def _known_operands(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and value.type.elem_type in INDEX_TYPES and _is_known(value)]


class _SizeRebuilder(Sizes):
    """Makes tensors of sizes. A size that is in no tensor's shape is computed as the graph first computed it."""

    def __init__(self, op: Draft, old: dict[Value, None]) -> None:
        super().__init__(op, [value for scope in reversed(list(op.graph.scopes())) for value in scope.inputs])
        self._old = old
        self._origins: dict[Dim, tuple[Value, int]] = {}
        self._computed: dict[Dim, Value] = {}
        self._made: dict[Type, Value] = {}
        self._depth = 0
        for value in old:
            operands = () if value.producer is None or value.producer.op == "Shape" else _known_operands(value.producer)
            for source in (*operands, value):
                for index, size in enumerate(source.type.values or ()):
                    self._origins.setdefault(size, (source, index))

    def like(self, known: Type) -> Value:
        assert known.values is not None
        if known not in self._made:
            made = self.vector(known.values) if known.shape else self.scalar(known.values[0])
            self._made[known] = self.op.cast(made, known.elem_type)
        return self._made[known]

    def compute(self, size: Dim, rank: int) -> Value:
        op, (origin, index) = self.op, self._origins[size]
        node = origin.producer
        if origin in self._old and size not in self._computed:
            if node is None or not _is_arithmetic(node) or self._depth == _MAX_STEPS:
                raise Declined("a size has no origin that can be repeated")
            operands = [operand.type.values[0] for operand in node.inputs if operand and operand.type.values]
            self._depth += 1
            made = [self.vector([operand]) if rank else self.scalar(operand) for operand in operands]
            self._depth -= 1
            self._computed[size] = op.rebuild(node, *made)
        found = self._computed.get(size) or self.op.cast(origin, TensorProto.INT64)
        if found.shape in ((), (1,)):
            return op.view(found, (1,) * rank)
        return op.Gather(op.view(found, (len(found.type.values or ()),)), [index] if rank else index)
