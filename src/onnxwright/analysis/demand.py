"""Which part of each tensor its readers need. Demand starts at slices and gathers, and flows upstream by axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from onnxwright.analysis.context import Context
from onnxwright.analysis.neighbours import is_dequantized, made_by
from onnxwright.analysis.parts import (
    Lookup,
    Need,
    Part,
    Place,
    assuming_positive,
    covering,
    crop,
    lookup_from,
    selection,
)
from onnxwright.analysis.sensitivity import precedes_quantizer, reaches_discontinuity, require_same_bits
from onnxwright.analysis.slices import Cut
from onnxwright.dim import minimum
from onnxwright.errors import Declined, ExpressionError, LimitError, require
from onnxwright.ir import Node, Value
from onnxwright.ops.axes import Axes, Window, describe_axes, track_axis
from onnxwright.ops.element_types import FLOATS
from onnxwright.ops.spelling import END
from onnxwright.ops.traits import ELEMENTWISE, MOVES_DATA, PURE_ELEMENTWISE, QUANTIZERS, VIEWS

SELECTIONS = ("Slice", "Gather", "GatherND", "GatherElements")

_FIRST_OR_LAST = (Cut(0, 1), Cut(-1, END))
_STOPS = (Declined, ExpressionError, LimitError)


class Demand:
    """Finds the needed part of each value, in one sweep from the graph's last node to its first."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.computed: dict[Value, Need] = {}
        """The values of which a part is enough, and whose nodes can compute just that part."""
        self.wanted: dict[Node, dict[int, Need]] = {}
        """For each node that can compute a part, the parts that it needs of its inputs, by index."""
        self.windows: defaultdict[Node, dict[int, Window]] = defaultdict(dict)
        """The new strides and pads of each convolution or pool that computes a part, by axis."""
        self.selections: dict[Node, Value] = {}
        """The nodes that only select from their first input, each with the value that holds the selected part."""
        for node in reversed(context.graph.ordered()):
            readers = (reader for value in node.outputs if value for reader in value.uses)
            if node.op in SELECTIONS or any(reader in self.wanted or reader.op == "Gather" for reader in readers):
                with suppress(*_STOPS):
                    self._visit(node)

    def regions(self) -> Iterator[list[Node]]:
        """The nodes that must change together, in order: those joined by values of which only a part is computed."""
        seen: set[Node] = set()
        for first in self.computed:
            region = [first.producer] if first.producer and first.producer not in seen else []
            seen.update(region)
            for node in region:
                made = [reader for value in node.outputs if value in self.computed for reader in value.uses]
                read = [value.producer for value in node.inputs if value in self.computed]
                fresh = [other for other in dict.fromkeys([*made, *read]) if other and other not in seen]
                seen.update(fresh)
                region += fresh
            if region:
                yield sorted(region, key=lambda node: node.position)

    def _visit(self, node: Node) -> None:
        require(node.output.type.values is None, "it computes sizes")
        if self._starts_lookup(node):
            return
        needs = {index: self._need(value) for index, value in enumerate(node.outputs) if value and value.uses}
        own: Need = {}
        if node.op in ("Slice", "Gather"):
            with suppress(*_STOPS):
                own = selection(self._context, node)
        wanted: defaultdict[int, Need] = defaultdict(dict)
        for part in next(iter(needs.values()), {}).values():
            with suppress(*_STOPS):
                self._pass(node, part, needs, own, wanted)
        if own and 1 not in wanted:
            wanted[0] = own | wanted[0]
            self.selections[node] = node.output
        if wanted or node in self.windows or any(value in self.computed for value in node.outputs):
            self.wanted[node] = dict(wanted)

    def _starts_lookup(self, node: Node) -> bool:
        with suppress(*_STOPS):
            part = lookup_from(self._context, node)
            if part and isinstance(part.choice, Lookup) and part.choice.node.output not in self.computed:
                self.wanted.pop(part.choice.node, None)
                self.wanted[node], self.selections[node] = {0: {1: part}}, part.choice.node.output
                return True
        return False

    def _need(self, value: Value) -> Need:
        """The part of a value that all its readers together need. An empty result stands for the whole tensor."""
        needs = []
        for reader, index in value.uses.items():
            wanted = self.wanted.get(reader)
            if wanted is None:
                return {}
            indices = [index] if index >= 0 else [i for i, read in enumerate(reader.inputs) if read is value]
            needs += [wanted.get(index, {}) for index in indices]
        shared = [axis for axis in needs[0] if all(axis in need for need in needs)]
        parts = (covering(self._context, [need[axis] for need in needs]) for axis in shared)
        # A tensor that is broadcast over the batch would grow if a row were looked up for each item.
        return {part.place.axis: part for part in parts if part and not (part.items and part.items.size == 1)}

    def _pass(self, node: Node, part: Part, needs: dict[int, Need], own: Need, wanted: dict[int, Need]) -> None:
        """Let the node compute only this part of one axis, or decline with nothing changed."""
        context, axis = self._context, part.place.axis
        axes, window, outputs = describe_axes(node, context.opset), None, {0: part}
        if node.op in VIEWS:
            inputs = {0: _before_view(node, part)}
        elif axes is None:
            raise Declined("nothing is known of its axes")
        elif node.op == "Slice" and axis in own:
            inputs = {0: _before_slice(own[axis], part)}
        elif axis in axes.windows:
            inputs, window = _before_window(context, node, axes.windows[axis], part)
        else:
            inputs, outputs = _along_tracks(context, node, part)
        require(0 in needs or node.op == "Split", "only later outputs are read")
        for index, its_part in outputs.items():
            require(index not in needs or its_part in needs[index].values(), "its outputs are needed differently")
        for index, its_part in inputs.items():
            others = wanted.get(index, {}).values()
            require(all(_axes_of(its_part).isdisjoint(_axes_of(other)) for other in others), "two parts share an axis")
        _require_harmless(context, node, axes, part, [node.operand(index) for index in inputs])
        for index, its_part in inputs.items():
            wanted[index][its_part.place.axis] = its_part
        for index, its_part in outputs.items():
            if index in needs and (value := node.outputs[index]):
                self.computed.setdefault(value, {})[its_part.place.axis] = its_part
        if window:
            self.windows[node][axis] = window


def _axes_of(part: Part) -> set[int]:
    return {place.axis for place in (part.place, part.items) if place}


def rounds(context: Context, node: Node) -> bool:
    """Whether a node may give an element other bits when it computes fewer."""
    axes = describe_axes(node, context.opset)
    return axes is not None and axes.rounds and node.operand().elem_type in FLOATS


def _require_harmless(context: Context, node: Node, axes: Axes | None, part: Part, inputs: list[Value]) -> None:
    """Declines where computing only this part is correct in theory, but could be slower or fail in a runtime."""
    if rounds(context, node):
        is_sensitive = precedes_quantizer(context, node.output) or reaches_discontinuity(node.output)
        require(not is_sensitive, "a change in the last bit would be magnified")
    if node.op in ELEMENTWISE:
        require_same_bits(context, node)
    elif node.op not in MOVES_DATA and not (node.op == "MatMul" and node.operand(1).rank == 2):
        is_filled = context.builder.inference.facts(node.graph).proves_zero_with(part.size, part.place.size)
        require(is_filled or context.proves_ge(part.size, 1), "kernels fail on empty tensors")
    if node.op in ("Resize", "Upsample") and axes and axes.rounds:
        is_apart = node.output.rank > 3 and part.place.axis < 2
        require(is_apart, "kernels blend along unscaled axes too, by a weight of 0 that hands on a NaN")
    is_grouped = node.op in QUANTIZERS or any(map(_is_in_quantized_group, [node.output, *inputs]))
    require(not is_grouped, "runtimes fuse an operator with its quantization")
    is_last = part.place.axis == node.output.rank - 1
    require(not (is_last and node.op in ELEMENTWISE and context.target.fuses(node)), "it would split a fused formula")


def _is_in_quantized_group(value: Value) -> bool:
    """Whether a `DequantizeLinear` makes the value for readers that a runtime will run in integers."""
    if not is_dequantized(value) or value.producer is None:
        return False
    source = value.producer.operand()
    return len(value.uses) > 1 or source.producer is None or made_by(source, *QUANTIZERS, *MOVES_DATA) is not None


def places_before(context: Context, node: Node, place: Place) -> dict[int, Place]:
    """Where in each input the positions at `place` in the node's output come from. Broadcast inputs have no entry."""
    if node.op in VIEWS:
        return {0: place.in_view(node.output.shape, node.operand().shape)}
    axes, track = describe_axes(node, context.opset), track_axis(node, place.axis, context.opset)
    if axes is None or track is None or axes.sizes is not None:
        raise Declined("the axis does not pass")
    found = {}
    for index, axis in track.inputs.items():
        size = node.operand(index).shape[axis]
        if size == node.output.shape[place.axis]:
            found[index] = place._replace(axis=axis)
        elif size != 1:
            require(place.is_whole_axis, "an input may or may not be broadcast")
            found[index] = Place(axis, size)
    return found


def _along_tracks(context: Context, node: Node, part: Part) -> tuple[dict[int, Part], dict[int, Part]]:
    """The part of each input and of each output that corresponds to this part of the first output."""
    inputs = {}
    for index, place in places_before(context, node, part.place).items():
        inputs[index] = part._replace(place=place)
        if place.size != part.place.size:  # Broadcast or not, it ends where the result does.
            require(part.choice in _FIRST_OR_LAST, "an input may or may not be broadcast")
            inputs[index] = Part(place, part.choice, 1 if context.proves_ge(place.size, 1) else minimum(place.size, 1))
    require(inputs, "no input has the axis")
    track = track_axis(node, part.place.axis, context.opset)
    assert track is not None
    if not (part.items and isinstance(part.choice, Lookup)):
        return inputs, {i: part._replace(place=part.place._replace(axis=axis)) for i, axis in track.outputs.items()}
    items = places_before(context, node, part.items)
    require(all(place.size == part.choice.batch for place in items.values()), "an input may or may not be broadcast")
    require(part.choice.keeps_items or items.keys() <= inputs.keys(), "an item may be looked up in another")
    for index, its_part in inputs.items():
        if index not in items:
            is_mask = (node.op, index) == ("Attention", 3)
            require(is_mask or node.op in PURE_ELEMENTWISE, "an input lacks the batch, and is not broadcast over it")
            items[index] = Place(its_part.place.axis - (2 if is_mask else part.place.axis - part.items.axis), 1)
        inputs[index] = its_part._replace(items=items[index])
    require(node.op == "Split" or list(track.outputs) == [0], "another output has the positions")
    return inputs, dict.fromkeys(track.outputs, part)


def _before_view(node: Node, part: Part) -> Part:
    shape, source = node.output.shape, node.operand().shape
    if not isinstance(part.choice, Lookup):
        return part._replace(place=part.place.in_view(shape, source))
    shape, source = (tuple([assuming_positive(size, part.place.size) for size in sizes]) for sizes in (shape, source))
    place, items = part.place.in_view(shape, source), part.items and part.items.in_view(shape, source)
    require(place.is_whole_axis and (not items or items.is_whole_axis), "the batch or the positions are merged")
    return part._replace(place=place, items=items)


def _before_slice(first: Part, second: Part) -> Part:
    if not (isinstance(first.choice, Cut) and isinstance(second.choice, Cut) and second.place.is_whole_axis):
        raise Declined("a bound is computed")
    return Part(first.place, first.choice.then(second.choice, first.place.size), second.size)


def _before_window(context: Context, node: Node, window: Window, part: Part) -> tuple[dict[int, Part], Window]:
    """The part of the input that a convolution or pool needs for a part of its output, and its new window.

    Each window that is left out at an end removes one stride from the padded input, starting with the padding.
    """
    if part.margins is None or not isinstance(part.choice, Cut):
        raise Declined("the margins are not fixed")
    front, back = (margin * window.stride - pad for margin, pad in zip(part.margins, (window.before, window.after)))
    axis = part.place.axis
    size = node.operand().shape[axis]
    kept = crop(context, Place(axis, size), max(front, 0), max(back, 0))
    require(context.proves_ge(size - front - back, window.reach), "there may be no window left")
    require(not any(part.margins) or context.proves_ge(kept.size if kept else size, 1), "only padding may be left")
    step = 1 if part.size == 1 else part.choice.step
    moved = window._replace(stride=window.stride * step, before=max(-front, 0), after=max(-back, 0))
    return {0: kept} if kept else {}, moved
