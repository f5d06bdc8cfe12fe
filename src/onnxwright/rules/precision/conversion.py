"""Converts to float16. Each record converts one weight or one node, and adds a `Cast` back to the old type."""

from __future__ import annotations

from contextlib import suppress

from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.build import GraphBuilder
from onnxwright.errors import UnsupportedError
from onnxwright.ir import Graph
from onnxwright.ops.traits import PRODUCTS
from onnxwright.rewrite import Declined, Draft, Node, Stage, Value, require
from onnxwright.rules.precision.range_estimates import MIN_WEIGHT_BYTES, Ranges


class ConvertToFloat16:
    """Weights and the nodes on them are float16, except where numbers may not fit"""

    name = "ConvertToFloat16"
    stage = Stage.SETTLED
    rounds = True

    def run(self, builder: GraphBuilder) -> bool:
        before = len(builder.rewrites)
        ranges = Ranges(builder.model, Draft.of(builder).target)
        for graph in builder.graph.walk():
            for weight in [value for value in graph.constants if _is_stored_in_half(value, ranges)]:
                with suppress(Declined, UnsupportedError):
                    op = Draft.of(builder, graph)
                    op.commit(self.name, {weight: _widened(op, _halved(op, weight), weight)}, grows=True)
        for node in ranges.halves:
            with suppress(Declined, UnsupportedError):
                self._convert(builder, node, ranges.operands(node))
        return len(builder.rewrites) > before

    def _convert(self, builder: GraphBuilder, node: Node, operands: list[Value]) -> None:
        follows = all(value.const or _float16_source(value) for value in operands)
        require(follows or node.op in PRODUCTS, "the node before it had to stay in float32")
        inputs = [
            _halved(Draft.of(builder, _home(value, node)), value) if value in operands else value
            for value in node.inputs
        ]
        op = Draft.of(builder, node.graph)
        pairs = zip(node.outputs, op.rebuild_all(node, *inputs))
        redirects = {
            old: new if new.elem_type == old.elem_type else _widened(op, new, old) for old, new in pairs if old
        }
        op.commit(self.name, redirects, grows=True)


def _is_stored_in_half(value: Value, ranges: Ranges) -> bool:
    """Whether the value is a weight that fits float16. Runtimes cast it once if its reader needs float32."""
    tensor = value.const
    if tensor is None or tensor.elem_type != TensorProto.FLOAT or tensor.nbytes < MIN_WEIGHT_BYTES:
        return False
    readers = {reader.op for reader in value.uses}
    if "QuantizeLinear" in readers or not (len(tensor.shape) > 1 and readers & {*PRODUCTS, "Gather"}):
        return False
    return ranges.is_ordinary_factor(tensor)


def _home(value: Value, reader: Node) -> Graph:
    """The graph in which to cast a value: a constant's own, so that bodies share the cast, and else the reader's."""
    return value.graph if value.const else reader.graph


def _float16_source(value: Value) -> Value | None:
    """The float16 value of which this one is a cast."""
    cast = made_by(value, "Cast")
    return cast.operand() if cast and cast.operand().type.elem_type == TensorProto.FLOAT16 else None


def _halved(op: Draft, value: Value) -> Value:
    if original := _float16_source(value):
        return original
    for reader in value.uses:
        if reader.op == "Cast" and reader.graph is op.graph and reader.attrs["to"] == TensorProto.FLOAT16:
            return reader.output
    half: Value = op.Cast(value, to=TensorProto.FLOAT16)
    require(half.const or not value.const, "the constant cannot be converted")
    if not half.alive:
        half.name = f"{value.name}_float16"
    return half


def _widened(op: Draft, half: Value, original: Value) -> Value:
    """Casts `half` back to float32 by a node that is not folded, and names it after the original."""
    if not half.alive:
        half.name = f"{original.name}_float16"
    return op.unfolded("Cast", half, to=TensorProto.FLOAT)
