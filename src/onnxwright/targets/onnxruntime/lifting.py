"""1-D convolutions as 2-D ones on [N, C, 1, L], for which onnxruntime has kernels in its blocked layout."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress

from onnx import TensorProto

from onnxwright.analysis.regions import descendants
from onnxwright.build import GraphBuilder
from onnxwright.ir import Graph
from onnxwright.ops.traits import ELEMENTWISE
from onnxwright.rewrite import Declined, Draft, GraphPass, Node, Stage, Value
from onnxwright.targets.onnxruntime.blocked import BLOCK, FUSED_ACTIVATIONS, blocked_weights

_AXIS = 2
"""With the new axis last, each row would have one element, and the kernels are slower than the 1-D ones."""

_MIN_FILTERS = 2 * BLOCK
_MIN_TAPS_ON_FEW_CHANNELS = 128
"""On fewer channels than a block, only a long filter bank, as of a Fourier transform, gains."""

_ENTRIES = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
"""What each attribute gets for the new axis."""

_FOLLOWERS = ELEMENTWISE - {"Cast", "CastLike", "Where"}


class LiftConvolutions(GraphPass):
    """Conv(x) = Squeeze(Conv(Unsqueeze(x))) on one axis, with the element-wise nodes between such convolutions

    onnxruntime has its fast kernels, which hold channels in blocks, only for convolutions on two axes.
    """

    stage = Stage.TARGET
    rounds = True

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        if not any(map(_gains, graph.nodes)):
            return
        op = Draft.of(builder, graph)
        for node in _region(graph.ordered()):
            with suppress(Declined):
                op.commit(self.name, {node.output: op.Squeeze(_lifted(op, node), axes=[_AXIS])}, rounds=True)


def _can_lift(node: Node) -> bool:
    shape = blocked_weights(node)
    return len(shape) == 3 and shape[0] >= _MIN_FILTERS


def _gains(node: Node) -> bool:
    """Whether a convolution wins even if it has to reorder its input and output. A pointwise one does not."""
    if node.op == "ConvTranspose":  # It has no blocked kernel, but its 2-D one adds up the windows faster.
        weights = node.operand(1).const
        is_plain = weights is not None and weights.elem_type == TensorProto.FLOAT and len(weights.shape) == 3
        return is_plain and "output_shape" not in node.attrs and node.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    if not _can_lift(node):
        return False
    _, channels, taps = blocked_weights(node)
    return taps >= (_MIN_TAPS_ON_FEW_CHANNELS if channels * node.attrs.get("group", 1) < 2 * BLOCK else 2)


def _region(nodes: list[Node]) -> list[Node]:
    """The convolutions that gain, the nodes on paths between them, and those that the runtime fuses into them."""
    seeds = [node for node in nodes if _gains(node)]
    followers = set(descendants([node.output for node in seeds], _follows)).union(seeds)
    reached = {node.output: node for node in nodes if node in followers}
    region: set[Node] = set()
    for value, node in reversed(reached.items()):
        if _gains(node) or not region.isdisjoint(value.uses):
            region.add(node)
    for node in reached.values():
        sources = [value for value in node.inputs if value and value.const is None]
        if all(value.producer in region for value in sources) and (
            (node.op == "Add" and len(sources) == 2) or (node.op in FUSED_ACTIVATIONS and len(sources[0].uses) == 1)
        ):
            region.add(node)
    return [node for node in reached.values() if node in region]


def _follows(node: Node, reached: Container[Value]) -> bool:
    inputs = node.operands
    if node.op not in _FOLLOWERS:
        return _can_lift(node)
    shapes = [value.type.shape for value in (node.output, *inputs)]
    if node.output.type.elem_type != TensorProto.FLOAT or any(shape is None or len(shape) > 3 for shape in shapes):
        return False
    # A residual or a mask may come from elsewhere. The mean of a normalization may not: the runtime fuses that whole.
    return node.op in ("Add", "Mul") or all(value in reached or value.const for value in inputs)


def _lifted(op: Draft, node: Node) -> Value:
    if node.op not in ("Conv", "ConvTranspose"):
        return op.rebuild(node, *[value and _with_axis(op, value) for value in node.inputs])
    x, w, *bias = node.inputs
    assert x is not None and w is not None
    attrs = {name: (entry, *node.attrs[name]) for name, entry in _ENTRIES.items() if name in node.attrs}
    if "pads" in node.attrs:
        before, after = node.attrs["pads"]
        attrs["pads"] = (0, before, 0, after)
    return op.rebuild(node, _with_axis(op, x, 3), _with_axis(op, w), *bias, **attrs)


def _with_axis(op: Draft, value: Value, rank: int | None = None) -> Value:
    """With an axis of size 1 before its last. What has fewer than two axes broadcasts as it is."""
    rank, source = rank or value.rank, value.producer
    if rank < 2:
        return value
    if rank == 3 and source and source.op == "Squeeze" and op.get(source, "axes") == (_AXIS,):
        return source.operand()
    return op.Unsqueeze(value, axes=[rank - 1])
