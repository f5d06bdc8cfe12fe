"""What onnxruntime does with several nodes together, when it loads a model with its optimizations on."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import TensorProto

from onnxwright.analysis.forecast import Forecast
from onnxwright.analysis.neighbours import comes_from, is_integer_division, made_by, only_reader
from onnxwright.errors import UsageError
from onnxwright.ir import NEW, Model, Node, Value
from onnxwright.limits import Limit
from onnxwright.ops.element_types import FLOATS, INTEGERS
from onnxwright.targets.onnxruntime.empty_reshapes import leaves_one_computed_size, shows_target_of_empty_reshape

_PACKED_WEIGHTS = {"MatMul": 1, "Gemm": 1, "ConvTranspose": 1, "LSTM": 2, "GRU": 2}
"""How many weights follow the first input."""
_NEW_KERNELS = {"AveragePool": 19, "Attention": 25}
"""The opsets from which it sums in another order."""
QUANTIZED_THROUGH = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def _packs_new_constant(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It rearranges the constant float weight of a product ahead of time, and then sums in another order."""
    if not (exact and new.const and not old.const and old.elem_type in FLOATS):
        return None
    is_weight = any(old in reader.inputs[1 : _PACKED_WEIGHTS.get(reader.op, 0) + 1] for reader in old.uses)
    return "onnxruntime would sum a product with a constant in another order" if is_weight else None


def _makes_zero_divisor(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It refuses a constant integer divisor of 0 on loading, even in a branch that never runs."""
    if new.const is None or old.const is not None or new.const.elem_type not in INTEGERS:
        return None
    divides = any(is_integer_division(reader) and reader.inputs[1] is old for reader in old.uses)
    return "onnxruntime could not load a divisor of 0" if divides and not new.const.array().all() else None


def moves_dequantized_int8(node: Node) -> bool:
    """Unless the result of such a node is quantized right after, it adds a quantization there.

    From opset 21 on, it then fails to load what it has made.
    """
    source = made_by(node.input(0), "DequantizeLinear") if node.op in QUANTIZED_THROUGH else None
    return source is not None and any(value.type.elem_type == TensorProto.INT8 for value in source.operands)


def _leaves_int8_unquantized(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    node = new.producer if opset >= 21 else None
    readers: Iterable[Node] = old.uses
    while node is not None and node.id == NEW and (x := node.input(0)) is not None:
        if moves_dequantized_int8(node) and any(reader.op != "QuantizeLinear" for reader in readers):
            return "onnxruntime could not load a new view of dequantized data"
        readers = [node]
        node = x.producer
    return None


def _is_moved_dequantized(value: Value | None) -> bool:
    node = made_by(value, *QUANTIZED_THROUGH)
    while node and (earlier := made_by(node.input(0), *QUANTIZED_THROUGH)):
        node = earlier
    return node is not None and made_by(node.input(0), "DequantizeLinear") is not None


def _captures_moved_dequantized(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It adds a quantization after such a value, and crashes if a subgraph reads the value."""
    is_captured = any(reader.graph is not new.graph for reader in old.uses)
    crashes = is_captured and _is_moved_dequantized(new) and not _is_moved_dequantized(old)
    return "onnxruntime could not load a subgraph that reads a view of dequantized data" if crashes else None


def _gathers_strings(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """Its `Gather` copies only the first string of each row, so one that is right may be wrong on another axis."""
    added = Forecast({old: new}).added if new.id == NEW and old.type.elem_type == TensorProto.STRING else ()
    return "onnxruntime gathers strings wrongly" if any(node.op == "Gather" for node in added) else None


def _has_cast_batches(value: Value) -> bool:
    """Whether a `Transpose` moves its first axis among the last two, and is cast, by a node or by the runtime."""
    cast = made_by(value, "Cast")
    node = made_by(cast.inputs[0] if cast else value, "Transpose")
    if node is None or not (cast or value.type.elem_type == TensorProto.FLOAT16):
        return False
    perm = node.attrs.get("perm", ())
    return len(perm) > 2 and perm[:-2] == tuple(range(1, len(perm) - 1))


def crashes_in_fusion(product: Node) -> bool:
    """It begins to fuse such an operand into a `MatMul`, gives up halfway if the ranks differ, and crashes."""
    a, b = product.operands
    return (_has_cast_batches(a) or _has_cast_batches(b)) and len(a.type.shape or ()) != len(b.type.shape or ())


def _parts_ranks(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    before, after = made_by(old, "MatMul"), made_by(new, "MatMul")
    crashes = before and after and crashes_in_fusion(after) and not crashes_in_fusion(before)
    return "onnxruntime could not load the product" if crashes else None


def _makes_empty_operand(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """Release 1.23 takes an empty constant for a neutral one, and drops the node that reads it."""
    is_new = new.const is not None and old.const is None and 0 in new.const.shape
    is_operand = is_new and any(reader.op in ("Add", "Sub", "Mul", "Div") for reader in old.uses)
    return "onnxruntime would drop arithmetic with an empty constant" if is_operand else None


def _miscounts_padding(node: Node, opset: int) -> str | None:
    """From opset 19 on, release 1.23 divides by a wrong count at the far edges."""
    is_uneven = node.attrs.get("ceil_mode") or len(set(node.attrs.get("pads", ()))) > 1
    is_wrong = opset >= 19 and node.attrs.get("count_include_pad") and is_uneven
    return "an AveragePool that counts uneven padding" if is_wrong else None


def require_same_kernels(model: Model, old_opset: int) -> None:
    """For an exact result, whose bits are those of this runtime."""
    low, high = sorted((old_opset, model.opset))
    for node in model.graph.all_nodes() if low < high else ():
        if low < _NEW_KERNELS.get(node.op, 0) <= high:
            raise UsageError(
                f"an exact result cannot have opset {model.opset}: onnxruntime rounds the {node} "
                f"differently before and from opset {_NEW_KERNELS[node.op]}"
            )


def _ends_formula(node: Node) -> bool:
    """The gain or bias of a written-out normalization, or the last factor of Gelu.

    Without that node the formula no longer runs as one kernel, which costs more than the node does.
    """
    if node.op == "Add":
        return comes_from(node, "Mul", "Div", "Sqrt")
    return node.op == "Mul" and (comes_from(node, "Div", "Sqrt") or comes_from(node, "Mul", "Add", "Erf"))


def _is_curve_of_gelu(curve: Node) -> bool:
    """An `Erf` or `Tanh` among nodes that are arranged as it expects Gelu to be, whatever their constants."""
    gate = only_reader(curve.output) if curve.op in ("Erf", "Tanh") else None
    product = gate and gate.op == "Add" and only_reader(gate.output)
    if not product or any(value and value.const for value in product.inputs):
        return False
    is_halved = comes_from(product, "Mul")
    if curve.op == "Tanh":
        return is_halved and (comes_from(curve, "Mul", "Add", "Mul", "Pow") or _has_factored_cubic(curve))
    last = only_reader(product.output)
    return comes_from(curve, "Div") and (is_halved or (last is not None and last.op == "Mul"))


def _has_factored_cubic(curve: Node) -> bool:
    """Whether the argument is arranged as `(x * a) * (x * b * x + 1)`."""
    argument = made_by(curve.operand(), "Mul")
    return argument is not None and comes_from(argument, "Mul") and comes_from(argument, "Add", "Mul", "Mul")


def _transposes_operand(node: Node) -> bool:
    """A product reads its matrices in either order at no cost."""
    if node.op != "Transpose":
        return False
    rank = len(node.output.type.shape or ())
    swaps_matrices = node.attrs.get("perm") == (*range(rank - 2), rank - 1, rank - 2)
    return swaps_matrices and all(reader.op == "MatMul" for reader in node.output.uses)


AVOIDS = (Limit(frozenset({"AveragePool"}), test=_miscounts_padding),)
VETOES = (
    _gathers_strings,
    _packs_new_constant,
    _makes_zero_divisor,
    _leaves_int8_unquantized,
    _captures_moved_dequantized,
    shows_target_of_empty_reshape,
    leaves_one_computed_size,
    _parts_ranks,
    _makes_empty_operand,
)
FUSIONS = (_ends_formula, _is_curve_of_gelu, _transposes_operand)
