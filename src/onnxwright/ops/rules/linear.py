"""Matrix products, and quantization."""

from __future__ import annotations

from collections import Counter

from onnxwright.ir import Shape, Type, tensor_type
from onnxwright.ops.axes import Axes, Destinations, aligned, axis_rule, in_fixed_order, keeps_last, leading
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.contents import FLOAT, INT32, UINT8
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.rules.elementwise import common_elem_type, same_shape


def matrix_product(call: Call, a: Shape, b: Shape) -> Shape:
    call.require(a and b, "an operand is a scalar")
    call.require_equal(a[-1], b[-2] if len(b) > 1 else b[0])
    return (*call.broadcast([a[:-2], b[:-2]]), *a[-2:-1], *b[1:][-1:])


@shape_rule("MatMul")
def mat_mul(call: Call) -> Type:
    return tensor_type(common_elem_type(call, call.given), matrix_product(call, call.shape(0), call.shape(1)))


def _factor_axes(call: Call, output: Shape, right: int) -> dict[int, Destinations]:
    """Those of the first input, and of the one by which it is multiplied. Neither may be a vector."""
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
def mat_mul_integer(call: Call) -> Type:
    return tensor_type(INT32, matrix_product(call, call.shape(0), call.shape(1)))


@shape_rule("QLinearMatMul")
def quantized_mat_mul(call: Call) -> Type:
    return tensor_type(call.input(7).elem_type, matrix_product(call, call.shape(0), call.shape(3)))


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
    if len(left) == 1 and call.opset < 29:  # onnxruntime takes a vector as a matrix of one row.
        left = (*left, 1) if call.attrs.get("transA") else (1, *left)
    return matrix_product(call, (*left[:-2], *left[-2:][::-1]) if call.attrs.get("transA") else left, right)


@shape_rule("Gemm")
def gemm(call: Call) -> Type:
    return tensor_type(common_elem_type(call, call.given), gemm_shape(call, 0, 1))


@axis_rule("Gemm")
def gemm_axes(call: Call, output: Shape) -> Axes | None:
    a = (None, 0) if call.attrs.get("transA") else (0, None)
    b = (1, None) if call.attrs.get("transB") else (None, 1)
    is_plain = len(call.shape(0)) == 2 and call.opset >= 7
    return in_fixed_order({0: a, 1: b, **aligned(call, output, 2)}, rounds=True) if is_plain else None


@shape_rule("Einsum")
def einsum(call: Call) -> Type:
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
    """An axis passes if the output has its label, and no input has that twice."""
    left, arrow, right = call.attrs["equation"].replace(" ", "").replace("...", ".").partition("->")

    def labels(term: str, rank: int) -> list[str | int]:
        before, dots, after = term.partition(".")
        return [*before, *(range(len(term) - 1 - rank, 0) if dots else ()), *after]

    terms = [labels(term, len(call.shape(index))) for index, term in enumerate(left.split(","))]
    if not arrow or any(len(set(term)) < len(term) for term in terms):
        return None
    axes = {label: axis for axis, label in enumerate(labels(right, len(output)))}
    return in_fixed_order({index: list(map(axes.get, term)) for index, term in enumerate(terms)}, rounds=True)


@shape_rule("Det")
def determinant(call: Call) -> Type:
    return tensor_type(call.elem_type, call.shape()[:-2])


@shape_rule("QuantizeLinear")
def quantize(call: Call) -> Type:
    return same_shape(call, call.input(2).elem_type if call.has(2) else call.attrs.get("output_dtype") or UINT8)


@shape_rule("DequantizeLinear")
def dequantize(call: Call) -> Type:
    return same_shape(call, call.attrs.get("output_dtype") or call.input(1).elem_type)


@axis_rule("QuantizeLinear", "DequantizeLinear")
def quantization_axes(call: Call, output: Shape) -> Axes | None:
    if call.attrs.get("block_size"):  # Runtimes choose their kernels by the axis of the blocks.
        return None
    if call.shape(1) in ((), (1,)):
        return Axes()
    axis = call.axis(call.attrs.get("axis", 1), len(output))
    scales = {index: (axis,) for index in (1, 2) if call.has(index)}
    return Axes(naming={"axis": axis}, inputs=scales) if call.opset >= 13 else None


@shape_rule("DynamicQuantizeLinear")
def dynamic_quantize(call: Call) -> list[Type]:
    return [same_shape(call, UINT8), tensor_type(FLOAT, ()), tensor_type(UINT8, ())]
