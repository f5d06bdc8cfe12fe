"""Matrix products."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

import numpy as np

from onnxwright.ir import Array, Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, aligned, axis_rule, in_fixed_order, keeps_last, leading
from onnxwright.ops.call import Call, Unknown, common_elem_type
from onnxwright.ops.contents import INT32
from onnxwright.ops.einsum import axis_labels
from onnxwright.ops.kernels import kernel
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.traits import EXPANSIVE, PRODUCTS, QUANTIZED, declare

declare("Det", EXPANSIVE)
declare("Einsum Gemm MatMul", PRODUCTS)
declare("MatMulInteger", QUANTIZED)


# Shapes and axes


def matrix_product(call: Call, a: Shape, b: Shape) -> Shape:
    call.require(a and b, "an operand is a scalar")
    call.require_equal(a[-1], b[-2] if len(b) > 1 else b[0])
    return (*call.broadcast([a[:-2], b[:-2]]), *a[-2:-1], *b[1:][-1:])


@shape_rule("MatMul")
def infer_mat_mul(call: Call) -> Type:
    return tensor_type(common_elem_type(call, call.given), matrix_product(call, call.shape(0), call.shape(1)))


def _factor_axes(call: Call, output: Shape, right: int) -> dict[int, Destinations]:
    """Where the axes of a product's two factors go in the output. Neither factor may be a vector."""
    if len(call.shape(0)) < 2 or len(call.shape(right)) < 2:
        raise Unknown
    a, b = aligned(call, output, 0, right).values()
    return {0: (*a[:-1], None), right: (*b[:-2], None, b[-1])}


@axis_rule("MatMul")
def mat_mul_axes(call: Call, output: Shape) -> Axes:
    if len(call.shape(1)) == 1:
        return in_fixed_order({0: leading(len(output), len(output) + 1)}, rounds=True)
    inputs = _factor_axes(call, output, 1)
    if len(call.shape(1)) == 2:  # Each row is multiplied on its own.
        return Axes(accepts=keeps_last(1), rounds=True, inputs=inputs)
    rows, columns = len(output) - 2, len(output) - 1
    orders = (rows, columns), (columns, rows)  # The transpose of a product is that of the transposes, in reverse.
    return Axes(
        2, accepts=lambda perm: perm[-2:] in orders, swaps=lambda perm: perm[-1] == rows, rounds=True, inputs=inputs
    )


@shape_rule("MatMulInteger")
def infer_mat_mul_integer(call: Call) -> Type:
    return tensor_type(INT32, matrix_product(call, call.shape(0), call.shape(1)))


@axis_rule("MatMulInteger", "QLinearMatMul")
def quantized_product_axes(call: Call, output: Shape) -> Axes | None:
    """Scales and zero points may differ by column, but not by row or by item."""
    right, of_rows = (1, (2,)) if call.op == "MatMulInteger" else (3, (1, 2, 6, 7))
    others = [index for index in range(1, len(call.inputs)) if index != right and call.has(index)]
    if any(call.shape(i) not in ((), (1,)) if i in of_rows else len(call.shape(i)) > 1 for i in others):
        return None
    return in_fixed_order(_factor_axes(call, output, right), mixed=[len(output) - 1])


def gemm_shape(call: Call, a: int, b: int) -> Shape:
    """The product of two inputs, given by index."""
    left = call.shape(a, 2 if call.input(a).shape is None and call.opset < 29 else None)
    right = call.shape(b, 2)[:: -1 if call.attrs.get("transB") else 1]
    call.require(len(left) <= 2 or call.opset >= 29, f"its first input has rank {len(left)}")
    if len(left) == 1 and call.opset < 29:  # onnxruntime takes a vector as a matrix of one row.
        left = (*left, 1) if call.attrs.get("transA") else (1, *left)
    return matrix_product(call, (*left[:-2], *left[-2:][::-1]) if call.attrs.get("transA") else left, right)


@shape_rule("Gemm")
def infer_gemm(call: Call) -> Type:
    return tensor_type(common_elem_type(call, call.given), gemm_shape(call, 0, 1))


@axis_rule("Gemm")
def gemm_axes(call: Call, output: Shape) -> Axes | None:
    a = (None, 0) if call.attrs.get("transA") else (0, None)
    b = (1, None) if call.attrs.get("transB") else (None, 1)
    is_plain = len(call.shape(0)) == 2 and call.opset >= 7
    return in_fixed_order({0: a, 1: b, **aligned(call, output, 2)}, rounds=True) if is_plain else None


@shape_rule("Einsum")
def infer_einsum(call: Call) -> Type:
    left, arrow, right = call.attrs["equation"].replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    call.require(len(terms) == len(call.inputs), f"its equation has {len(terms)} terms for {len(call.inputs)} inputs")
    seen: dict[str, list[Shape]] = {".": []}
    for index, term in enumerate(terms):
        shape = call.shape(index, None if "." in term else len(term))
        spare = len(shape) - len(term) + 1
        call.require(spare >= 0, f"input {index} has rank {len(shape)}, too low for its term")
        for label in term:
            width = spare if label == "." else 1
            seen.setdefault(label, []).append(shape[:width])
            shape = shape[width:]
    sizes = {label: call.broadcast(shapes) for label, shapes in seen.items()}
    # onnx does not broadcast a label: it takes the first size that it meets.
    call.is_contested = any(shapes[:1] == [(1,)] and sizes[label] != (1,) for label, shapes in seen.items())
    if not arrow:
        right = "." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    call.require(sizes.keys() >= set(right), "its output has a label that no input has")
    return tensor_type(call.elem_type, tuple([size for label in right for size in sizes[label]]))


@axis_rule("Einsum")
def einsum_axes(call: Call, output: Shape) -> Axes | None:
    """An axis passes if the output has its label, and no input has that label twice."""
    equation = call.attrs["equation"]
    terms, result = axis_labels(equation, [len(call.shape(index)) for index in range(equation.count(",") + 1)])
    if any(len(set(term)) < len(term) for term in terms):
        return None
    axes = {label: axis for axis, label in enumerate(result)}
    return in_fixed_order({index: list(map(axes.get, term)) for index, term in enumerate(terms)}, rounds=True)


@shape_rule("Det")
def infer_determinant(call: Call) -> Type:
    return tensor_type(call.elem_type, call.shape()[:-2])


# Kernels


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
