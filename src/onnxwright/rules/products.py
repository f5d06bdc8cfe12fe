"""Brings matrix products to the form that takes the fewest nodes: `MatMul` or `Gemm`."""

from __future__ import annotations

from math import prod

from onnxwright.analysis.affine import Affine
from onnxwright.analysis.neighbours import is_dequantized
from onnxwright.ops.element_types import IEEE_FLOATS
from onnxwright.rewrite import Draft, Node, Value, pattern, require
from onnxwright.rewrite.views import require_view
from onnxwright.rewrite.weights import apply_affine, require_constant
from onnxwright.rules.views import VIEW


@pattern("(product := a @ b) + z", "(product := Gemm(a, b, bias, ...)) + z", opset=7, rounds=True)
def fuse_gemm(op: Draft, root: Node, product: Node, a: Value, b: Value, z: Value, bias: Value | None) -> Value | None:
    """a @ b + z = Gemm(a, b, z) on matrices, and likewise for a Gemm that has no bias"""
    if a.rank != 2 or b.rank != 2 or bias is not None or z is product.output:
        return None
    require(not is_dequantized(b), "runtimes look for a MatMul with quantized weights")
    require(root.output.shape == product.output.shape, "the addend enlarges the result")
    shape = product.output.shape
    require(all(size in (1, full) for size, full in zip(z.shape[::-1], shape[::-1])), "the addend may not fit")
    if z.const is not None and z.shape == (1, shape[1]):  # Some converters need the bias as a vector.
        z = op.Reshape(z, [-1])
    return op.Gemm(a, b, z, **{**product.attrs, "beta": None})


@pattern(
    f"{VIEW}(product := (MatMul | Gemm)(rows := {VIEW}(x, ...), w, bias, ...), ...)",
    shared=("rows",),
    opset=7,
    rounds=True,
)
def unflatten_product(
    op: Draft, root: Node, product: Node, rows: Value, x: Value, w: Value, bias: Value | None
) -> Value | None:
    """view(view(x) @ w + b) = x @ w + b, where the views only regroup the rows"""
    if w.rank != 2 or not x.rank:
        return None
    groups = root.output.shape[:-1]
    is_as_before = x.shape[: len(groups)] == groups and root.output.shape[-1:] == product.output.shape[-1:]
    require(is_as_before and (groups or x.rank == 1), "the rows are not grouped as before")
    require(x.rank == len(groups) + 1 or len(rows.uses) == 1, "it would take a second view")
    require(prod(x.shape[len(groups) :]) == rows.shape[-1], "the rows are not grouped as before")
    x = require_view(op, x, (*groups, rows.shape[-1]))  # It joins attention heads, for instance.
    if product.op == "MatMul":  # A runtime flattens the rows itself, so each sum stays as it was.
        op.same_arithmetic = True
        return op.rebuild(product, x, w)
    require(x.elem_type in IEEE_FLOATS, "alpha and beta cannot move into such weights")
    require(w.const and not op.get(product, "transA"), "the first operand is transposed, or the second not constant")
    w = apply_affine(
        op, require_constant(op.Transpose(w)) if op.get(product, "transB") else w, Affine.of(op.get(product, "alpha"))
    )
    if bias is None or not op.get(product, "beta"):
        return op.MatMul(x, w)
    require(bias.const and set(bias.shape[:-1]) <= {1} and bias.rank <= x.rank, "the bias is not one constant row")
    return op.Add(op.MatMul(x, w), apply_affine(op, bias, Affine.of(op.get(product, "beta"))))


@pattern("Einsum(a, b, equation=equation)", opset=12, rounds=True)
def einsum_as_matmul(op: Draft, root: Node, a: Value, b: Value, equation: str) -> Value:
    """Einsum("bij,bjk->bik", a, b) = a @ b, where no operand needs a transpose at run time

    More runtimes have `MatMul`, and they fuse and quantize it.
    """
    operands, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    left, _, right = operands.partition(",")
    require(arrow and a.elem_type in IEEE_FLOATS, "the result is implicit, or not of floats")
    require(all(len(set(term)) == len(term) for term in (left, right, result)), "an index is repeated")
    summed, columns = left[-1:], result[-1:]
    require(summed.isalpha() and columns.isalpha() and summed not in result, "it does not sum over the last axis")
    require(result == left[:-1] + columns and columns not in left, "the result is in another order")
    batch = "".join(index for index in left[:-1] if index in right)
    require(not batch or (batch == left[:-2] and left[-2] != "."), "the batch axes do not line up")
    wanted = batch + summed + columns
    if right != wanted:
        require(sorted(right) == sorted(wanted) and "." not in right and b.const, "an operand needs a transpose")
        b = require_constant(op.Transpose(b, perm=[right.index(index) for index in wanted]))
    require(a.shape[-1] == b.shape[-2], "the summed axis may be broadcast")
    return op.MatMul(a, b)
