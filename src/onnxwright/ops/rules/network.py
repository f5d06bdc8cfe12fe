"""Layers of neural networks: normalization, recurrence, attention and losses."""

from __future__ import annotations

from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, axis_rule, keeps_last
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
def normalization_axes(call: Call, output: Shape) -> Axes | None:
    count = len(output) - call.axis(call.attrs.get("axis", -1), len(output))
    per_row = any(len(call.shape(index)) > count for index in (1, 2) if call.has(index))
    return None if per_row or call.output_count > 1 else Axes(accepts=keeps_last(count))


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


@shape_rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(call: Call) -> list[Type]:
    shape = call.input(1).shape if call.attrs.get("reduction") == "none" else ()
    return [tensor_type(call.elem_type, shape), same_shape(call)]
