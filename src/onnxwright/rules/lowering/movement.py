"""Operators that only move data, and the parameters of such operators that came with later opsets."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.parameters import elements, parameter
from onnxwright.analysis.progressions import read_indices
from onnxwright.analysis.slices import Cut, cuts_of, margins_of
from onnxwright.analysis.views import added_axes, computed_target, fixed_size, with_rank
from onnxwright.dim import Dim, exact_div
from onnxwright.errors import Declined
from onnxwright.ir import Node, Value, dtype_of
from onnxwright.ops.element_types import FLOATS, INTEGERS
from onnxwright.ops.spelling import END
from onnxwright.ops.traits import VIEWS
from onnxwright.rewrite import Draft, require
from onnxwright.rewrite.views import constant_target, runtime_view, sliced
from onnxwright.rules.lowering.decomposition import decomposes
from onnxwright.rules.opset.upgrades import emptied

_MOST_PIECES = 256


def _joined(op: Draft, pieces: Sequence[Value], axis: int) -> Value:
    require(0 < len(pieces) <= _MOST_PIECES, "it would take too many pieces")
    return op.Concat(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]


@decomposes("Identity", "Cast", *VIEWS)
def _nothing(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    is_same = node.op == "Identity" or (x.elem_type, x.shape) == (node.output.elem_type, node.output.shape)
    return x if is_same and not node.output.is_output else None


@decomposes("Identity", *VIEWS)
def _as_reshape(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    shape = node.output.shape
    if (target := constant_target(op, x.shape, shape)) is not None:
        return op.Reshape(x, target)
    if node.op == "Unsqueeze" and len(axes := added_axes(x.shape, shape) or ()) > 1:
        return op.Unsqueeze(op.Unsqueeze(x, axes=axes[:1]), axes=axes[1:])
    return runtime_view(op, x, shape, computed_target(node) or op.sizes(shape, x))


@decomposes("Reshape")
def _zeros_as_copies(op: Draft, node: Node, x: Value, target: Value) -> Value | None:
    return op.Reshape(emptied(op, x, node.output.rank), target) if node.attrs.get("allowzero") else None


@decomposes("Resize")
def _with_mode(op: Draft, node: Node, *inputs: Value | None) -> Value | None:
    return None if "mode" in node.attrs else op.rebuild(node, *inputs, mode=op.get(node, "mode"))


@decomposes("Resize", rounds=True)
def _with_channels_first(op: Draft, node: Node, x: Value, *others: Value | None) -> Value | None:
    is_last = x.rank == 4 and x.shape[1] != node.output.shape[1] and x.shape[3] == node.output.shape[3]
    if not is_last or "axes" in node.attrs or any(value and value.shape not in ((0,), (4,)) for value in others):
        return None
    perm = [0, 3, 1, 2]
    vectors = [op.Gather(value, perm) if value and value.shape == (4,) else value for value in others]
    return op.Transpose(op.rebuild(node, op.Transpose(x, perm=perm), *vectors), perm=[0, 2, 3, 1])


@decomposes("Shape")
def _whole_shape(op: Draft, node: Node, x: Value) -> Value | None:
    cut = Cut(node.attrs.get("start", 0), node.attrs.get("end", END))
    return sliced(op, op.Shape(x), {0: cut}) if node.attrs else None


@decomposes("Softmax", "LogSoftmax", "Hardmax")
def _on_last_axis(op: Draft, node: Node, x: Value) -> Value | None:
    axis, perm = op.get(node, "axis"), list(range(x.rank))
    if op.opset < 13 or axis == x.rank - 1:
        return None
    perm[axis], perm[-1] = perm[-1], axis
    return op.Transpose(op.rebuild(node, op.Transpose(x, perm=perm), axis=-1), perm=perm)


@decomposes("Split")
def _with_sizes(op: Draft, node: Node, x: Value, *_: Value | None) -> Sequence[Value] | None:
    if "num_outputs" not in node.attrs:
        return None
    sizes = [piece.shape[op.get(node, "axis")] for piece in node.outputs if piece]
    return op.rebuild_all(node, x, split=op.sizes(sizes, x), num_outputs=None)


@decomposes("Split")
def _split(op: Draft, node: Node, x: Value, *_: Value | None) -> list[Value]:
    axis = op.get(node, "axis")
    seams = np.cumsum([0, *[fixed_size(piece and piece.shape[axis], "a piece's entries") for piece in node.outputs]])
    return [sliced(op, x, {axis: Cut(int(start), int(end))}) for start, end in pairwise(seams)]


def _taken(op: Draft, x: Value, axis: int, positions: Sequence[int]) -> Value:
    """One slice for each run of neighbours."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    require(len(runs) <= _MOST_PIECES, "it would take too many pieces")
    return _joined(op, [sliced(op, x, {axis: Cut(int(run[0]), int(run[-1]) + 1 or END)}) for run in runs], axis)


@decomposes("Gather")
def _on_default_axis(op: Draft, node: Node, x: Value, indices: Value) -> Value | None:
    return op.rebuild(node, x, indices, axis=None) if node.attrs.get("axis") == 0 else None


@decomposes("Gather")
def _gather(op: Draft, node: Node, x: Value, indices: Value) -> Value:
    require(indices.const, "its indices are computed")
    axis, listed = op.get(node, "axis"), read_indices(indices).ravel()
    size = x.shape[axis]
    if isinstance(size, int):
        require(-size <= listed.min() and listed.max() < size, "an index is out of range")
        listed = listed % size
    require(listed.min() >= 0 or listed.max() < 0, "its indices count from both ends of an open axis")
    return op.view(_taken(op, x, axis, listed.tolist()), node.output.shape, x)


@decomposes("Slice")
def _without_steps(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    """Every n-th entry is one column of a view with n columns."""
    cuts = cuts_of(op, node)
    if all(cut.step == 1 for cut in cuts.values()):
        return None
    for axis, cut in cuts.items():
        head, size, tail = x.shape[:axis], fixed_size(x.shape[axis], "a sliced axis"), x.shape[axis + 1 :]
        taken, step = cut.positions(size), cut.step
        require(taken, "it takes nothing")
        if step < 2 or size % step:
            x = _taken(op, x, axis, taken)
            continue
        row, column = divmod(taken[0], step)
        corner = {axis: Cut(row, row + len(taken)), axis + 1: Cut(column, column + 1)}
        x = op.view(sliced(op, op.view(x, (*head, size // step, step, *tail)), corner), (*head, len(taken), *tail))
    return x


@decomposes("Tile", "Expand")
def _copies(op: Draft, node: Node, x: Value, _: Value) -> Value:
    x = op.view(x, with_rank(x.shape, node.output.rank))
    for axis, (before, after) in enumerate(zip(x.shape, node.output.shape)):
        x = _joined(op, [x] * min(fixed_size(exact_div(after, before), "the copies"), _MOST_PIECES + 1), axis)
    return x


@decomposes("Tile")
def _tile(op: Draft, node: Node, x: Value, repeats: Value) -> Value:
    for axis, count in reversed(list(enumerate(repeats.type.values or (None,)))):
        require(count is not None, "its repeats depend on data")
        if count != 1:
            head, size, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = op.Expand(op.Unsqueeze(x, axes=[axis]), op.sizes([count] + [1] * (x.rank - axis), x))
            x = op.view(copies, (*head, count * size, *tail), x)
    return x


@decomposes("Expand")
def _expand(op: Draft, node: Node, x: Value, sizes: Value) -> Value | None:
    ones = np.ones(1, dtype_of(x.elem_type))
    return op.Mul(x, op.ConstantOfShape(sizes, value=ones)) if x.elem_type in FLOATS | INTEGERS else None


@decomposes("DepthToSpace", "SpaceToDepth")
def _pixel_shuffle(op: Draft, node: Node, x: Value) -> Value:
    b, is_up = node.attrs["blocksize"], node.op == "DepthToSpace"
    (n, c, *_), (*_, h, w) = (node.output.shape, x.shape) if is_up else (x.shape, node.output.shape)
    is_by_channel = node.attrs.get("mode") == "CRD"
    deep, perm = ((n, c, b, b, h, w), [0, 1, 4, 2, 5, 3]) if is_by_channel else ((n, b, b, c, h, w), [0, 3, 4, 1, 5, 2])
    blocks = op.view(x, deep if is_up else (n, c, h, b, w, b))
    return op.view(op.Transpose(blocks, perm=perm if is_up else np.argsort(perm)), node.output.shape, x)


@decomposes("Pad")
def _pad_all_axes(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    return op.rebuild(node, x, margins_of(op, node, x.shape), node.input(2)) if node.input(3) else None


@decomposes("Pad")
def _pad(op: Draft, node: Node, x: Value, *_: Value | None) -> Value:
    margins, mode = margins_of(op, node, x.shape), op.get(node, "mode")
    require(min(margins) >= 0, "it crops")
    for axis, widths in enumerate(zip(margins[: x.rank], margins[x.rank :])):
        if any(widths) and mode == "constant":
            fill = op.constant(0 if (given := op.get(node, "value")) is None else given, x.elem_type)
            shapes = ((*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths)
            before, after = ([op.Expand(fill, op.sizes(shape, x))] if shape[axis] else [] for shape in shapes)
            x = _joined(op, [*before, x, *after], axis)
        elif any(widths):
            x = op.Gather(x, np.pad(np.arange(fixed_size(x.shape[axis], "a padded axis")), widths, mode), axis=axis)
    return x


@decomposes("Trilu")
def _triangle(op: Draft, node: Node, x: Value, diagonal: Value | None = None) -> Value:
    zero, one = np.int64(0), np.int64(1)
    rows, columns = (op.Range(zero, op.Gather(op.Shape(x), np.int64(axis)), one) for axis in (x.rank - 2, x.rank - 1))
    rows = op.Unsqueeze(op.Add(rows, diagonal) if diagonal else rows, axes=[1])
    outside = op.Less(columns, rows) if op.get(node, "upper") else op.Greater(columns, rows)
    return op.Where(outside, op.constant(0, x.elem_type), x)


@decomposes("Resize")
def _resize_by_scales(op: Draft, node: Node, x: Value, *_: Value | None) -> Value | None:
    """A scale for every axis, where that gives each size and each coordinate exactly."""
    if op.opset < 11 or not (node.input(3) or "axes" in node.attrs):
        return None
    is_plain = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(is_plain and op.get(node, "coordinate_transformation_mode") != "tf_crop_and_resize", "it crops or fits")
    region = None if op.opset >= 13 else np.zeros(0, np.float32)
    if node.input(3) is None:
        given = dict(zip(parameter(node, "axes", op.opset), elements(node.operand(2)) or ()))
        require(given, "its scales are computed")
        scales = [given.get(axis, 1) for axis in range(x.rank)]
    elif "axes" in node.attrs:
        return op.rebuild(node, x, None, None, op.sizes(node.output.shape, x), axes=None)
    else:
        scales = list(map(_scale, x.shape, node.output.shape))
    return op.rebuild(node, x, region, op.constant(scales, TensorProto.FLOAT), axes=None)


def _scale(before: Dim, after: Dim) -> float:
    for divisor in (1, 2, 4, 8, 16, 32):
        if isinstance(factor := exact_div(after * divisor, before), int):
            return factor / divisor
    raise Declined("a size is no fixed multiple of the input's")
