"""Finds where a tiny change to a float would become a large one: at a rounding, a comparison or a division.

The search is short, so it finds such readers in the formula that the value is part of, and not layers later.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnxwright.analysis.context import Context
from onnxwright.analysis.parameters import scalar
from onnxwright.errors import require
from onnxwright.ir import Node, Value
from onnxwright.ir.graph import Position
from onnxwright.ops.element_types import FLOATS, IEEE_FLOATS, INTEGER_RANGES
from onnxwright.ops.traits import (
    CHOOSES_AMONG_ZEROS,
    DISCONTINUOUS,
    MOVES_DATA,
    PIECEWISE_LINEAR,
    POSITION_INDEPENDENT,
    QUANTIZERS,
)

_REACH = 4
_MAX_BRANCHES = 8
_PASS_ON = MOVES_DATA | PIECEWISE_LINEAR


def _last_quantizer(context: Context) -> Position:
    nodes = (node for graph in context.model.graph.walk() for node in graph.nodes if node.op in QUANTIZERS)
    return max((node.order() for node in nodes if not node.operand().const), default=())


def _near_readers(value: Value) -> Iterator[tuple[Node, Value]]:
    """Yields each node that the value reaches within a few simple steps, with the input by which it does."""
    values = [value]
    for _ in range(_REACH):
        carried: list[Value | None] = []
        for read in values:
            for node in read.uses:
                yield node, read
                if node.op in _PASS_ON or node.domain:  # An operator that we do not know may be as simple.
                    carried += node.outputs
                elif node is node.graph.exit and node.graph.owner:
                    carried += node.graph.owner.outputs
        if not carried:
            return
        values = [*filter(None, carried[:_MAX_BRANCHES])]


def reaches_discontinuity(value: Value) -> bool:
    """Whether the value is soon rounded, compared or used as a size. In `Floor(x / 3 * 3)` the last bit decides."""
    for node, read in _near_readers(value):
        is_scale = node.op in ("Resize", "Upsample") and read is not node.inputs[0] and read.elem_type in FLOATS
        if is_scale or node.op in DISCONTINUOUS or (node.op == "Cast" and node.attrs["to"] not in IEEE_FLOATS):
            return True
    return False


def precedes_quantizer(context: Context, value: Value) -> bool:
    """Whether activations are quantized later on. Any change then moves some elements by a whole step."""
    last = context.state(_last_quantizer)
    return bool(last) and not (value.producer and value.producer.order() > last)


def reaches_divisor(value: Value) -> bool:
    """Whether the value soon becomes a divisor. In `1 / (x + 0)` the sign of a zero decides that of an infinity."""
    for node, read in _near_readers(value):
        if node.op == "Pow" and read is node.inputs[0] and (scalar(node.operand(1)) or -1) < 0:
            return True
        if node.op in ("Div", "Reciprocal") and read is node.inputs[-1]:
            return True
    return False


def reaches_singularity(value: Value) -> bool:
    """Whether the value soon reaches a divisor, a logarithm or a root, where a tiny number differs much from 0."""
    return reaches_divisor(value) or any(node.op in ("Log", "Sqrt") for node, _ in _near_readers(value))


def require_same_bits(context: Context, node: Node) -> None:
    """Declines if an element-wise node may give other bits on operands of other shapes, as runtimes switch loops."""
    is_integer = node.output.elem_type in INTEGER_RANGES
    require(not (is_integer and node.op == "Pow"), "one loop multiplies integers, and another rounds through doubles")
    is_same = node.op in POSITION_INDEPENDENT and node.op not in CHOOSES_AMONG_ZEROS
    require(is_integer or not context.exact or is_same, "the bits may differ")
