"""Parts of a tensor, axis by axis, and the nodes that take them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import made_by, only_reader, unviewed
from onnxwright.analysis.parameters import elements
from onnxwright.analysis.progressions import Progression, Progressions
from onnxwright.analysis.slices import Cut, cuts_of
from onnxwright.dim import Dim, Expr, exact_div, maximum, product, substitute, symbols
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops.spelling import END, NO_END
from onnxwright.ops.traits import ARG_REDUCTIONS, VIEWS


class Place(NamedTuple):
    """Locates `size` positions in a tensor. They are the middle factor of an axis of `outer * size * inner`."""

    axis: int
    size: Dim
    outer: Dim = 1
    inner: Dim = 1

    @property
    def is_whole_axis(self) -> bool:
        return self.outer == self.inner == 1

    def in_view(self, shape: Shape, view: Shape) -> Place:
        """The same positions in another view of the same elements. Declines if they span several of its axes."""
        before, after = product(shape[: self.axis]) * self.outer, product(shape[self.axis + 1 :]) * self.inner
        for axis, size in enumerate(view if 0 not in view else ()):
            outer, inner = exact_div(before, product(view[:axis])), exact_div(after, product(view[axis + 1 :]))
            if outer is not None and inner is not None and outer * self.size * inner == size:
                return Place(axis, self.size, outer, inner)
        raise Declined("a view deals the positions out to several axes")


class Lookup(NamedTuple):
    """One computed position for each item of a batch, such as its last token that is no padding."""

    node: Node
    """The `GatherND` or `GatherElements` that takes them, or a `Gather` from the flattened batch."""
    batch: Dim
    keeps_items: bool
    """Whether each item of the result is proven to come from the same item of the batch."""


class Part(NamedTuple):
    """Some positions of one axis, chosen by constant bounds, by a `Slice` or `Gather` node, or by a lookup."""

    place: Place
    choice: Cut | Node | Lookup
    size: Dim
    """The number of positions."""
    items: Place | None = None
    """For a lookup, where the batch is. In a tensor that is broadcast over it, that axis is 1 or is absent."""

    @property
    def margins(self) -> tuple[int, int] | None:
        """How many positions are left out at the front and at the back, if that is fixed."""
        cut, whole = self.choice, self.place.size
        if not isinstance(cut, Cut) or not self.place.is_whole_axis:
            return None
        if isinstance(whole, int):
            positions = cut.positions(whole)
            return (positions[0], whole - 1 - positions[-1]) if positions else None
        return (cut.start, max(-cut.end, 0)) if cut.start >= 0 and (cut.end < 0 or cut.end in NO_END) else None


Need: TypeAlias = dict[int, Part]
"""The needed part of a tensor, by axis. An axis that is not listed is needed whole."""


def crop(context: Context, place: Place, front: int, back: int) -> Part | None:
    """The part without so many positions at the front and at the back, or None if that is the whole axis."""
    left = place.size - front - back
    size = left if context.proves_ge(left, 0) else maximum(left, 0)
    return Part(place, Cut(front, -back or END), size) if front or back else None


def covering(context: Context, parts: Sequence[Part]) -> Part | None:
    """The smallest part that contains all these parts of one axis, or None if that is the whole axis."""
    if all(part == parts[0] for part in parts):
        return parts[0]
    margins = [found for part in parts if (found := part.margins)]
    if len(margins) < len(parts):
        return None
    fronts, backs = zip(*margins)
    return crop(context, parts[0].place, min(fronts), min(backs))


def narrowed(shape: Shape, need: Need) -> Shape:
    """The shape of that part of a tensor."""
    sizes = dict(enumerate(shape))
    for place, choice, size, items in need.values():
        sizes[place.axis] = place.outer * size * place.inner
        if items and isinstance(choice, Lookup):
            sizes |= dict.fromkeys(range(items.axis, 0), 1) | {items.axis: choice.batch}
    return tuple([sizes[axis] for axis in sorted(sizes)])


def selection(context: Context, node: Node) -> Need:
    """What a `Slice` or a `Gather` takes of its data. Declines if that may be more than there is."""
    shape = node.operand().shape
    if node.op == "Slice":
        cuts, sizes = cuts_of(context, node), node.output.shape
        require(all(cut.step > 0 for cut in cuts.values()) and 0 not in sizes, "it runs backwards, or takes nothing")
        is_constant = all(cut.is_constant for cut in cuts.values())
        require(is_constant or node.operand(1).shape == (1,), "it has computed bounds on several axes")
        return {a: Part(Place(a, shape[a]), cut if is_constant else node, sizes[a]) for a, cut in cuts.items()}
    axis, indices = context.get(node, "axis"), node.operand(1)
    place, count = Place(axis, shape[axis]), product(indices.shape)
    require(count != 0 and place.size != 1 and context.proves_ge(place.size + 1, count), "it may repeat positions")
    if count == 1 and (listed := elements(indices)):
        return {axis: Part(place, Cut(listed[0], listed[0] + 1 or END), 1)}
    return {axis: Part(place, node, count)}


def lookup_from(context: Context, node: Node) -> Part | None:
    """Recognizes `x[arange(batch), positions]` in any exporter's spelling, given the first of its nodes."""
    if node.op in VIEWS:
        gather = only_reader(node.output)
        if gather is None or gather.op != "Gather" or gather.inputs[0] is not node.output:
            return None
    elif node.op in ("GatherND", "GatherElements"):
        gather = node
    else:
        return None
    shape, indices = node.operand().shape, gather.operand(1)
    require(len(shape) >= 2 and indices.rank and shape[1] != 1, "there is no batch of sequences")
    batch, length = indices.shape[0], shape[1]
    if gather.op == "Gather":
        is_flat = context.get(gather, "axis") == 0 and node.output.shape[0] == shape[0] * length
        require(is_flat and indices.shape == shape[:1] != (1,), "it does not take a row for each item")
        keeps_items = _is_row_of_each_item(context, indices, length)
    elif gather.op == "GatherND":
        skipped = context.get(gather, "batch_dims") or 0
        require(indices.shape == (batch, 2 - skipped) and skipped < 2, "it does not take a row for each item")
        require(assuming_positive(shape[0], length) == batch, "it does not take a row for each item")
        stack = made_by(indices, "Concat")
        keeps_items = skipped == 1 or (stack is not None and _steps_by(context, stack.operand(), (batch, 1), 1))
    else:
        is_row = context.get(gather, "axis") == 1 and indices.shape == (shape[0], 1, *shape[2:])
        require(is_row and product(unexpanded(indices).shape[1:]) == 1, "it does not take a row for each item")
        require(unexpanded(indices).shape[0] == batch and unexpanded(indices).rank == len(shape), "all items take one")
        keeps_items = True
    items = None if shape[0] == 1 else Place(0, batch)
    return Part(Place(1, length), Lookup(gather, batch, keeps_items), 1, items)


def unexpanded(value: Value) -> Value:
    return node.operand() if (node := made_by(value, "Expand")) else value


def assuming_positive(size: Dim, length: Dim) -> Dim:
    """Simplifies a size, assuming that `length` is at least 1. Exported views often differ only where it is 0."""
    if not isinstance(length, Expr) or symbols(length) != (length,):
        return size
    return substitute(substitute(size, {length: length + 1}), {length: length - 1})


def _steps_by(context: Context, value: Value, shape: Shape, step: Dim) -> bool:
    """Whether the value is `0, step, 2 * step, ...` along its first axis."""
    try:
        return value.shape == shape and Progressions(context).of(value) == Progression(0, (step, 0)[: len(shape)])
    except Declined:
        return False


def _is_row_of_each_item(context: Context, indices: Value, length: Dim) -> bool:
    """Whether the indices are `arange(batch) * length + positions`, with no position that could leave its item."""
    total = made_by(indices, "Add")
    for starts, positions in (total.operands, total.operands[::-1]) if total else ():
        if _steps_by(context, starts, indices.shape, length):
            if node := made_by(unviewed(positions), *ARG_REDUCTIONS):
                return bool(node.operand().shape[context.get(node, "axis")] == length)
            node = made_by(unviewed(positions), "Mod")
            return node is not None and not node.attrs.get("fmod") and node.operand(1).type.values == (length,)
    return False
