"""How each operator computes a box of its result from boxes of its inputs.

Making a `Method` checks shapes, types and indices without reading a weight, and raises if the operator would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from onnxwright.ir import Array, Attributes, Tensor, dtype_of
from onnxwright.ops.einsum import axis_labels
from onnxwright.ops.families import indexing, joining
from onnxwright.ops.families.products import einsum
from onnxwright.ops.families.reductions import extremes, reduced_axes
from onnxwright.ops.kernels import Bound, along, axis_of, ints, widened
from onnxwright.ops.recipes import blocks
from onnxwright.ops.recipes.blocks import Box, BoxReader, cut, extents, grain, leading_axis, replaced, whole, within
from onnxwright.ops.spelling import attribute, input_index
from onnxwright.ops.traits import ELEMENTWISE, VIEWS

MAX_PARAMETER_BYTES = 8 << 20
"""Indices and the like are read to be checked, up to this size."""

MAX_MULTIPLICATIONS = 1 << 37
"""A larger product would take BLAS more than a few seconds, and is not folded."""


class ConstantCall(NamedTuple):
    """An operator on constant inputs, with its kernel, and the index of the output that is wanted."""

    op: str
    attrs: Attributes
    opset: int
    inputs: Sequence[Any]
    """Tensors, and None for an omitted input."""
    output_count: int
    output_index: int
    kernel: Bound

    def read(self, index: int) -> Any:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is not None and tensor.nbytes > MAX_PARAMETER_BYTES:
            raise ValueError(f"input {index} is too large to check")
        return None if tensor is None else tensor.array()

    def parameter(self, name: str) -> Any:
        index = input_index(self.op, name, self.opset)
        return attribute(self.op, self.attrs, name, self.opset) if index is None else self.read(index)

    def run(self, *arrays: Array) -> Array:
        """The kernel on these arrays in place of the first inputs."""
        rest = map(self.read, range(len(arrays), len(self.inputs)))
        return self.kernel(*arrays, *rest)[self.output_index]  # type: ignore[no-any-return]

    def dry_run(self) -> Array:
        """For a kernel that returns a view of its first input: a result of the right type and shape, at no cost."""
        return self.run(stand_in(self.inputs[0]))


class Method(NamedTuple):
    """The type, shape and grain of a result, and the function that computes any box of it."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    grain: int
    compute: Callable[[Box, BoxReader], Array]


def stand_in(tensor: Tensor, shape: tuple[int, ...] | None = None) -> Array:
    """Ones of the tensor's type and shape, which take no memory."""
    return np.broadcast_to(np.ones((), dtype_of(tensor.elem_type)), tensor.shape if shape is None else shape)


def _largest(tensors: Sequence[Tensor]) -> Tensor:
    return max(tensors, key=lambda tensor: tensor.nbytes)


def _broadcast(operands: Sequence[Tensor], shape: tuple[int, ...], function: Callable[..., Array]) -> Method:
    def compute(box: Box, reader: BoxReader) -> Array:
        parts = [
            reader.read(
                x,
                tuple([part if size > 1 else range(1) for size, part in zip(x.shape, box[len(box) - len(x.shape) :])]),
            )
            for x in operands
        ]
        return np.broadcast_to(function(*parts), extents(box))

    main = _largest(operands)
    expanded = prod(main.shape) < prod(shape) and main.nbytes <= blocks.BLOCK_BYTES
    axis = leading_axis(shape) if expanded else grain(main) + len(shape) - len(main.shape)
    return Method(function(*[stand_in(x, (1,)) for x in operands]).dtype, shape, axis, compute)


def elementwise(call: ConstantCall) -> Method:
    operands = call.inputs[:1] if call.op in ("Clip", "CastLike") else call.inputs
    shape = np.broadcast_shapes(*[x.shape for x in operands])
    if call.op == "CastLike":
        return _broadcast(operands, shape, lambda x: call.run(x, stand_in(call.inputs[1])))
    return _broadcast(operands, shape, call.run)


def expand(call: ConstantCall) -> Method:
    return _broadcast(call.inputs[:1], call.dry_run().shape, lambda x: x)


def constant(call: ConstantCall) -> Method:
    view = call.run()
    return Method(view.dtype, view.shape, leading_axis(view.shape), lambda box, _: within(view, whole(view.shape), box))


def transpose(call: ConstantCall) -> Method:
    x, view = call.inputs[0], call.dry_run()
    perm = [axis % view.ndim for axis in call.attrs.get("perm", range(view.ndim)[::-1])]

    def compute(box: Box, reader: BoxReader) -> Array:
        return reader.read(x, tuple([box[perm.index(axis)] for axis in range(len(box))])).transpose(perm)

    return Method(view.dtype, view.shape, perm.index(grain(x)) if perm else 0, compute)


def _groups(old: tuple[int, ...], new: tuple[int, ...]) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements: (6, 4) and (2, 3, 4) give 6 with (2, 3), and 4 with 4."""
    old_ends = {prod(old[:end]): end for end in range(len(old) + 1)}
    new_ends = {prod(new[:end]): end for end in range(len(new) + 1)}
    ends = [(0, 0), *[(end, new_ends[size]) for size, end in old_ends.items() if size in new_ends]]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise(ends)]


def _span(box: Box, shape: tuple[int, ...]) -> range:
    """The flat positions from the first element of a box to its last."""
    first = last = 0
    for part, size in zip(box, shape):
        first, last = first * size + part[0], last * size + part[-1]
    return range(first, last + 1)


def _cover(span: range, shape: tuple[int, ...]) -> Box:
    """The smallest box without gaps that holds these flat positions."""
    box: list[range] = []
    for axis, size in enumerate(shape):
        step = prod(shape[axis + 1 :])
        spread = any(len(part) > 1 for part in box)
        box.append(range(size) if spread else range(span[0] // step % size, span[-1] // step % size + 1))
    return tuple(box)


def reshape(call: ConstantCall) -> Method:
    x, view = call.inputs[0], call.dry_run()
    groups = _groups(x.shape, view.shape)
    before, after = next((pair for pair in groups if pair[0].start <= grain(x) < pair[0].stop), groups[0])
    # If the grain is merged into an earlier axis, the result has no axis that follows the stored rows.
    buried = grain(x) > before.start + leading_axis(x.shape[before])
    main = leading_axis(view.shape) if buried else after.start + leading_axis(view.shape[after])

    def compute(box: Box, reader: BoxReader) -> Array:
        spans = [_span(box[new], view.shape[new]) for _, new in groups]
        outer = sum([_cover(span, view.shape[new]) for span, (_, new) in zip(spans, groups)], ())
        spans = [_span(outer[new], view.shape[new]) for _, new in groups]
        covers = [_cover(span, x.shape[old]) for span, (old, _) in zip(spans, groups)]
        held = tuple([_span(cover, x.shape[old]) for cover, (old, _) in zip(covers, groups)])
        axis = leading_axis(extents(box))
        if box and len(box[axis]) > 1 and prod(extents(outer)) > max(2 * prod(extents(box)), blocks.PIECE_BYTES):
            halves = blocks.runs(box[axis], (len(box[axis]) + 1) // 2)  # a box with wide gaps
            return np.concatenate([compute(replaced(box, axis, half), reader).copy() for half in halves], axis)
        flat = reader.read(x, sum(covers, ()), ahead=buried).reshape(extents(held))
        return within(within(flat, held, tuple(spans)).reshape(extents(outer)), outer, box)

    return Method(view.dtype, view.shape, min(main, max(view.ndim - 1, 0)), compute)


def concat(call: ConstantCall) -> Method:
    main = _largest(call.inputs)
    axis = axis_of(call.attrs["axis"], len(main.shape))
    empty = call.run(*[stand_in(x)[along(axis, slice(0))] for x in call.inputs])
    sizes = [x.shape[axis] for x in call.inputs]
    places = joining.split_ranges(sum(sizes), sizes, len(sizes))

    def compute(box: Box, reader: BoxReader) -> Array:
        start, stop = box[axis].start, box[axis].stop
        parts = [
            reader.read(x, replaced(box, axis, range(max(start - place.start, 0), min(stop, place.stop) - place.start)))
            for x, place in zip(call.inputs, places)
            if place.start < stop and start < place.stop
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)

    return Method(empty.dtype, (*empty.shape[:axis], sum(sizes), *empty.shape[axis + 1 :]), grain(main), compute)


def _take(x: Tensor, picks: Sequence[range | Array], reader: BoxReader) -> Array:
    """`x` at the given positions of each axis. It reads only the blocks that hold one."""
    listed = {axis: np.asarray(at) for axis, at in enumerate(picks) if not (isinstance(at, range) and at.step == 1)}
    hull: Any = tuple(
        [range(listed[axis].min(), listed[axis].max() + 1) if axis in listed else at for axis, at in enumerate(picks)]
    )
    if not listed:
        return reader.read(x, hull)
    result = np.empty([len(at) for at in picks], dtype_of(x.elem_type))
    for piece in cut(hull, blocks.BLOCK_BYTES // result.itemsize, grain(x)):
        hits = {
            axis: np.flatnonzero((at >= piece[axis].start) & (at < piece[axis].stop)) for axis, at in listed.items()
        }
        if all(map(len, hits.values())):
            part = reader.read(x, piece)
            place: Any = [slice(at.start - outer.start, at.stop - outer.start) for outer, at in zip(hull, piece)]
            for axis, hit in hits.items():
                part, place[axis] = part[along(axis, listed[axis][hit] - piece[axis].start)], hit
            if len(hits) > 1:
                place = np.ix_(*[np.r_[at] for at in place])
            result[tuple(place)] = part
    return result


def _selection(x: Tensor, picks: Sequence[range | Array], fill: Any = None) -> Method:
    """A result that takes the listed positions of `x` on each axis. With `fill`, a position of -1 gives that value."""

    def compute(box: Box, reader: BoxReader) -> Array:
        parts = [at[part.start : part.stop] for at, part in zip(picks, box)]
        if fill is None:
            return _take(x, parts, reader)
        result = np.full(extents(box), fill, dtype_of(x.elem_type))
        inner = [at if isinstance(at, range) else np.flatnonzero(at >= 0) for at in parts]
        if all(map(len, inner)):
            place = [slice(None) if isinstance(at, range) else slice(at[0], at[-1] + 1) for at in inner]
            sources = [at[kept] for at, kept in zip(parts, place)]
            result[tuple(place)] = reader.read(x, tuple([range(at[0], at[-1] + 1) for at in sources]))
        return result

    return Method(dtype_of(x.elem_type), tuple(map(len, picks)), grain(x), compute)


def slice_(call: ConstantCall) -> Method:
    x = call.inputs[0]
    index = indexing.slices(x.shape, *map(call.parameter, ("starts", "ends", "axes", "steps")))
    return _selection(x, [range(size)[part] for size, part in zip(x.shape, index)])


def split(call: ConstantCall) -> Method:
    x = call.inputs[0]
    axis = axis_of(call.parameter("axis"), len(x.shape))
    parts = joining.split_ranges(x.shape[axis], call.parameter("split"), call.output_count)
    return _selection(x, replaced(whole(x.shape), axis, parts[call.output_index]))


def _positions(size: int) -> Array:
    return np.arange(size, dtype=np.int32 if size < 1 << 31 else np.int64)


def tile(call: ConstantCall) -> Method:
    x, repeats = call.inputs[0], call.read(1)
    pairs = zip(x.shape, ints(repeats), strict=True)
    return _selection(x, [range(size) if count == 1 else np.tile(_positions(size), count) for size, count in pairs])


def pad(call: ConstantCall) -> Method:
    x, mode, value = call.inputs[0], call.parameter("mode"), call.parameter("value")
    widths = joining.pad_widths(len(x.shape), call.parameter("pads"), call.parameter("axes"))
    picks = [
        joining.pad(_positions(size), width, -1, mode=mode) if any(width) else range(size)
        for size, width in zip(x.shape, widths)
    ]
    return _selection(x, picks, np.reshape(0 if value is None else value, ()) if mode == "constant" else None)


def gather(call: ConstantCall) -> Method:
    x, indices = call.inputs[0], call.read(1).astype(np.int64)
    axis = axis_of(call.parameter("axis"), len(x.shape))
    size, after = x.shape[axis], axis + indices.ndim
    if ((indices < -size) | (indices >= size)).any():
        raise IndexError(f"an index is out of range for an axis of {size}")
    indices = np.where(indices < 0, indices + size, indices)

    def compute(box: Box, reader: BoxReader) -> Array:
        chosen = within(indices, whole(indices.shape), box[axis:after]).ravel()
        return _take(x, [*box[:axis], chosen, *box[after:]], reader).reshape(extents(box))

    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    main = grain(x) + indices.ndim - 1 if grain(x) > axis else grain(x)
    return Method(dtype_of(x.elem_type), shape, min(main, max(len(shape) - 1, 0)), compute)


def _contraction(operands: Sequence[Tensor], terms: Sequence[str], result: str) -> Method:
    """A sum of products in Einstein's notation, block by block of the largest operand.

    A label that only the result has is an axis of 1.
    """
    sizes = dict.fromkeys(result, 1)
    for x, term in zip(operands, terms, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes((sizes.get(label, 1),), (size,))
    main, dtype = _largest(operands), dtype_of(operands[0].elem_type)
    blas = dtype.kind not in "iu" and len(operands) <= 2
    if prod(sizes.values()) > MAX_MULTIPLICATIONS >> (0 if blas else 7):
        raise ValueError("too much work")
    main_term, inputs = terms[operands.index(main)], ",".join(terms)
    equation = f"{inputs}->{''.join(label for label in result if label in inputs)}"
    einsum(*[widened(stand_in(x, (1,) * len(x.shape))) for x in operands], equation=equation)
    labels = list(dict.fromkeys(main_term))
    main_label = main_term[grain(main)] if main_term else "?"

    def compute(box: Box, reader: BoxReader) -> Array:
        total: Array = np.zeros(extents(box), dtype if dtype.kind in "iu" else np.float64)
        ranges = {label: range(size) for label, size in sizes.items()} | dict(zip(result, box))
        first = labels.index(main_label) if labels else 0
        for piece in cut(tuple([ranges[label] for label in labels]), blocks.BLOCK_BYTES // 4, first):
            at = ranges | dict(zip(labels, piece))
            parts = [
                widened(reader.read(x, tuple([range(1) if size == 1 else at[c] for c, size in zip(term, x.shape)])))
                for x, term in zip(operands, terms)
            ]
            if len(parts) == 1:  # `einsum` sums in order, which float32 is too narrow for
                parts = [parts[0].astype(total.dtype)]
            target = within(total, box, tuple([at[label] for label in result]))
            with np.errstate(all="ignore"):
                target += einsum(*parts, equation=equation).reshape(target.shape)
        with np.errstate(all="ignore"):
            return total.astype(dtype)

    shape = tuple([sizes[label] for label in result])
    return Method(dtype, shape, result.index(main_label) if main_label in result else leading_axis(shape), compute)


def matmul(call: ConstantCall) -> Method:
    a, b = call.inputs
    if a.shape[-1] != b.shape[max(len(b.shape) - 2, 0)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    batch = ascii_letters[26:]
    left = (batch + "mk")[-len(a.shape) :]
    right = (batch + "kn")[-len(b.shape) :] if len(b.shape) > 1 else "k"
    return _contraction(call.inputs, (left, right), "".join(c for c in batch + "mn" if c in left + right))


def einsum_(call: ConstantCall) -> Method:
    inputs, output = axis_labels(call.attrs["equation"], [len(x.shape) for x in call.inputs])
    spare = [letter for letter in ascii_letters if letter not in call.attrs["equation"]]
    *terms, result = ("".join(spare[-int(c[1:])] if c[0] == "." else c for c in term) for term in (*inputs, output))
    if not set(result) <= set("".join(terms)):
        raise ValueError("the result has a label that no input has")
    return _contraction(call.inputs, terms, result)


def reduce_sum(call: ConstantCall) -> Method:
    rank = len(call.inputs[0].shape)
    axes = reduced_axes(rank, call.parameter("axes"), call.parameter("noop_with_empty_axes"))
    term, keep = ascii_letters[:rank], call.parameter("keepdims")
    result = "".join(c.upper() if axis in axes else c for axis, c in enumerate(term) if keep or axis not in axes)
    return _contraction(call.inputs[:1], (term,), result)


def reduce_extreme(call: ConstantCall) -> Method:
    x, keep = call.inputs[0], call.parameter("keepdims")
    axes = reduced_axes(len(x.shape), call.parameter("axes"), call.parameter("noop_with_empty_axes"))
    kept = [axis for axis in range(len(x.shape)) if keep or axis not in axes]
    dtype = call.run(stand_in(x, (1,) * len(x.shape))).dtype
    choose, start = (np.maximum, extremes(dtype)[0]) if call.op == "ReduceMax" else (np.minimum, extremes(dtype)[1])

    def collapsed(box: Box) -> Box:
        return tuple([range(1) if axis in axes else part for axis, part in enumerate(box)])

    def compute(box: Box, reader: BoxReader) -> Array:
        outer = tuple([range(size) if axis in axes else box[kept.index(axis)] for axis, size in enumerate(x.shape)])
        found = np.full(extents(collapsed(outer)), start, dtype)
        for piece in cut(outer, blocks.PIECE_BYTES // dtype.itemsize, grain(x)):
            target = within(found, collapsed(outer), collapsed(piece))
            choose(target, choose.reduce(reader.read(x, piece), axes, keepdims=True), out=target)
        return found.reshape(extents(box))

    shape = tuple([1 if axis in axes else x.shape[axis] for axis in kept])
    is_across = grain(x) in axes or not shape
    return Method(dtype, shape, leading_axis(shape) if is_across else kept.index(grain(x)), compute)


METHODS: dict[str, Callable[[ConstantCall], Method]] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys((*VIEWS, "Identity"), reshape),
    "Concat": concat,
    "ConstantOfShape": constant,
    "Expand": expand,
    "Transpose": transpose,
    "Gather": gather,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
    "Tile": tile,
    "Einsum": einsum_,
    "MatMul": matmul,
    "ReduceMax": reduce_extreme,
    "ReduceMin": reduce_extreme,
    "ReduceSum": reduce_sum,
}
