"""Matrix products."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array
from onnxwright.ops.kernels.registry import kernel


def for_blas(x: Array) -> Array:
    """NumPy leaves BLAS for a plain loop on matrices with no unit stride, or with a stride of 0 or less."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else x.copy()


@kernel("MatMul", wide=True)
def matmul(a: Array, b: Array) -> Any:
    if a.ndim > 2 and b.ndim == 2:  # one large product in place of one for each batch
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        return matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])
    return np.matmul(for_blas(a), for_blas(b))


@kernel("Gemm", wide=True)
def gemm(a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Any:
    if b.ndim != 2:
        raise ValueError(f"shape {b.shape} is not that of a matrix")
    result = matmul(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        result += c if beta == 1 else (c * beta).astype(result.dtype)
    return result.astype(a.dtype, copy=False)


@kernel("Einsum", wide=True)
def einsum(*operands: Array, equation: str) -> Array:
    # Planning takes longer than a small product does.
    plan = len(operands) > 1 and prod([operand.size for operand in operands]) > 1 << 16
    return np.asarray(np.einsum(equation.replace(" ", ""), *operands, optimize=plan), operands[0].dtype)


def centred(x: Array, zero_point: Array | None, dtype: Any) -> Array:
    result = x.astype(dtype)
    if zero_point is not None and zero_point.any():
        result -= zero_point.astype(dtype)
    return result


def _reach(x: Array, zero_point: Array | None) -> int:
    """A bound on the magnitude of `x - zero_point`."""
    limits = np.iinfo(x.dtype)
    low, high = (0, 0) if zero_point is None else (int(zero_point.min()), int(zero_point.max()))
    return max(int(limits.max) - low, high - int(limits.min))


@kernel("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """BLAS has no integers, but float32 is exact below 2**24: the sum is taken in runs that cannot pass that."""
    if a_zero is not None and a_zero.ndim == 1 and a.ndim > 1:
        a_zero = a_zero[:, None]
    run = (1 << 24) // (_reach(a, a_zero) * _reach(b, b_zero))
    left, total = centred(a, a_zero, np.float32), None
    for start in range(0, max(a.shape[-1], 1), run):
        part = slice(start, start + run)
        right = centred(b[..., part, :] if b.ndim > 1 else b[part], b_zero, np.float32)
        product = np.asarray(matmul(left[..., part], right)).astype(np.int32)
        total = product if total is None else total + product
    return np.asarray(total)
