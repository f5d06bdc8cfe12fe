"""What onnxruntime does with several nodes together, when it loads a model with its optimizations on."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import TensorProto

from onnxwright.analysis.forecast import Forecast
from onnxwright.analysis.neighbours import comes_from, is_integer_division, made_by, only_reader
from onnxwright.ir import NEW, Node, Value
from onnxwright.ops.element_types import FLOATS, INTEGERS

_PACKED_WEIGHTS = {"MatMul": 1, "Gemm": 1, "ConvTranspose": 1, "LSTM": 2, "GRU": 2}
"""How many weights follow the first input."""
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


def _gathers_strings(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """Its `Gather` copies only the first string of each row, so one that is right may be wrong on another axis."""
    added = Forecast({old: new}).added if new.id == NEW and old.type.elem_type == TensorProto.STRING else ()
    return "onnxruntime gathers strings wrongly" if any(node.op == "Gather" for node in added) else None


def _shows_target_of_empty_reshape(old: Value, new: Value, opset: int, exact: bool) -> str | None:
    """It refuses a constant -1 beside a size of 0 on loading, and itself writes -1 for a single computed entry."""
    parts = [old] if new.const and old.type.elem_type == TensorProto.INT64 and not old.const else []
    for part in parts:
        for reader in part.uses:
            if reader.op == "Reshape" and reader.inputs[1] is part and 0 in (reader.output.type.shape or ()):
                if part is not old or -1 in (new.type.values or ()):
                    return "onnxruntime could not load a -1 in the target of an empty tensor"
            elif reader.op in ("Concat", "Unsqueeze") and len(parts) < 4 and reader.output.type.values:
                parts.append(reader.output)
    return None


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
        return is_halved and comes_from(curve, "Mul", "Add", "Mul", "Pow")
    last = only_reader(product.output)
    return comes_from(curve, "Div") and (is_halved or (last is not None and last.op == "Mul"))


def _transposes_operand(node: Node) -> bool:
    """A product reads its matrices in either order at no cost."""
    if node.op != "Transpose":
        return False
    rank = len(node.output.type.shape or ())
    swaps_matrices = node.attrs.get("perm") == (*range(rank - 2), rank - 1, rank - 2)
    return swaps_matrices and all(reader.op == "MatMul" for reader in node.output.uses)


VETOES = (
    _gathers_strings,
    _packs_new_constant,
    _makes_zero_divisor,
    _leaves_int8_unquantized,
    _shows_target_of_empty_reshape,
)
FUSIONS = (_ends_formula, _is_curve_of_gelu, _transposes_operand)
