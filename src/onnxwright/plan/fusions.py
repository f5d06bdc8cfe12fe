"""The standard fusions. They only say which nodes become one, and `inplace` runs those in a single buffer."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from onnxwright.ir import Node, Value
from onnxwright.ir.graph import SEVERAL
from onnxwright.plan.functions import DOMAIN, fuse, parts
from onnxwright.plan.inplace import is_pointwise
from onnxwright.rewrite import Draft, Ints, Outcome, pattern, require
from onnxwright.rules.pixel_shuffles import fuse_depth_to_space

_BARE = ("Conv", f"{DOMAIN}::Conv1x1Pair")
_ACTIVATED = [f"{DOMAIN}::{conv}{then}" for conv in ("Conv", "Conv1x1Pair") for then in ("LeakyRelu", "PRelu")]

_SHUFFLED = "Transpose(blocks := Reshape(x, ...), perm=perm)"

_MAX_INPUTS = 64
"""A fused node with this many inputs grows no further, since each fusion copies its whole function."""


def _sole_producer(value: Value, reader: Node, ops: Sequence[str], besides: Sequence[Node] = ()) -> Node | None:
    """The value's producer, if it is one of `ops`, and only one input of `reader` and the nodes `besides` read it."""
    node = value.producer
    if node is None or node.op not in ops or node.graph is not reader.graph or value.uses[reader] == SEVERAL:
        return None
    return node if all(use is reader or use in besides for use in value.uses) else None


@pattern("LeakyRelu(x, ...)", name="convleakyrelu")
def conv_leaky_relu(op: Draft, root: Node, x: Value) -> Outcome:
    """A `LeakyRelu` is applied in the buffer of the convolution before it"""
    conv = _sole_producer(x, root, _BARE)
    return conv and fuse(op, conv.op_type + "LeakyRelu", conv, root)


@pattern("PRelu(x, slope)", name="convprelu")
def conv_prelu(op: Draft, root: Node, x: Value, slope: Value) -> Outcome:
    """A `PRelu` is applied in the buffer of the convolution before it"""
    conv = _sole_producer(x, root, _BARE)
    if conv is None:
        return None
    sizes = zip(reversed(slope.shape), reversed(x.shape))
    require(slope.rank <= x.rank and all(size in (1, full) for size, full in sizes), "the slope may enlarge the result")
    return fuse(op, conv.op_type + "PRelu", conv, root)


@pattern("x + _", name="muladd")
def mul_add(op: Draft, root: Node, x: Value) -> Outcome:
    """`a * b + c` is computed in one buffer"""
    product = _sole_producer(x, root, ("Mul",))
    return product and fuse(op, "MulAdd", product, root)


# A plan is not cleaned up, and PyTorch leaves an `Identity` where it made the transposed blocks contiguous.
@pattern(f"Reshape({_SHUFFLED} | Identity({_SHUFFLED}), ...)", name="pixelshuffle")
def pixel_shuffle(op: Draft, root: Node, x: Value, blocks: Value, perm: Ints) -> Outcome:
    """`Reshape`, `Transpose` and `Reshape` are one `DepthToSpace`"""
    shuffled = fuse_depth_to_space.function(op, root, x, blocks, perm)
    node = shuffled.producer if isinstance(shuffled, Value) else None
    return shuffled if node and node.op == "DepthToSpace" and node.inputs == [x] else None


@pattern(
    "(Conv | onnxwright.ConvLeakyRelu | onnxwright.ConvPRelu)(x, ...)", name="conv1x1pair", rounds=True, grows=True
)
def conv_pair(op: Draft, root: Node, x: Value) -> Outcome:
    """Two 1x1 convolutions are one node, which has the product of their weights where that is less work"""
    first = _sole_producer(x, root, ("Conv",))
    if first is None:
        return None
    second, *activations = parts(op.model, root)
    require(is_pointwise(first) and is_pointwise(second), "a convolution is not a plain 1x1 one")
    merged = _merged(op, first, second)
    if merged is None:
        return fuse(op, "Conv1x1Pair" + root.op_type.removeprefix("Conv"), first, root)
    if not activations:
        return merged
    activated = op.rebuild(activations[0], merged, *activations[0].inputs[1:])
    assert merged.producer is not None
    return fuse(op, root.op_type, *filter(None, [merged.producer, activated.producer]))


def _merged(op: Draft, first: Node, second: Node) -> Value | None:
    """W2 (W1 x + b1) + b2 = (W2 W1) x + (W2 b1 + b2), unless a narrow middle makes the left side cheaper."""
    w1, b1, w2, b2 = first.input(1), first.input(2), second.input(1), second.input(2)
    if not w1 or not w2 or any(value and value.const is None for value in (w1, b1, w2, b2)):
        return None
    if w1.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):  # 16 bits would lose too much of the product
        return None
    (middle, inputs, *window), outputs = w1.shape, w2.shape[0]
    if op.proves_ge(inputs * outputs, middle * (inputs + outputs)):
        return None
    matrix = op.view(w2, (outputs, middle))
    weights = op.view(op.MatMul(matrix, op.view(w1, (middle, inputs))), (outputs, inputs, *window))
    carried = b1 and op.view(op.MatMul(matrix, op.view(b1, (middle, 1))), (outputs,))
    bias = op.Add(carried, b2) if carried and b2 else carried or b2
    return op.Conv(first.inputs[0], weights, bias, kernel_shape=[1] * len(window))


@pattern("Concat(*pieces, axis=_)", name="concatwrite")
def concat_write(op: Draft, root: Node, pieces: list[Value]) -> Outcome:
    """Convolutions that only a `Concat` reads write into their slices of its result

    A dense block joins `x` with a convolution of `x`, again and again. There the earlier result is a slice too.
    """
    writers = [node for piece in pieces if (node := _sole_producer(piece, root, (*_BARE, *_ACTIVATED)))]
    if not writers:
        return None
    earlier = [
        node
        for piece in pieces
        if (node := _sole_producer(piece, root, (f"{DOMAIN}::ConcatWrite",), besides=writers))
        and len(node.inputs) < _MAX_INPUTS
    ]
    return fuse(op, "ConcatWrite", *earlier, *writers, root)


STANDARD = (conv_leaky_relu, conv_prelu, mul_add, pixel_shuffle, conv_pair, concat_write)
