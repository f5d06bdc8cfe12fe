"""Matrix products, convolutions and pools."""

from __future__ import annotations

from onnxwright.dim import product
from onnxwright.ir import Node, Value
from onnxwright.ops.einsum import axis_labels
from onnxwright.rewrite import Draft, require
from onnxwright.rules.lowering.decomposition import decomposes

_Term = tuple[Value, list[str]]
"""A tensor with an index for each axis."""


@decomposes("Gemm", rounds=True)
def _gemm(op: Draft, node: Node, a: Value, b: Value, bias: Value | None = None) -> Value | None:
    if (a.rank, b.rank) != (2, 2):
        return None

    def scaled(value: Value, name: str) -> Value:
        return value if op.get(node, name) == 1 else op.Mul(value, op.get(node, name))

    a, b = (op.Transpose(x, perm=[1, 0]) if op.get(node, flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    y = scaled(op.MatMul(a, b), "alpha")
    return op.Add(y, scaled(bias, "beta")) if bias and op.get(node, "beta") else y


@decomposes("Add")
def _bias_as_vector(op: Draft, node: Node, a: Value, b: Value) -> Value | None:
    x, bias = (b, a) if a.const else (a, b)
    is_row = bias.const is not None and 1 < bias.rank <= x.rank and set(bias.shape[:-1]) == {1}
    return op.Add(x, op.Reshape(bias, [-1])) if is_row else None


@decomposes("Conv", "ConvTranspose")
def _with_kernel_shape(op: Draft, node: Node, x: Value, weights: Value, *_: Value | None) -> Value | None:
    is_missing = "kernel_shape" not in node.attrs and all(isinstance(size, int) for size in weights.shape)
    return op.rebuild(node, *node.inputs, kernel_shape=weights.shape[2:]) if is_missing else None


@decomposes("Conv", "AveragePool", rounds=True)
def _padded_first(op: Draft, node: Node, x: Value, *others: Value | None) -> Value | None:
    pads, count = node.attrs.get("pads", ()), x.rank - 2
    if not any(pads) or (node.op != "Conv" and (op.get(node, "ceil_mode") or not op.get(node, "count_include_pad"))):
        return None
    return op.rebuild(node, op.Pad(x, pads=[0, 0, *pads[:count], 0, 0, *pads[count:]]), *others, pads=None)


@decomposes("Einsum", rounds=True)
def _einsum(op: Draft, node: Node, *operands: Value) -> Value:
    """The operands are multiplied from left to right. An index is summed once no later one, nor the result, has it."""
    labels, result = axis_labels(node.attrs["equation"], [x.rank for x in operands])
    terms = list(zip(operands, labels))
    require(all(len(set(indices)) == len(indices) for _, indices in terms), "it takes a diagonal")
    total, *rest = terms
    while rest:
        term, *rest = rest
        total = _product(op, total, term, {*result, *[index for _, indices in rest for index in indices]})
    return _arranged(op, _summed(op, total, set(result)), result)


def _summed(op: Draft, term: _Term, kept: set[str]) -> _Term:
    x, indices = term
    axes = [axis for axis, index in enumerate(indices) if index not in kept]
    return (op.ReduceSum(x, axes=axes, keepdims=0), [index for index in indices if index in kept]) if axes else term


def _arranged(op: Draft, term: _Term, order: list[str]) -> Value:
    x, indices = term
    return x if order == indices else op.Transpose(x, perm=list(map(indices.index, order)))


def _product(op: Draft, left: _Term, right: _Term, kept: set[str]) -> _Term:
    left = _summed(op, left, kept.union(right[1]))
    right = _summed(op, right, kept.union(left[1]))
    batch, inner = ([i for i in left[1] if i in right[1] and (i in kept) == is_kept] for is_kept in (True, False))
    rows, columns = ([index for index in own[1] if index not in batch + inner] for own in (left, right))
    a, b = _arranged(op, left, batch + rows + inner), _arranged(op, right, batch + inner + columns)
    first, middle, last = len(batch), len(batch + rows), len(batch + inner)
    require(a.shape[middle:] == b.shape[first:last], "a summed axis may be broadcast")
    y = op.MatMul(
        op.view(a, (*a.shape[:first], product(a.shape[first:middle]), product(a.shape[middle:]))),
        op.view(b, (*b.shape[:first], product(b.shape[first:last]), product(b.shape[last:]))),
    )
    return op.view(y, (*y.shape[:first], *a.shape[first:middle], *b.shape[last:]), a, b), batch + rows + columns
