"""Merges the products of one input with several weights, such as attention's queries, keys and values."""

from __future__ import annotations

from collections.abc import Sequence

from onnxwright.analysis.neighbours import made_by, only_reader, other_operand
from onnxwright.dim import product, terms
from onnxwright.ops.element_types import FLOATS
from onnxwright.rewrite import Const, Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.weights import require_constant

_MAX_READERS = 16


def _is_sibling(node: Node, root: Node) -> bool:
    weights = node.input(1)
    if node.op != root.op or node.graph is not root.graph or weights is None or weights.const is None:
        return False
    same_input = node.inputs[0] is root.inputs[0] and node.input(2) is root.input(2)
    return same_input and len(weights.const.shape) == 2 and (weights.const.is_small or len(weights.uses) == 1)


def _joined(op: Draft, operands: Sequence[Value | None], widths: Sequence[int]) -> Value | None:
    """Joins the products' biases, scales or zero points into one for all columns. An omitted one counts as zeros."""
    given = [value for value in operands if value]
    if len(set(operands)) == 1 and given[0].shape == ():
        return given[0]
    if all(value.const for value in given):
        if any(value and value.shape not in ((), (1,), (width,)) for value, width in zip(operands, widths)):
            return None
        parts = [value or op.constant(0, given[0].elem_type) for value in operands]
        rows = [part if part.shape == (width,) else op.Expand(part, [width]) for part, width in zip(parts, widths)]
        return require_constant(op.Concat(*rows, axis=0))
    # A quantized product is scaled by the input's one scale times each weight's own.
    products = [node for value in operands if (node := made_by(value, "Mul")) and len(node.output.uses) == 1]
    if len(products) < len(operands) or len({node.inputs[0] for node in products}) != 1:
        return None
    common, own = products[0].inputs[0], [node.inputs[1] for node in products]
    is_scaled = common is not None and common.shape == () and all(value and value.const for value in own)
    return op.Mul(common, joined) if is_scaled and (joined := _joined(op, own, widths)) else None


def _merge_readers(op: Draft, whole: Value, ends: list[Value], widths: list[int]) -> tuple[Value, list[Value]] | None:
    """If one element-wise operator follows every product, applies it to `whole`. Also returns the values replaced."""
    readers = list(map(only_reader, ends))
    biases = [node if node and node.op == "Add" and (c := other_operand(node, end)) and c.const else None
              for node, end in zip(readers, ends)]  # fmt: skip
    if sum(map(bool, biases)) > 1:
        readers = biases
    elif not all(
        node and readers[0] and (node.op, node.attrs) == (readers[0].op, readers[0].attrs) for node in readers
    ):
        return None
    first = next(filter(None, readers))
    results = [node.output if node else end for node, end in zip(readers, ends)]
    if first.op not in ("Add", "Cast", "Mul") or any(new.shape != old.shape for new, old in zip(results, ends)):
        return None
    if first.op == "Cast":
        return (
            (op.rebuild(first, whole), results)
            if first.attrs["to"] in FLOATS and op.supports("Split", first.attrs["to"])
            else None
        )
    operand = _joined(op, [node and other_operand(node, end) for node, end in zip(readers, ends)], widths)
    return operand and (op.rebuild(first, whole, operand), results)


def _following_ops(node: Node) -> list[str]:
    """The next few operators after a node. Sorting by them puts products that are treated alike side by side."""
    ops: list[str] = []
    while len(ops) < 5 and node.outputs[0] and (reader := only_reader(node.output)):
        node = reader
        ops += [node.op] * (node.op != "Add")
    return ops


def _may_be_few_rows(op: Draft, x: Value) -> bool:
    """A batch or a sequence may be short, but a size that is computed from an image's sides seldom is."""
    return all(
        count <= op.target.costs.few_rows and len(factors) <= 2 and not any(factor.operands for factor in factors)
        for factors, count in terms(product(x.shape[:-1]))
    )


@pattern("(MatMul | MatMulInteger)(x, w, ...)", opset=7, rounds=True, stage=Stage.LATE)
def merge_sibling_products(op: Draft, root: Node, x: Value, w: Const) -> dict[Value, Value] | None:
    """x @ u + a, x @ v + b, x @ w + c = Split(x @ Concat(u, v, w) + Concat(a, b, c))

    One large product is faster than several small ones, but the `Split` copies its result. So just two products are
    merged only if they become attention heads, and products with few terms only if they may have few rows.
    """
    if not 1 < len(x.uses) <= _MAX_READERS or not _is_sibling(root, root):
        return None
    siblings = [node for node in x.uses if _is_sibling(node, root)]
    if len(siblings) < 2:
        return None
    followers = {node: _following_ops(node) for node in siblings}
    siblings.sort(key=lambda node: (followers[node], node.position))
    are_heads = all(ops[:2] == ["Reshape", "Transpose"] for ops in followers.values())
    require(len(siblings) > 2 or are_heads, "two products are as few nodes as one and a Split")
    require(
        _may_be_few_rows(op, x) or op.proves_ge(w.shape[0], op.target.costs.long_sum),
        "the copy would cost more than it saves",
    )
    ends = [node.output for node in siblings]
    op.same_arithmetic = root.op == "MatMulInteger"
    widths = [size for end in ends if isinstance(size := end.shape[-1], int) and size]
    require(len(widths) == len(ends), "a product has no columns")
    inputs = [x, require_constant(op.Concat(*[node.inputs[1] for node in siblings], axis=1)), root.input(2)]
    if any(zero_points := [node.input(3) for node in siblings]):
        inputs.append(_joined(op, zero_points, widths))
        require(inputs[-1], "the zero points are not constant")
    whole = op.rebuild(siblings[0], *inputs)
    while merged := _merge_readers(op, whole, ends, widths):
        whole, ends = merged
    return dict(zip(ends, op.Split(whole, split=widths, axis=whole.rank - 1, outputs=len(ends))))
