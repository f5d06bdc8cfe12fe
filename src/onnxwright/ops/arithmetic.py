"""How many operations a node performs, from the shapes of its tensors. A multiply-add counts as two."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from onnxwright.dim import Dim, product
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.einsum import axis_labels
from onnxwright.ops.traits import ARG_REDUCTIONS, MOVES_DATA, POOLS, REDUCTIONS

ShapeOf: TypeAlias = Callable[[Value], Shape]
_Count: TypeAlias = Callable[[Node, ShapeOf], Dim]

_COPIES = MOVES_DATA | {"ConstantOfShape", "Pad", "ScatterElements", "ScatterND", "Shape", "Size", "Trilu"}
_COPIES |= {"GatherBlockQuantized", "ReorderInput", "ReorderOutput"}


def operations(node: Node, shape_of: ShapeOf = lambda value: value.shape) -> Dim:
    """Products are counted exactly. Other operators count one for each element that they compute or reduce.

    Operators go by their names without the domain, since runtimes' own variants do the same arithmetic. Raises
    `Declined` where a shape is not known.
    """
    if is_product(node):
        return 2 * _MULTIPLY_ADDS[node.op_type](node, shape_of)
    if only_copies(node):
        return 0
    if node.op_type in POOLS and "kernel_shape" in node.attrs:
        return product(shape_of(node.output)) * product(node.attrs["kernel_shape"])
    reads_all = node.op_type in POOLS | REDUCTIONS | ARG_REDUCTIONS | {"TopK"}
    return product(shape_of(node.operand() if reads_all else node.output))


def is_product(node: Node) -> bool:
    return node.op_type in _MULTIPLY_ADDS


def is_convolution(node: Node) -> bool:
    return is_product(node) and "Conv" in node.op_type


def only_copies(node: Node) -> bool:
    return node.op_type in _COPIES


def _matrix_product(node: Node, shape_of: ShapeOf) -> Dim:
    """Each element of the result is a sum along one axis of the first operand."""
    axes = shape_of(node.operand())
    if node.attrs.get("transBatchA"):
        axes = (*axes[1:-1], axes[0], axes[-1])
    return product(shape_of(node.output)) * axes[-2 if node.attrs.get("transA") and len(axes) > 1 else -1]


def _convolution(node: Node, shape_of: ShapeOf) -> Dim:
    """Each element of the result is multiplied by one filter. In a transposed convolution, each input element is."""
    weights = shape_of(node.operand(3 if node.op_type == "QLinearConv" else 1))
    elements = shape_of(node.operand() if node.op_type == "ConvTranspose" else node.output)
    return product(elements) * product(weights[1:])


def _recurrence(node: Node, shape_of: ShapeOf) -> Dim:
    """Each time step of each item is multiplied by all the weights."""
    return product(shape_of(node.operand())[:2]) * sum(product(shape_of(node.operand(index))) for index in (1, 2))


def _einsum(node: Node, shape_of: ShapeOf) -> Dim:
    """There is one multiply-add for each combination of the labels."""
    shapes = list(map(shape_of, node.operands))
    terms, _ = axis_labels(node.attrs["equation"], list(map(len, shapes)))
    sizes = {label: size for term, shape in zip(terms, shapes) for label, size in zip(term, shape) if size != 1}
    return product(list(sizes.values()))


def _attention(node: Node, shape_of: ShapeOf) -> Dim:
    """Counts each query with each key, and each weight with each value. Masked positions are counted too."""
    result = product(shape_of(node.output))
    if node.domain and node.op_type == "Attention":  # This one also makes its queries, keys and values.
        batch, length, _ = shape_of(node.operand())
        return batch * length * product(shape_of(node.operand(1))) + 2 * result * length
    cache = node.outputs[1] if len(node.outputs) > 1 else None
    keys = shape_of(cache or node.input(1) or node.output)[-2]
    return keys * (result + (result if node.domain else product(shape_of(node.operand()))))


def _each(names: str, count: _Count) -> dict[str, _Count]:
    return dict.fromkeys(names.split(), count)


_MULTIPLY_ADDS = {
    **_each("Gemm MatMul MatMulInteger QLinearMatMul", _matrix_product),
    **_each("DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat MatMulNBits QGemm", _matrix_product),
    **_each("Conv ConvInteger ConvTranspose DeformConv FusedConv QLinearConv", _convolution),
    **_each("DynamicQuantizeLSTM GRU LSTM RNN", _recurrence),
    **_each("Attention GroupQueryAttention MultiHeadAttention", _attention),
    "Einsum": _einsum,
}
