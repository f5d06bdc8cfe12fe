"""`Attention` and `RotaryEmbedding`."""

from __future__ import annotations

from math import sqrt
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, axis_rule, in_fixed_order, leading
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.families.joining import padded
from onnxwright.ops.families.products import matmul
from onnxwright.ops.families.reductions import softmax
from onnxwright.ops.kernels import kernel
from onnxwright.ops.registry import shape_rule

# Shapes and axes


@axis_rule("RotaryEmbedding")
def rotary_axes(call: Call, output: Shape) -> Axes:
    """With position ids, the tables have no axis in common with the output."""
    tokens = len(output) - 2
    tables: dict[int, Destinations] = {3: (0, tokens)} if call.has(3) else dict.fromkeys((1, 2), (0, tokens, None))
    return in_fixed_order({0: leading(tokens + 1, len(output)), **tables}, rounds=True)


@shape_rule("Attention")
def infer_attention(call: Call) -> list[Type]:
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


# Kernels


def _by_head(x: Array, heads: int) -> Array:
    """Views a tensor as (batch, head, position, feature)."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def _grouped_product(a: Array, b: Array) -> Any:
    """Consecutive heads of `a` share a head of `b`. They are stacked as rows, so that `b` is not repeated."""
    batch, heads, length, size = a.shape
    stacked = a.reshape(batch, b.shape[1], heads // b.shape[1] * length, size)
    return matmul(stacked, b).reshape(batch, heads, length, b.shape[3])


@kernel("Attention", wide=True)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_k: Array | None = None,
    past_v: Array | None = None,
    lengths: Array | None = None,
    *,
    is_causal: int,
    qk_matmul_output_mode: int,
    softcap: float,
    output_count: int,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    softmax_precision: int = 0,
) -> tuple[Array, ...]:
    queries, k, v = _by_head(q, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    if past_k is not None and past_v is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    count, keys = queries.shape[2], np.arange(k.shape[2])
    raw = _grouped_product(queries * (1 / sqrt(k.shape[3]) if scale is None else scale), k.swapaxes(2, 3))
    scores = capped = softcap * np.tanh(raw / softcap) if softcap > 0 else raw

    allowed: Any = True
    offset: Any = 0 if past_k is None else past_k.shape[2]
    if lengths is not None:
        allowed = keys < lengths.reshape(-1, 1, 1, 1)
        offset = lengths.reshape(-1, 1, 1, 1) - count if past_k is None else offset
    if is_causal:
        allowed = allowed & (keys <= np.arange(count)[:, None] + offset)
    if mask is not None:
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, len(keys) - mask.shape[-1])]
        if mask.dtype == bool:
            allowed = allowed & padded(mask, widths, False)
        else:
            scores = scores + padded(mask.astype(raw.dtype, copy=False), widths, -np.inf)
    if allowed is not True:
        scores = scores + np.where(allowed, 0, -np.inf).astype(raw.dtype)

    weights = softmax(scores, axis=-1)
    weights[scores.max(-1, initial=-np.inf) == -np.inf] = 0  # a query that may see no key
    y = _grouped_product(weights, v)
    outputs = (y if q.ndim == 4 else _merge_heads(y), k, v, (raw, capped, scores, weights)[qk_matmul_output_mode])
    return outputs[:output_count]


@kernel("RotaryEmbedding", wide=True)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Array:
    source = _by_head(x, num_heads)
    size = rotary_embedding_dim or source.shape[3]
    cos, sin = ((table if positions is None else table[positions])[:, None, :, : size // 2] for table in (cos, sin))
    halves = (slice(0, size, 2), slice(1, size, 2)) if interleaved else (slice(size // 2), slice(size // 2, size))
    real, imaginary = ((..., half) for half in halves)
    result = source.copy(order="K")
    result[real] = source[real] * cos - source[imaginary] * sin
    result[imaginary] = source[real] * sin + source[imaginary] * cos
    return result if x.ndim == 4 else _merge_heads(result)
