"""Products of one input with several weights, such as the queries, keys and values of attention, as one product."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np

from onnxwright.ir import dtype_of
from onnxwright.patterns.algebra.guards import made_by, only_reader
from onnxwright.patterns.algebra.maps import folded
from onnxwright.rewrite import Const, Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import constant_view

_MAX_READERS = 16
_MANY_ROWS = 512
_LONG_SUM = 256


def _is_sibling(node: Node, root: Node) -> bool:
    weights = node.input(1)
    if node.op != root.op or node.graph is not root.graph or weights is None or weights.const is None:
        return False
    same_input = node.inputs[0] is root.inputs[0] and node.input(2) is root.input(2)
    return same_input and len(weights.const.shape) == 2 and (weights.const.is_small or len(weights.uses) == 1)


def _joined(op: Draft, operands: Sequence[Value | None], widths: Sequence[int]) -> Value | None:
    """One operand for all the columns, from one for each product's. An omitted one counts as zeros."""
    given = [value for value in operands if value]
    if all(value.const for value in given):
        if any(value and value.shape not in ((), (1,), (width,)) for value, width in zip(operands, widths)):
            return None
        zero = op.constant(np.zeros((), dtype_of(given[0].elem_type)))
        return folded(op.Concat(*[op.Expand(value or zero, [width]) for value, width in zip(operands, widths)], axis=0))
    # A quantized product is scaled by the input's one scale times each weight's own.
    products = [node for value in operands if (node := made_by(value, "Mul")) and len(node.output.uses) == 1]
    if len(products) < len(operands) or len({node.inputs[0] for node in products}) != 1:
        return None
    common, own = products[0].inputs[0], [node.inputs[1] for node in products]
    is_scaled = common is not None and common.shape == () and all(value and value.const for value in own)
    return op.Mul(common, joined) if is_scaled and (joined := _joined(op, own, widths)) else None


def _other_operand(node: Node, value: Value) -> Value | None:
    return node.inputs[node.inputs[0] is value]


def _merge_readers(op: Draft, whole: Value, ends: list[Value], widths: list[int]) -> tuple[Value, list[Value]] | None:
    """If the same element-wise operator follows each piece: that on the whole, and the pieces that it stands for."""
    readers = list(map(only_reader, ends))
    biases = [node if node and node.op == "Add" and (c := _other_operand(node, end)) and c.const else None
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
        return op.rebuild(first, whole), results
    operand = _joined(op, [node and _other_operand(node, end) for node, end in zip(readers, ends)], widths)
    return operand and (op.rebuild(first, whole, operand), results)


def _sequel(node: Node) -> list[str]:
    """The operators that follow in a straight line. Sorting by it puts products that are treated alike side by side."""
    ops: list[str] = []
    while len(ops) < 5 and node.outputs[0] and (reader := only_reader(node.output)):
        node = reader
        ops += [node.op] * (node.op != "Add")
    return ops


@pattern("(MatMul | MatMulInteger)(x, w, ...)", opset=7, rounds=True, stage=Stage.LATE)
def merge_sibling_products(op: Draft, root: Node, x: Value, w: Const) -> dict[Value, Value] | None:
    """x @ u + a, x @ v + b, x @ w + c = Split(x @ Concat(u, v, w) + Concat(a, b, c))

    The `Split` copies the result, so a mere pair is merged only where its pieces become attention heads, and a short
    sum only where the rows are not known to be many.
    """
    if not 1 < len(x.uses) <= _MAX_READERS or not _is_sibling(root, root):
        return None
    siblings = [node for node in x.uses if _is_sibling(node, root)]
    if len(siblings) < 2:
        return None
    siblings.sort(key=lambda node: (_sequel(node), node.order()))
    are_heads = all(_sequel(node)[:2] == ["Reshape", "Transpose"] for node in siblings)
    require(len(siblings) > 2 or are_heads, "two products are as few nodes as one and a Split")
    rows = prod(size for size in x.shape[:-1] if isinstance(size, int))
    require(rows <= _MANY_ROWS or op.proves_ge(w.shape[0], _LONG_SUM), "the copy would cost more than it saves")
    ends = [node.output for node in siblings]
    widths = [size for end in ends if isinstance(size := end.shape[-1], int) and size]
    require(len(widths) == len(ends), "a product has no columns")
    inputs = [x, folded(op.Concat(*[node.inputs[1] for node in siblings], axis=1)), root.input(2)]
    if any(zero_points := [node.input(3) for node in siblings]):
        inputs.append(_joined(op, zero_points, widths))
        require(inputs[-1], "the zero points are not constant")
    whole = op.rebuild(siblings[0], *inputs)
    while merged := _merge_readers(op, whole, ends, widths):
        whole, ends = merged
    return dict(zip(ends, op.Split(whole, split=widths, axis=whole.rank - 1, outputs=len(ends))))


def _pieces(split: Node, axis: int) -> tuple[list[Value], list[int]]:
    """The outputs and their sizes."""
    pieces = [piece for piece in split.outputs if piece]
    sizes = [size for piece in pieces if isinstance(size := piece.shape[axis], int) and size]
    require(len(sizes) == len(split.outputs) > 1, "a piece is omitted, empty or of unknown size")
    return pieces, sizes


def _readers(split: Node, op_type: str) -> list[Node]:
    """The one reader of each piece, if they are all of this operator."""
    nodes = [piece and only_reader(piece) for piece in split.outputs]
    found = [
        node for node, piece in zip(nodes, split.outputs) if node and node.op == op_type and node.inputs[0] is piece
    ]
    return found if len(found) == len(nodes) > 1 else []


@pattern("Split(x, ..., axis=axis)", opset=7, stage=Stage.LATE)
def reshape_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """Reshape(piece) for each piece of Split(x) = Split(Reshape(x)), where they all cut the axis into heads of one size"""
    heads = [node.output for node in _readers(root, "Reshape")]
    if not heads or any(value.rank != x.rank + 1 for value in heads):
        return None
    _, sizes = _pieces(root, axis)
    before, size, after = x.shape[:axis], heads[0].shape[axis + 1], x.shape[axis + 1 :]
    if not isinstance(size, int) or not size:
        return None
    counts = [width // size for width in sizes]
    alike = all(value.shape == (*before, count, size, *after) for value, count in zip(heads, counts))
    require(alike, "the pieces are cut differently")
    whole = constant_view(op, x, (*before, sum(counts), size, *after))
    return whole and dict(zip(heads, op.Split(whole, split=counts, axis=axis, outputs=len(heads))))


@pattern("Split(x, ..., axis=axis)", opset=7, stage=Stage.LATE)
def transpose_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """Transpose(piece) for each piece of Split(x) = Split(Transpose(x))

    Keys may also swap their last two axes. That stays behind, where the `MatMul` that reads them does it for free.
    """
    transposes = _readers(root, "Transpose")
    if not transposes:
        return None
    perms = [op.get(node, "perm") for node in transposes]
    perm = max(perms, key=perms.count)
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    require(perms.count(perm) > 1, "the pieces are transposed differently")
    for node, other in zip(transposes, perms):
        is_free = other == (*perm[:-2], *perm[:-3:-1]) and all(use.op == "MatMul" for use in node.output.uses)
        require(other == perm or is_free, "the pieces are transposed differently")
    pieces = op.rebuild(root, op.Transpose(x, perm=perm), *root.inputs[1:], axis=perm.index(axis))
    return {
        node.output: piece if other == perm else op.Transpose(piece, perm=swap)
        for node, other, piece in zip(transposes, perms, pieces)
    }


def _spares_axis(op: Draft, node: Node, axis: int, twins: dict[Value, Value]) -> bool:
    """Whether the node treats each position along the axis alike and by itself."""
    rank = next(iter(twins)).rank
    if any(value is None or value.type.shape is None or value.rank != rank for value in node.outputs):
        return False
    if node.op in ("Add", "Div", "Mul", "Neg", "Sub"):
        others = [value for value in node.inputs if value and value not in twins]
        return all(value.rank < rank - axis or value.shape[axis - rank] == 1 for value in others)
    if node.op == "Slice":
        return node.inputs[0] in twins and axis not in (op.get(node, "axes") or [axis])
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    return node.op in ("Concat", "Gather", "Split") and op.get(node, "axis") != axis and all(v in twins for v in data)


def _twin_nodes(op: Draft, twins: dict[Value, Value], axis: int) -> dict[Node, Node]:
    """The nodes that do to one value what others do to its twin, in order. `twins` gains their outputs."""
    nodes: dict[Node, Node] = {}
    values = list(twins)
    for value in values:
        for node in value.uses if len(value.uses) <= _MAX_READERS and len(nodes) < _MAX_READERS else ():
            wanted = (node.op, node.attrs, op.graph, [read and twins.get(read, read) for read in node.inputs])
            twin = next((n for n in twins[value].uses if (n.op, n.attrs, n.graph, n.inputs) == wanted), None)
            if twin and node.graph is op.graph and node not in nodes and _spares_axis(op, node, axis, twins):
                nodes[node] = twin
                twins.update(zip(filter(None, node.outputs), filter(None, twin.outputs)))
                values += filter(None, node.outputs)
    return nodes


@pattern("Split(x, ..., axis=axis)", opset=7, rounds=True, stage=Stage.LATE)
def compute_before_split(op: Draft, root: Node, x: Value, axis: int) -> dict[Value, Value] | None:
    """f(a), f(b) for neighbouring pieces = Split(f(a and b in one piece)), as in the rotation of queries and keys"""
    for index, (first, second) in enumerate(pairwise(root.outputs)):
        if not first or not second or len(first.uses) != len(second.uses):
            continue
        twins = {first: second}
        nodes = _twin_nodes(op, twins, axis)
        inside = {*nodes, *nodes.values()}
        ends = [pair for pair in twins.items() if not inside.issuperset([*pair[0].uses, *pair[1].uses])]
        # An operand that is computed from a piece would have to exist before the new Split.
        is_apart = all(
            value is None or value in twins or value.producer is None or _is_independent(value.producer, root)
            for node in nodes
            for value in node.inputs
        )
        if len(nodes) < 3 or len(ends) != 1 or ends[0][0] is first or not is_apart:
            continue
        pieces, sizes = _pieces(root, axis)
        fewer = [*sizes[:index], sizes[index] + sizes[index + 1], *sizes[index + 2 :]]
        parts = list(op.Split(x, split=fewer, axis=axis, outputs=len(fewer))) if len(fewer) > 1 else [x]
        joined = {first: parts.pop(index)}
        for node in nodes:
            results = op.rebuild(node, *[value and joined.get(value, value) for value in node.inputs])
            joined.update(zip(filter(None, node.outputs), results if len(node.outputs) > 1 else [results]))
        halves = op.Split(joined[ends[0][0]], split=sizes[index : index + 2], axis=axis, outputs=2)
        return dict(zip([*ends[0], *pieces[:index], *pieces[index + 2 :]], [*halves, *parts]))
    return None


def _is_independent(node: Node, split: Node) -> bool:
    """Whether it can run before the split, as far as a short search upstream can tell."""
    pending = [node]
    for node in pending:
        if node is split or len(pending) > 4 * _MAX_READERS:
            return False
        if node.graph is split.graph and node.position > split.position:
            pending += [value.producer for value in node.reads() if value and value.producer]
    return True
