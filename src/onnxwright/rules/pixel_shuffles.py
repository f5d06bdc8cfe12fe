"""Pixel shuffles, which trade channels for square blocks of pixels. Exporters spell them with a 6-D transpose."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxwright.analysis.neighbours import read_by
from onnxwright.analysis.slices import cuts_of
from onnxwright.analysis.views import fixed_size
from onnxwright.dim import Dim
from onnxwright.ir import Shape
from onnxwright.rewrite import Const, Draft, Ints, Node, Value, admission, pattern, require
from onnxwright.rewrite.views import require_view
from onnxwright.rewrite.weights import require_constant
from onnxwright.rules.views import VIEW

_SHUFFLE = f"{VIEW}(Transpose(blocks := {VIEW}(x, ...), perm=perm), ...)"


def _orders_alike(perm: Ints, wanted: Ints, shape: Shape) -> bool:
    """Whether two perms put the axes in the same order, apart from axes of size 1."""
    return [axis for axis in perm if shape[axis] != 1] == [axis for axis in wanted if shape[axis] != 1]


def _is_block(rows: Dim, columns: Dim) -> bool:
    return isinstance(rows, int) and rows == columns and rows > 1


def _images(op: Draft, root: Node, x: Value, before: Shape, after: Shape) -> Value:
    """`x` as the batch of images that the operator needs. At most one side of the shuffle may need an extra view."""
    require(x.shape == before or root.output.shape == after, "neither side is a batch of images")
    return require_view(op, x, before)


@pattern(_SHUFFLE)
def fuse_depth_to_space(op: Draft, root: Node, x: Value, blocks: Value, perm: Ints) -> Value | None:
    """Reshape(Transpose(Reshape(x))) = DepthToSpace(x), in the mode that the transpose spells"""
    if len(perm) != 6:
        return None
    n, first, second, third, h, w = shape = blocks.shape
    if _is_block(first, second) and _orders_alike(perm, (0, 3, 4, 1, 5, 2), shape):
        b, c, mode = first, third, None
    elif _is_block(second, third) and _orders_alike(perm, (0, 1, 4, 2, 5, 3), shape):
        b, c, mode = second, first, None if first == 1 else "CRD"
    else:
        return None
    images = _images(op, root, x, (n, c * b * b, h, w), (n, c, h * b, w * b))
    return require_view(op, op.DepthToSpace(images, blocksize=b, mode=mode), root.output.shape)


@pattern(_SHUFFLE)
def fuse_space_to_depth(op: Draft, root: Node, x: Value, blocks: Value, perm: Ints) -> Value | None:
    """Reshape(Transpose(Reshape(x))) = SpaceToDepth(x), in the mode that the transpose spells"""
    if len(perm) != 6 or not _is_block(*blocks.shape[3::2]):
        return None
    n, c, h, b, w, _ = shape = blocks.shape
    if _orders_alike(perm, (0, 3, 5, 1, 2, 4), shape):
        mode = None
    elif _orders_alike(perm, (0, 1, 3, 5, 2, 4), shape):
        mode = "CRD"
    else:
        return None
    images = _images(op, root, x, (n, c, h * b, w * b), (n, c * b * b, h, w))
    return require_view(op, op.SpaceToDepth(images, blocksize=b, mode=mode), root.output.shape)


@pattern(_SHUFFLE)
def fuse_pixel_unshuffle(op: Draft, root: Node, x: Value, blocks: Value, perm: Ints) -> dict[Value, Value] | None:
    """PyTorch's pixel_unshuffle = Gather(SpaceToDepth(x)), in opsets whose SpaceToDepth has one mode

    A convolution that follows takes the order of the channels into its weights, and then no `Gather` is left.
    """
    if perm != (0, 1, 3, 5, 2, 4):
        return None
    n, c, h, b, w, columns = blocks.shape
    if not (isinstance(c, int) and isinstance(b, int) and _is_block(b, columns)):
        return None
    require(x.shape == (n, c, h * b, w * b) and root.output.shape == (n, c * b * b, h, w), "these are no images")
    return _space_to_depth(op, root, x, b, np.arange(b * b * c).reshape(b * b, c).T.ravel().tolist())


def _space_to_depth(op: Draft, root: Node, x: Value, block: int, channels: Sequence[int]) -> dict[Value, Value]:
    """Replaces the root by these channels of `SpaceToDepth(x)`. A following `Conv` has its weights permuted instead."""
    deep = op.SpaceToDepth(x, blocksize=block)
    if channels == sorted(channels):
        return {root.output: deep}
    conv = read_by(root.output, "Conv")
    if conv and conv.inputs[0] is root.output and conv.operand(1).const and op.get(conv, "group") == 1 and not op.exact:
        return {conv.output: _on_reordered(op, conv, deep, channels)}
    return {root.output: op.Gather(deep, channels, axis=1)}


def _on_reordered(op: Draft, conv: Node, x: Value, channels: Sequence[int]) -> Value:
    """The convolution of `x[:, channels]`, for a permutation of the channels, as a convolution of `x` itself."""
    admission.check_effects(op, conv.output, admission.Effects(rounds=True))
    weights = require_constant(op.Gather(conv.operand(1), np.argsort(channels), axis=1))
    return op.rebuild(conv, x, weights, *conv.inputs[2:])


@pattern("Conv(Gather(x, channels, axis=1), weights, ..., group=1)", rounds=True)
def fold_channel_order_into_conv(op: Draft, root: Node, x: Value, channels: Ints, weights: Const) -> Value:
    """Conv(Gather(x, a permutation of the channels), w) = Conv(x, w with its channels permuted back)"""
    require(root.operand().shape == x.shape and sorted(channels) == [*range(len(channels))], "it is no permutation")
    return _on_reordered(op, root, x, channels)


@pattern("Concat(Slice(x, ...), *others, axis=1)")
def strided_slices_to_depth(op: Draft, root: Node, x: Value, others: list[Value]) -> dict[Value, Value] | None:
    """Concat(x[:, :, i::b, j::b] for all i and j) = SpaceToDepth(x), with a Gather if they come in another order

    This is the first layer of YOLOv5. One pass over the image replaces a strided copy for each slice.
    """
    b = round((len(others) + 1) ** 0.5)
    if b < 2 or b * b != len(root.inputs) or x.rank != 4:
        return None
    c, (h, w) = fixed_size(x.shape[1], "the channels"), x.shape[2:]
    require(h % b == 0 and w % b == 0, "the blocks may not fill the image")
    corners = []
    for part in root.operands:
        node = part.producer
        if node is None or node.op != "Slice" or node.inputs[0] is not x or len(part.uses) != 1:
            return None
        cuts = cuts_of(op, node)
        require(sorted(cuts) == [2, 3] and part.shape[2:] == (h // b, w // b), "a slice is no full grid")
        require(all(cut.step == b and cut.start in range(b) for cut in cuts.values()), "a slice is no full grid")
        corners.append(cuts[2].start * b + cuts[3].start)
    require(len(set(corners)) == len(corners), "a slice is repeated")
    return _space_to_depth(op, root, x, b, [corner * c + channel for corner in corners for channel in range(c)])
