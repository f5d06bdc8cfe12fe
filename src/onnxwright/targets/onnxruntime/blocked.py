"""Keeps tensors in onnxruntime's blocked layout, in which the channels are innermost in groups of 8 or 16.

The runtime runs 2-D convolutions in that layout, and a few other operators if their inputs are in it. Any other
operator between two convolutions costs two more passes over the tensor: out of the layout, and back.
"""

from __future__ import annotations

from contextlib import suppress
from math import prod

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.views import fixed_size
from onnxwright.build import GraphBuilder
from onnxwright.ir import Graph
from onnxwright.rewrite import Const, Declined, Draft, GraphPass, Node, Stage, Value, pattern, require
from onnxwright.rewrite.weights import require_constant

BLOCK = 8

_ALIGNMENT = 4
"""The runtime itself fills the last block where the channels are a multiple of this."""
_MIN_CHANNELS = 64

FUSED_ACTIVATIONS = frozenset({"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"})
"""A convolution applies these itself, if nothing else reads its result."""

_ONLY_FUSED = frozenset({"Clip", "LeakyRelu"})
_KEEP_LAYOUT = FUSED_ACTIVATIONS | {"BatchNormalization", "Concat", "Gelu", "Resize"}
_POOLS = frozenset({"AveragePool", "MaxPool"})


def blocked_weights(node: Node) -> tuple[int, ...]:
    """The shape of a convolution's weights if they suit the layout, whatever its number of axes. Otherwise `()`."""
    if node.op != "Conv" or not all(value is None or value.const for value in node.inputs[1:]):
        return ()
    weights = node.operand(1).const
    if weights is None or weights.elem_type != TensorProto.FLOAT or len(weights.shape) < 3:
        return ()
    (filters, channels), groups = weights.shape[:2], node.attrs.get("group", 1)
    if groups == 1:
        suits = channels < BLOCK or channels % BLOCK == 0
    elif channels == 1 and filters == groups:
        suits = groups % BLOCK == 0
    else:
        suits = groups > 1 and channels % (2 * BLOCK) == 0 and filters % (2 * BLOCK * groups) == 0
    return weights.shape if suits else ()


@pattern("Conv(x, w, ..., group=1)", opset=11, rounds=True, grows=True, stage=Stage.TARGET)
def fill_channel_blocks(op: Draft, root: Node, x: Value, w: Const) -> Value | None:
    """Conv(x, w) = Conv(x and w with channels of zeros added), where only their count keeps it out of the layout"""
    filters, channels, *kernel = w.tensor.shape
    if channels % _ALIGNMENT == 0 or prod(kernel) == 1 or x.elem_type != TensorProto.FLOAT:
        return None
    require(min(channels, filters) >= _MIN_CHANNELS, "it is too narrow to pay for the copy")
    require(len(kernel) <= 2 and len(w.uses) == 1, "it has no blocked kernel, or shares its weights")
    pads = [0] * (x.rank + 1) + [-channels % BLOCK] + [0] * len(kernel)
    return op.rebuild(root, op.Pad(x, pads=pads), require_constant(op.Pad(w, pads=pads)), *root.inputs[2:])


class KeepBlockedLayout(GraphPass):
    """Between convolutions, a depthwise Conv that copies leads into each LeakyRelu, Clip or residual Add

    The runtime then fuses that node into the copy, and need not take the tensor out of its blocked layout and back.
    """

    stage = Stage.TARGET
    rounds = True  # The sum in a convolution turns -0 into 0.

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        if not any(node.op == "Conv" for node in graph.nodes):
            return
        nodes = [node for node in graph.ordered() if node.outputs and _is_image(node.outputs[0])]
        blocked: set[Value] = set()
        for node in nodes:
            if _reorders(node) or _can_stay_blocked(node, blocked):
                blocked.add(node.output)
        op, wanted = Draft.of(builder, graph), set[Value]()
        for node in reversed(nodes):
            is_between = node.output in blocked and node.output in wanted
            if is_between or _reorders(node):
                wanted.update(_variables(node))
            if is_between and (x := _needs_copy(node, blocked)):
                with suppress(Declined):
                    inputs = [_copied(op, x) if value is x else value for value in node.inputs]
                    op.commit(self.name, {node.output: op.rebuild(node, *inputs)}, grows=True)


def _is_image(value: Value | None) -> bool:
    return value is not None and value.type.elem_type == TensorProto.FLOAT and len(value.type.shape or ()) == 4


def _variables(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and value.const is None]


def _reorders(node: Node) -> bool:
    """Whether the runtime brings the node's input into the layout."""
    return bool(blocked_weights(node)) or node.op in _POOLS


def _is_own_convolution(value: Value) -> bool:
    """Whether the value's one reader can be fused into a convolution that makes it."""
    return len(value.uses) == 1 and made_by(value, "Conv") is not None


def _can_stay_blocked(node: Node, blocked: set[Value]) -> bool:
    inputs = _variables(node)
    if node.op not in ("Add", "Mul"):
        return node.op in _KEEP_LAYOUT and bool(inputs) and blocked.issuperset(inputs)
    if len(inputs) != 2 or inputs[0].type.shape != inputs[1].type.shape:
        return False
    is_residual = node.op == "Add" and any(x in blocked and _is_own_convolution(x) for x in inputs)
    return is_residual or blocked.issuperset(inputs)


def _needs_copy(node: Node, blocked: set[Value]) -> Value | None:
    """The input that must come from a convolution of its own for the node to run in the layout."""
    channels = node.output.shape[1]
    if not isinstance(channels, int) or not channels or channels % BLOCK:
        return None
    if node.op == "Add":
        return next((x for x in _variables(node) if x not in blocked), None)
    x = node.inputs[0] if node.op in _ONLY_FUSED else None
    return None if x is None or _is_own_convolution(x) else x


def _copied(op: Draft, x: Value) -> Value:
    channels = fixed_size(x.shape[1], "the channels")
    return op.Conv(x, np.ones((channels, 1, 1, 1), np.float32), group=channels)
