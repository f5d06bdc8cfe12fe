"""How an operator treats axes: which of them pass through it, and in which other orders it can take its data.

An axis *passes* if the operator treats each position along it separately and alike. Each operator describes this with
an `@axis_rule` beside its shape rule. Without one, no axis passes, and the operator takes no other order.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, TypeAlias

from onnxwright.dim import Dim, anonymous
from onnxwright.ir import Attributes, Node, Shape, Type
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.ops.registry import Registry
from onnxwright.ops.shuffles import Perm

Labels: TypeAlias = tuple[tuple[int, ...], ...]
"""For each axis, labels for those of its parts that are on both sides of the operator.

A view that merges two axes has `((0,), (1,))` before and `((0, 1),)` after. An axis that is added or dropped has none.
"""

Parameter: TypeAlias = str | int
"""A name as in `ops.spelling`, or the index of an input."""

Destinations: TypeAlias = Sequence[int | None]
"""For each axis of a tensor, the axis of the operator's first output that runs along it, if there is one."""

_FEW_ELEMENTS = 4096


class Window(NamedTuple):
    """How the kernel moves along one axis."""

    reach: Dim
    """The distance from the kernel's first element to its last, including dilation."""
    stride: int
    dilation: int
    before: int
    after: int


@dataclass(frozen=True, eq=False)
class Axes:
    """How one node treats axes. Each perm here reorders the operands, unless it is said to reorder the outputs."""

    operands: int = 1
    """How many inputs, from the first on, hold data. Several of them broadcast."""
    links: tuple[Labels, Labels] | None = None
    """The axes of the one operand and of the output, where these are not the same."""
    naming: Mapping[Parameter, int | Sequence[int]] = field(default_factory=dict)
    """Parameters that name axes of the operands, with the axes that they name now."""
    listing: Sequence[Parameter] = ()
    """Parameters that have an entry for each axis, or two such lists in a row."""
    accepts: Callable[[Perm], bool] = lambda _: True
    """Whether the operator can work on operands that are transposed by this perm."""
    is_slow: Callable[[Perm], bool] = lambda _: False
    """Whether runtimes lose as much by the change as two transposes of the output cost."""
    swaps: Callable[[Perm], bool] = lambda _: False
    """Whether the operands must change places."""
    rounds: bool = False
    """Whether another order may change some bit of a floating-point result."""
    permutes: bool = True
    """Whether it takes any other order at all."""
    mixed: Container[int] = ()
    """The axes of the first output along which a position depends on others, or on where it stands."""
    inputs: Mapping[int, Destinations] = field(default_factory=dict)
    """By index, the axes of inputs that do not line up with the output by `links` or by broadcasting."""
    outputs: Mapping[int, Destinations] = field(default_factory=dict)
    """By index, the axes of later outputs that differ from the first output."""
    windows: Mapping[int, Window] = field(default_factory=dict)
    """The mixed axes along which each position is made from a window of the first input, padded as `pads` says."""
    sizes: int | None = None
    """The input that lists the output's sizes, which must change when a size does."""

    def forward(self, perm: Perm) -> Perm | None:
        """The perm of the outputs for this perm of the operands, or None if the outputs would not be a transpose."""
        return perm if self.links is None else _carry(perm, *self.links)

    def backward(self, perm: Perm) -> Perm | None:
        """A perm of the operands that gives this one of the outputs."""
        return perm if self.links is None else _carry(perm, self.links[1], self.links[0])


def _carry(perm: Perm, here: Labels, there: Labels) -> Perm | None:
    """Carries a perm from one side of an operator to the other. Axes that only that side has keep their places."""
    place = {label: index for index, label in enumerate([label for axis in perm for label in here[axis]])}
    linked = [axis for axis, labels in enumerate(there) if labels]
    if any(place[b] != place[a] + 1 for labels in there for a, b in pairwise(labels)):
        return None
    ordered = iter(sorted(linked, key=lambda axis: place[there[axis][0]]))
    return tuple([next(ordered) if labels else axis for axis, labels in enumerate(there)])


def keeps_last(count: int) -> Callable[[Perm], bool]:
    """Makes an `accepts` that holds the last `count` axes in place."""
    return lambda perm: all(perm[axis] == axis for axis in range(len(perm) - count, len(perm)))


def not_onto_last(axes: Container[int], output: Shape) -> Callable[[Perm], bool]:
    """Makes an `accepts` that keeps these axes from becoming the last axis of a large tensor.

    There onnxruntime would copy one element at a time, which costs more than two transposes.
    """
    is_large = prod([size for size in output if isinstance(size, int)]) > _FEW_ELEMENTS
    return lambda perm: not (is_large and perm[-1] in axes and len(perm) - 1 not in axes)


def aligned(call: Call, output: Shape, *indices: int) -> dict[int, Destinations]:
    """Makes the `inputs` entries for those of these inputs that are given, which broadcast to the output."""
    return {index: range(len(output) - len(call.shape(index)), len(output)) for index in indices if call.has(index)}


def leading(count: int, rank: int) -> Destinations:
    """Makes an `inputs` entry in which only the first `count` axes pass."""
    return [axis if axis < count else None for axis in range(rank)]


def dropping(rank: int, axes: Sequence[int]) -> tuple[Labels, Labels]:
    """Makes the `links` of an operator whose output lacks these axes."""
    before = tuple([() if axis in axes else (axis,) for axis in range(rank)])
    return before, tuple(filter(None, before))


def in_fixed_order(inputs: Mapping[int, Destinations], **fields: Any) -> Axes:
    """The `Axes` of an operator that takes no other order. Only the axes that `inputs` lists pass through it."""
    return Axes(0, permutes=False, inputs=inputs, **fields)


AxisRule: TypeAlias = Callable[[Call, Shape], Axes | None]
"""Takes the call and the shape of its first output."""


axis_rule = Registry[AxisRule]()


def axes_of(node: Node, opset: int) -> Axes | None:
    """The `Axes` of a node that can take its data in other orders, and None for any other node."""
    axes = describe_axes(node, opset)
    return axes if axes and axes.permutes else None


class Track(NamedTuple):
    """The axis of each input and output, by index, that runs along one axis of a node's first output.

    The node treats all positions along it alike and apart: taking some of them from these inputs gives the same ones of
    these outputs. An input that is not listed, or whose axis has the size 1, serves all positions.
    """

    inputs: dict[int, int]
    outputs: dict[int, int]


def track_axis(node: Node, axis: int, opset: int) -> Track | None:
    """Follows an output axis through the node, or gives None if it does not pass, as where a view splits it."""
    axes = describe_axes(node, opset)
    if axes is None or axis in axes.mixed:
        return None
    rank = node.output.rank
    inputs: dict[int, Destinations]
    if axes.links:
        before, after = axes.links
        inputs = {0: [after.index(labels) if labels and labels in after else None for labels in before]}
    else:
        inputs = {i: range(rank - value.rank, rank) for i, value in enumerate(node.inputs[: axes.operands]) if value}
    outputs = {i: axes.outputs.get(i, range(rank)) for i, value in enumerate(node.outputs) if value}
    sides = ({**inputs, **axes.inputs}, outputs)
    track = Track(*[{i: found.index(axis) for i, found in side.items() if axis in found} for side in sides])
    return track if track.inputs or (axes.sizes is not None and not axes.links) else None


def describe_axes(node: Node, opset: int) -> Axes | None:
    """The `Axes` of a node, or None if its operator has no rule or too little is known of its inputs."""
    first = node.outputs[0] if node.outputs else None
    if first is None or first.type.shape is None or axis_rule.find(node.op) is None:
        return None
    inputs = tuple([value and value.type for value in node.inputs])
    return _apply(node.op, node.attrs, opset, inputs, len(node.outputs), first.type.shape)


@lru_cache(maxsize=4096)
def _apply(
    op: str, attrs: Attributes, opset: int, inputs: tuple[Type | None, ...], output_count: int, output: Shape
) -> Axes | None:
    call = Call(op, attrs, opset, inputs, output_count, Facts(), partial(anonymous, "axis"))
    try:
        rule = axis_rule.find(op)
        axes = rule(call, output) if rule else None
        ranks = [len(call.shape(index)) for index in range(axes.operands)] if axes else ()
    except (Unknown, Contradiction, KeyError):
        return None
    return axes if axes and (axes.links or max(ranks, default=0) <= len(output)) else None
