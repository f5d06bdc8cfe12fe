"""Keeps tensors in onnxruntime's blocked layout, in which the channels are innermost in groups of 8 or 16.

The runtime runs 2-D convolutions in that layout, and a few other operators if their inputs are in it. Any other
operator between two convolutions costs two more passes over the tensor: out of the layout, and back.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from onnx import TensorProto

from onnxwright.build import GraphBuilder
from onnxwright.ir import Array, Graph
from onnxwright.rewrite import Declined, Draft, GraphPass, Node, Stage, Value

BLOCK = 8

FUSED_ACTIVATIONS = frozenset({"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"})
"""A convolution applies these itself, if nothing else reads its result."""

_KEEP_LAYOUT = frozenset({"Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Resize", "Concat"})
_POOLS = frozenset({"MaxPool", "AveragePool"})
_AFFINE = frozenset({"Add", "Sub", "Mul", "Div"})


def runs_blocked(node: Node) -> bool:
    """Whether a node is a convolution whose weights suit the layout, whatever its number of axes."""
    if node.op != "Conv" or not all(value is None or value.const for value in node.inputs[1:]):
        return False
    weights = node.inputs[1] and node.inputs[1].const
    if weights is None or weights.elem_type != TensorProto.FLOAT or len(weights.shape) < 3:
        return False
    (filters, channels), groups = weights.shape[:2], node.attrs.get("group", 1)
    if groups == 1:
        return channels < BLOCK or channels % BLOCK == 0
    if channels == 1 and filters == groups:
        return groups % BLOCK == 0
    return channels % (2 * BLOCK) == 0 and filters % (2 * BLOCK * groups) == 0


class KeepBlockedLayout(GraphPass):
    """Between convolutions, a depthwise 1x1 Conv does a scale and shift, or leads into a LeakyRelu, Clip or Add"""

    stage = Stage.TARGET
    rounds = True

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        if not any(node.op == "Conv" for node in graph.nodes):
            return
        nodes = [node for node in graph.ordered() if node.outputs and _is_image(node.outputs[0])]
        blocked: set[Value] = set()
        for node in nodes:
            if _reorders(node) or (_passes_on(node) and _is_fed_blocked(node, blocked)):
                blocked.add(node.output)
        op, wanted = Draft.of(builder, graph), set[Value]()
        for node in reversed(nodes):
            is_between = node.output in blocked and node.output in wanted
            if is_between or _reorders(node):
                wanted.update(_variables(node))
            if is_between and node.alive and (replacement := _with_convolution(op, node, blocked)):
                with suppress(Declined):
                    op.commit(self.name, {node.output: replacement}, grows=True)


def _reorders(node: Node) -> bool:
    """Whether the runtime brings the node's input into the layout."""
    return runs_blocked(node) or node.op in _POOLS


def _is_fed_blocked(node: Node, blocked: set[Value]) -> bool:
    """One side of a residual connection is enough: the other can be brought in."""
    inputs = _variables(node)
    is_residual = node.op == "Add" and len({value.shape for value in inputs}) == 1
    return (any if is_residual else all)(value in blocked for value in inputs)


def _is_image(value: Value | None) -> bool:
    return value is not None and value.type.elem_type == TensorProto.FLOAT and len(value.type.shape or ()) == 4


def _variables(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and value.const is None]


def _passes_on(node: Node) -> bool:
    """Whether the node keeps its inputs' layout, or can be made to."""
    variables = _variables(node)
    if not variables or not all(map(_is_image, variables)):
        return False
    if node.op in ("Add", "Mul") and len(variables) == 2:
        return node.op == "Add" or variables[0].shape == variables[1].shape
    return node.op in _KEEP_LAYOUT or node.op in FUSED_ACTIVATIONS or _affine(node) is not None


def _affine(node: Node) -> tuple[Value, Array, Array] | None:
    """The input, scale and shift of a step whose constant has one number, or one for each channel."""
    if node.op not in _AFFINE or len(_variables(node)) != 1:
        return None
    (x,), first, second = _variables(node), *node.inputs
    constant = (second if first is x else first).const  # type: ignore[union-attr]
    if constant is None or not _is_image(x) or (node.op == "Div" and first is not x):
        return None
    if (1,) * (4 - len(constant.shape)) + constant.shape not in ((1, 1, 1, 1), (1, x.shape[1], 1, 1)):
        return None
    values, one = constant.array().ravel().astype(np.float64), np.ones(1)
    if not np.isfinite(values).all() or (node.op in ("Mul", "Div") and not values.all()):
        return None
    if node.op in ("Mul", "Div"):
        return x, values if node.op == "Mul" else 1 / values, 0 * one
    return (x, one, values if node.op == "Add" else -values) if node.op == "Add" or first is x else (x, -one, values)


def _with_convolution(op: Draft, node: Node, blocked: set[Value]) -> Value | None:
    channels = node.output.shape[1]
    if not isinstance(channels, int) or channels % BLOCK or not channels:
        return None
    if node.op in ("LeakyRelu", "Clip"):
        x = node.inputs[0]
        assert x is not None
        if len(x.uses) == 1 and x.producer and _takes_activation(x.producer):
            return None
        return op.rebuild(node, _depthwise(op, x), *node.inputs[1:])  # type: ignore[no-any-return]
    if node.op == "Add" and not blocked.issuperset(_variables(node)):
        return op.rebuild(node, *[x if x in blocked else _depthwise(op, x) for x in _variables(node)])  # type: ignore[no-any-return]
    step = _affine(node)
    if step is None:
        return None
    x, scale, shift = step
    while len(x.uses) == 1 and x.producer and (earlier := _affine(x.producer)):
        x, scale, shift = earlier[0], earlier[1] * scale, earlier[2] * scale + shift
    limits = np.finfo(np.float32)
    fits = limits.tiny <= abs(scale).min() and max(abs(scale).max(), abs(shift).max()) <= limits.max
    return _depthwise(op, x, scale, shift) if fits else None


def _takes_activation(node: Node) -> bool:
    """An affine step is about to become a convolution."""
    return node.op == "Conv" or _affine(node) is not None


def _depthwise(op: Draft, x: Value, scale: Array | float = 1, shift: Array | float = 0) -> Value:
    channels = x.shape[1]
    assert isinstance(channels, int)
    weights, bias = (np.broadcast_to(values, channels).astype(np.float32) for values in (scale, shift))
    return op.Conv(x, weights.reshape(-1, 1, 1, 1), bias, group=channels)  # type: ignore[no-any-return]
