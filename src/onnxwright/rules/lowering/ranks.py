"""Nodes on more axes than a target takes. Neighbouring axes that a node treats alike can be viewed as one.

The result is viewed in its old shape again, and the next node looks through that view.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby

from onnxwright.analysis.neighbours import unviewed
from onnxwright.analysis.sensitivity import require_same_bits
from onnxwright.analysis.slices import cuts_of, margins_of
from onnxwright.analysis.views import with_rank
from onnxwright.dim import product
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.shuffles import Shuffle, permuted
from onnxwright.ops.traits import BROADCASTING, ELEMENTWISE, MOVES_DATA, REDUCTIONS, VIEWS
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.views import sliced
from onnxwright.rules.lowering.decomposition import Results

_ALONG_AXIS = ("ArgMax", "ArgMin", "Concat", "Gather", "Hardmax", "LogSoftmax", "Softmax", "Split", "TopK")


def in_fewer_axes(op: Draft, node: Node, *inputs: Value | None) -> Results:
    limits = [limit for limit in op.target.lowers.on(node.op) if limit.max_rank and limit.objection_to(node, op.opset)]
    if not limits:
        return None
    x = node.operand()
    if node.op in VIEWS:
        return _view(op, x, node.output.shape)
    if node.op == "Transpose":
        results: Sequence[Value] = [_transposed(op, x, op.get(node, "perm"), min(lim.max_rank or 0 for lim in limits))]
    elif node.op == "Slice":
        for axis, cut in cuts_of(op, node).items():
            require(cut.is_constant, "a bound is computed")
            place, (flat,) = _merged(op, [x], x.shape, [axis])
            shape = (*x.shape[:axis], node.output.shape[axis], *x.shape[axis + 1 :])
            x = op.view(sliced(op, flat, {place[axis]: cut}), shape, x)
        results = [x]
    else:
        results = _regrouped(op, node, x)
    return [old and _view(op, new, old.shape, *node.operands) for old, new in zip(node.outputs, results)]


def _view(op: Draft, x: Value, shape: Shape, *tensors: Value) -> Value:
    return op.view(unviewed(x), shape, *tensors)


def _regrouped(op: Draft, node: Node, x: Value) -> Sequence[Value]:
    shape = node.output.shape
    if node.op not in MOVES_DATA and node.op != "Pad":
        require_same_bits(op, node)
    if node.op in BROADCASTING or node.op in ("MatMul", "PRelu"):
        matrices = range(len(shape))[-2:] if node.op == "MatMul" else ()
        require(not matrices or min(value.rank for value in node.operands) > 1, "it multiplies by a vector")
        return op.rebuild_all(node, *_merged(op, node.operands, shape, matrices)[1])
    if node.op in ELEMENTWISE:
        return op.rebuild_all(node, *_merged(op, [x], shape, ())[1], *node.inputs[1:])
    if node.op == "Expand":
        place, (flat,) = _merged(op, [x], shape, ())
        return [op.Expand(flat, op.sizes(_sizes(shape, place), x))]
    if node.op in REDUCTIONS and (axes := op.get(node, "axes")):
        place, flat_inputs = _merged(op, [x], x.shape, (), axes)
        return op.rebuild_all(node, *flat_inputs, axes=sorted({place[axis] for axis in axes}))
    if node.op == "Pad":
        margins = margins_of(op, node, x.shape)
        sides = margins[: x.rank], margins[x.rank :]
        place, (flat,) = _merged(op, [x], x.shape, [axis for axis, pair in enumerate(zip(*sides)) if any(pair)])
        pads = [side[place.index(axis)] for side in sides for axis in range(flat.rank)]
        return op.rebuild_all(node, flat, None, node.input(2), pads=pads)
    require(node.op in _ALONG_AXIS and (op.opset >= 13 or "max" not in node.op), "its axes cannot be merged")
    axis, count = op.get(node, "axis"), len(node.inputs) if node.op == "Concat" else 1
    place, operands = _merged(op, node.operands[:count], x.shape, [axis])
    others = [_view(op, node.operand(1), (product(node.operand(1).shape),))] if node.op == "Gather" else []
    return op.rebuild_all(node, *operands, *(others or node.inputs[count:]), axis=place[axis])


def _merged(
    op: Draft, operands: Sequence[Value], shape: Shape, apart: Collection[int], marked: Collection[int] = ()
) -> tuple[list[int], list[Value]]:
    """The new axis for each old one, and the operands with those axes. They broadcast to `shape`, but for `apart`.

    Each axis in `apart` stays alone. Others merge where the same operands broadcast, and all or none are `marked`.
    """
    shapes = [with_rank(value.shape, len(shape)) for value in operands]
    kinds: list[object] = []
    for axis, size in enumerate(shape):
        require(axis in apart or all(own[axis] in (1, size) for own in shapes), "an axis may or may not be broadcast")
        kinds.append(axis if axis in apart else (axis in marked, *[own[axis] == 1 for own in shapes]))
    counts = [axis in apart or axis in marked or size != 1 for axis, size in enumerate(shape)]
    for axis in (*range(1, len(shape)), *range(len(shape) - 2, -1, -1)):  # An axis of size 1 joins a neighbour.
        beside = [other for other in (axis - 1, axis + 1) if other in range(len(shape)) and counts[other]]
        if not counts[axis] and (free := [other for other in beside if other not in apart]):
            kinds[axis], counts[axis] = kinds[free[0]], True
    place = [number for number, (_, run) in enumerate(groupby(kinds)) for _ in run]
    return place, [_view(op, value, _sizes(own, place), *operands) for value, own in zip(operands, shapes)]


def _sizes(shape: Shape, place: list[int]) -> Shape:
    return tuple([product([size for size, at in zip(shape, place) if at == axis]) for axis in range(place[-1] + 1)])


def _transposed(op: Draft, x: Value, perm: Sequence[int], max_rank: int) -> Value:
    """If too many axes remain, each in its turn comes forward, which takes four: `[done, skipped, it, rest]`."""
    shuffle = Shuffle.none(x.shape).then(x.shape, tuple(perm))
    sizes, wanted = shuffle or (x.shape, tuple(perm))
    if len(wanted) <= max_rank:
        return op.Transpose(_view(op, x, sizes, x), perm=wanted) if len(wanted) > 1 else x
    order, y = list(range(len(wanted))), x
    for done, axis in enumerate(wanted):
        if (at := order.index(axis)) > done:
            now = permuted(sizes, order)
            blocks = tuple(map(product, (now[:done], now[done:at], now[at : at + 1], now[at + 1 :])))
            y = op.Transpose(_view(op, y, blocks, x), perm=[0, 2, 1, 3])
            order.insert(done, order.pop(at))
    return y
