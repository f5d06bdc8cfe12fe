"""Random operators. A seed makes a node's stream repeatable, but it is not the stream of any other runtime."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxwright.ir import Array, dtype_of, elem_type_of
from onnxwright.ops.kernels.registry import kernel


@kernel("RandomNormal", "RandomNormalLike")
def normal(
    like: Any = None, *, mean: float, scale: float, generator: Any, shape: Any = None, dtype: int = 0, seed: Any = None
) -> Any:
    values = generator.normal(mean, scale, shape if like is None else like.shape)
    return values.astype(dtype_of(dtype or elem_type_of(like.dtype)))


@kernel("RandomUniform", "RandomUniformLike")
def uniform(
    like: Any = None, *, low: float, high: float, generator: Any, shape: Any = None, dtype: int = 0, seed: Any = None
) -> Any:
    values = generator.uniform(low, high, shape if like is None else like.shape)
    return values.astype(dtype_of(dtype or elem_type_of(like.dtype)))


@kernel("Bernoulli")
def bernoulli(x: Array, *, generator: Any, dtype: int = 0, seed: Any = None) -> Any:
    return (generator.random(x.shape) < x).astype(dtype_of(dtype) if dtype else x.dtype)


@kernel("Multinomial", wide=True)
def multinomial(logits: Array, *, sample_size: int, dtype: int, generator: Any, seed: Any = None) -> Any:
    """The class whose logit is highest after adding Gumbel noise has the wanted distribution."""
    batch, classes = logits.shape
    return (logits[:, None] + generator.gumbel(size=(batch, sample_size, classes))).argmax(2).astype(dtype_of(dtype))


@kernel("Dropout", wide=True)
def dropout(
    x: Array, ratio: Any = None, training: Any = None, *, generator: Any, output_count: int, seed: Any = None
) -> Any:
    if training is None or not training:
        return (x, np.ones(x.shape, bool)) if output_count > 1 else x
    share = 0.5 if ratio is None else float(ratio)
    mask = generator.random(x.shape) >= share
    return x * mask / x.dtype.type(1 - share), mask
