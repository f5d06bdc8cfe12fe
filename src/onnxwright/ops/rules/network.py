"""Layers of neural networks: normalization, recurrence, attention and losses."""

from __future__ import annotations

from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, aligned, axis_rule, in_fixed_order, keeps_last, leading
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.contents import FLOAT
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules.elementwise import same_shape

shape_rule(
    *("GroupNormalization", "InstanceNormalization", "LpNormalization", "LRN", "MeanVarianceNormalization"),
    "RotaryEmbedding",
)(same_shape)


@shape_rule("BatchNormalization")
def batch_normalization(call: Call) -> list[Type]:
    mean = call.input(3)
    return [same_shape(call), *[tensor_type(mean.elem_type, mean.shape)] * 4]


@shape_rule("LayerNormalization")
def layer_normalization(call: Call) -> list[Type]:
    shape = call.input().shape
    if shape is not None:
        axis = call.axis(call.attrs.get("axis", -1), len(shape))
        shape = (*shape[:axis], *[1] * (len(shape) - axis))
    return [same_shape(call), *[tensor_type(call.attrs.get("stash_type", FLOAT), shape)] * 2]


@shape_rule("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(call: Call) -> Type:
    return same_shape(call, call.input(1).elem_type)


@axis_rule("LayerNormalization", "RMSNormalization")
def normalization_axes(call: Call, output: Shape) -> Axes:
    count = len(output) - call.axis(call.attrs.get("axis", -1), len(output))
    per_row = any(len(call.shape(index)) > count for index in (1, 2) if call.has(index))
    return Axes(
        accepts=keeps_last(count),
        permutes=not per_row and call.output_count == 1,
        mixed=range(len(output) - count, len(output)),
        inputs=aligned(call, output, 1, 2),
    )


@axis_rule("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN")
def per_item_axes(call: Call, output: Shape) -> Axes | None:
    if call.op != "BatchNormalization":
        return in_fixed_order({0: leading(1, len(output))}, rounds=True)
    if call.output_count > 1 or call.attrs.get("training_mode") or not call.attrs.get("spatial", 1) or call.opset < 7:
        return None
    return in_fixed_order({0: range(len(output)), **dict.fromkeys(range(1, 5), (1,))}, rounds=True)


@axis_rule("LpNormalization")
def lp_normalization_axes(call: Call, output: Shape) -> Axes:
    return Axes(permutes=False, mixed=[call.axis(call.attrs.get("axis", -1), len(output))], rounds=True)


@axis_rule("RotaryEmbedding")
def rotary_axes(call: Call, output: Shape) -> Axes:
    """With position ids, the tables have no axis in common with the output."""
    tokens = len(output) - 2
    tables: dict[int, Destinations] = {3: (0, tokens)} if call.has(3) else dict.fromkeys((1, 2), (0, tokens, None))
    return in_fixed_order({0: leading(tokens + 1, len(output)), **tables}, rounds=True)


@shape_rule("GRU", "LSTM", "RNN")
def recurrent(call: Call) -> list[Type]:
    first, second, _ = call.shape(0, 3)
    directions = 2 if call.attrs.get("direction") == "bidirectional" else 1
    hidden = call.attrs.get("hidden_size") or call.shape(2, 3)[2]
    steps: Shape
    state: Shape
    if call.attrs.get("layout"):
        steps, state = (first, second, directions, hidden), (first, directions, hidden)
    else:
        steps, state = (first, directions, second, hidden), (directions, second, hidden)
    return [tensor_type(call.elem_type, shape) for shape in (steps, state, state)]


@axis_rule("GRU", "LSTM", "RNN")
def recurrent_axes(call: Call, output: Shape) -> Axes:
    batch, states = (0, (0, None, None)) if call.attrs.get("layout") else (2, (None, 2, None))
    inputs = {index: (batch,) if index == 4 else states for index in (0, 4, 5, 6) if call.has(index)}
    return in_fixed_order(inputs, outputs={1: states, 2: states}, rounds=True)


@shape_rule("Attention")
def attention(call: Call) -> list[Type]:
    def by_head(index: int, attribute: str) -> Shape:
        if len(call.shape(index)) != 3:
            return call.shape(index, 4)
        batch, length, width = call.shape(index)
        return batch, call.attrs[attribute], length, width // call.attrs[attribute]

    (batch, heads, length, _), key = by_head(0, "q_num_heads"), by_head(1, "kv_num_heads")
    value = by_head(2, "kv_num_heads")
    total = key[2] + (call.shape(4, 4)[2] if call.has(4) else 0)
    result = (batch, length, heads * value[3]) if len(call.shape()) == 3 else (batch, heads, length, value[3])
    return [
        tensor_type(call.elem_type, result),
        tensor_type(call.elem_type, replaced(key, 2, total)),
        tensor_type(call.input(2).elem_type, replaced(value, 2, total)),
        tensor_type(call.elem_type, (batch, heads, length, total)),
    ]


@axis_rule("Attention")
def attention_axes(call: Call, output: Shape) -> Axes:
    """The batch passes, and so do the queries, unless a causal mask or a window depends on their positions."""
    queries = len(output) - 2
    scores = (0, None, queries, None)
    inputs: dict[int, Destinations] = {i: leading(1, len(call.shape(i))) for i in (1, 2, 4, 5, 6) if call.has(i)}
    inputs[0] = scores if len(output) == 4 else (0, queries, None)
    if call.has(3):
        inputs[3] = scores[4 - len(call.shape(3)) :]
    has_window = any(call.attrs.get(name, -1) != -1 for name in ("left_window_size", "right_window_size"))
    mixed = [queries] if has_window or call.attrs.get("is_causal") else []
    return in_fixed_order(inputs, mixed=mixed, outputs={1: leading(1, 4), 2: leading(1, 4), 3: scores}, rounds=True)


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(call: Call) -> list[Type]:
    shape = call.input(1).shape if call.attrs.get("reduction") == "none" else ()
    return [tensor_type(call.elem_type, shape), same_shape(call)]
