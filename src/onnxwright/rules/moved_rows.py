"""Replaces a chain of nodes that only move the rows of one tensor by one `Gather`: rolls, windows, shuffles, repeats.

Each tensor on the way is seen as `[outer, rows, inner]`, where no node reorders `outer` or `inner`, so those two may be
symbolic. Running the nodes on the row numbers gives the indices of the `Gather`. Views leave the numbers as they are.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from onnxwright.analysis.neighbours import data_inputs
from onnxwright.analysis.progressions import read_indices
from onnxwright.analysis.regions import private_ancestors
from onnxwright.analysis.slices import cuts_of
from onnxwright.dim import Dim, exact_div, product, terms
from onnxwright.ir import Array, Shape, dtype_of
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Declined, Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import require_view

_MOVES = VIEWS | {"Transpose", "Slice", "Split", "Concat", "Gather", "Expand"}
"""The operators that `_row_move` can run."""
_MAX_STEPS = 24
_MAX_ROWS = 1 << 16


class _RowMove(NamedTuple):
    """What a node does to its operands' axes `first:last`. `apply` takes arrays of shape [outer, those axes, inner]."""

    first: int
    last: int
    apply: Callable[..., Any]


def _row_move(op: Draft, node: Node) -> _RowMove:
    before, after = data_inputs(node)[0].shape, node.output.shape
    if node.op == "Transpose":
        perm = op.get(node, "perm")
        first, last = _extent([axis for axis, source in enumerate(perm) if axis != source])
        order = [0, *[axis - first + 1 for axis in perm[first:last]], last - first + 1]
        return _RowMove(first, last, lambda rows: [rows.transpose(order)])
    if node.op == "Slice":
        taken = {axis: cut.positions(before[axis]) for axis, cut in cuts_of(op, node).items()}
        first, last = _extent(list(taken))
        return _RowMove(first, last, lambda rows: [reduce(lambda a, i: a.take(taken[i], i - first + 1), taken, rows)])
    if node.op == "Expand":
        require(len(before) == len(after), "it adds axes")
        first, last = _extent([axis for axis, size in enumerate(after) if size != before[axis]])
        sizes = _static(after[first:last])
        return _RowMove(first, last, lambda rows: [np.broadcast_to(rows, (len(rows), *sizes, rows.shape[-1]))])
    axis = op.get(node, "axis")
    if node.op == "Concat":
        return _RowMove(axis, axis, lambda *parts: [np.concatenate(parts, 1)])
    if node.op == "Split":
        seams = list(accumulate(_static(tuple([piece.shape[axis] if piece else 0 for piece in node.outputs]))))
        return _RowMove(axis, axis + 1, lambda rows: np.split(rows, seams[:-1], 1))
    listed, (size,) = read_indices(node.operand(1)).ravel(), _static(before[axis : axis + 1])
    require(-size <= listed.min() and listed.max() < size, "an index is out of range")
    return _RowMove(axis, axis + 1, lambda rows: [rows.take(listed, 1)])


def _extent(axes: list[int]) -> tuple[int, int]:
    require(axes, "a step does nothing")
    return min(axes), max(axes) + 1


def _static(shape: Shape) -> list[int]:
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    require(len(sizes) == len(shape), "an axis that moves is empty or not static")
    return sizes


def _ratio(a: Dim, b: Dim) -> int:
    """`a / b` if that is a positive number, and else 0."""
    quotient = 0 if b == 0 else exact_div(a, b)
    return quotient if isinstance(quotient, int) and quotient > 0 else 0


def _common_factor(sizes: list[Dim]) -> Dim:
    """The greatest size of which each is a constant multiple."""
    contents = [gcd(*[coefficient for _, coefficient in terms(size)]) for size in sizes]
    require(all(contents), "a tensor is empty")
    factor = sizes[0] // contents[0] * gcd(*contents)
    require(all(_ratio(size, factor) for size in sizes), "the steps move symbolic axes")
    return factor


def _rows(op: Draft, x: Value, result: Shape, steps: dict[Node, _RowMove]) -> tuple[Value, int]:
    """`x` or a view of it in which one axis holds the rows, and that axis. A view shaped like the result is best."""
    shapes = [(value.shape, step) for node, step in steps.items() for value in data_inputs(node)]
    outer = _common_factor([product(shape[: step.first]) for shape, step in shapes])
    inner = _common_factor([product(shape[step.last :]) for shape, step in shapes])
    copies = max(sum(node.op in ("Transpose", "Concat") for node in steps), 1)

    def is_long(row: Dim) -> bool:
        return (
            not isinstance(row, int)
            or row * dtype_of(x.elem_type).itemsize * copies >= op.target.costs.gather_row_bytes
        )

    require(is_long(inner), "the rows are too short to gather quickly")
    count = _ratio(product(x.shape), outer * inner)
    require(count, "the steps move symbolic axes")
    for shape in (x.shape, result):
        for axis in range(len(shape)):
            head, tail = shape[:axis], shape[axis + 1 :]
            factor = _ratio(outer, product(head)) * _ratio(inner, product(tail))
            if factor and is_long(product(tail)):
                return require_view(op, x, (*head, count * factor, *tail)), axis
    return require_view(op, x, (outer, count, inner)), 1


def _as_gather(op: Draft, x: Value, nodes: list[Node]) -> Value:
    """The result of these nodes, which are in order and start from `x`, as one `Gather` between views."""
    steps = {node: _row_move(op, node) for node in nodes if node.op not in VIEWS}
    require(steps, "they are all views")
    shape = nodes[-1].output.shape
    source, axis = _rows(op, x, shape, steps)
    head, tail = source.shape[:axis], source.shape[axis + 1 :]
    outer, inner = product(head), product(tail)
    middle = shape[axis : len(shape) - len(tail)]
    fits = shape == (*head, *middle, *tail)
    require(1 + (source is not x) + (not fits) < len(nodes), "it would take as many nodes")
    values = [x, *[value for node in nodes for value in node.outputs if value]]
    counts = {value: _ratio(product(value.shape), outer * inner) for value in values}
    require(all(0 < count <= _MAX_ROWS for count in counts.values()), "there are too many rows")
    views = [node for node in nodes if node not in steps]
    require(all(counts[data_inputs(view)[0]] == counts[view.output] for view in views), "a view fits only empty data")

    rows: dict[Value | None, Array] = {x: np.arange(counts[x], dtype=np.int32)}
    for node in nodes:
        results = [rows[value] for value in data_inputs(node)]
        if node in steps:
            first, last, apply = steps[node]
            frames = [(value.shape, rows[value]) for value in data_inputs(node)]
            results = apply(
                *[a.reshape(_ratio(product(s[:first]), outer), *_static(s[first:last]), -1) for s, a in frames]
            )
        rows.update(zip(node.outputs, results))
    indices = rows[nodes[-1].output].reshape(_static(middle) if fits else -1)
    return require_view(op, op.Gather(source, indices, axis=axis), shape)


@pattern(lambda outline: outline[0] in _MOVES - {"Split"} and outline[1] in _MOVES, stage=Stage.LATE)
def gather_moved_rows(op: Draft, root: Node) -> Value | None:
    """Views, transposes, slices, concatenations and repeats of one tensor = Gather, where they move whole rows

    The data is then copied once, and not once for each node.
    """
    if root.output.type.values is not None:
        return None
    nodes, sources, choices = [root], set(data_inputs(root)), []
    for node in private_ancestors(root, _MOVES, _MAX_STEPS):
        nodes.append(node)
        sources = sources.difference(node.outputs).union(data_inputs(node))
        if len(sources) == 1 and len(nodes) > 2:
            choices.append((next(iter(sources)), nodes[::-1]))
    for x, chain in reversed(choices):
        try:
            return _as_gather(op, x, chain)
        except Declined:
            if chain is choices[0][1]:
                raise
    return None
