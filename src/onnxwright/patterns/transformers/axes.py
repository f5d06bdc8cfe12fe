"""Follows the axes of a tensor through any chain of views, transposes and repetitions.

A tensor is a list of factors, outermost first. A view keeps that list, and a transpose regroups and permutes it:

    k = Transpose([b, 32, s] viewed as [b, 4, 8, s], perm=[0, 1, 3, 2])      (0) (1) (2) (3)
    [b, 4, 8, s] and [b, 32, s]                                              (0) (1) (3) (2)
    the [b, s, 32] that this was transposed from                             (0) (2) (1) (3)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from onnxwright.dim import Dim, exact_div, product
from onnxwright.ir import Shape
from onnxwright.patterns.algebra.guards import made_by
from onnxwright.patterns.transformers.reading import operands, padded, read_by
from onnxwright.rewrite import Draft, Node, Value
from onnxwright.rewrite.operands import elements, parameter, scalar
from onnxwright.rewrite.views import VIEWS

HEADS = 1
"""The axis that may turn out to be repeated."""
PICKED = -1
"""An axis of which the tensor is one entry, as when queries, keys and values come from one product."""

_LONGEST_CHAIN = 16


class Factor(NamedTuple):
    label: tuple[int, ...]
    """The axis that it stems from, and then 0 for the outer and 1 for the inner part, for each time it was split."""
    size: Dim


Groups: TypeAlias = list[list[Factor]]
"""The factors of each axis."""


class Step(NamedTuple):
    """A value that holds the elements of the tensor that is being followed."""

    value: Value
    factors: list[Factor]
    pick: int | None = None
    """The tensor's index on the `PICKED` axis."""

    @classmethod
    def of(cls, value: Value) -> Step:
        return cls(value, [Factor((axis,), size) for axis, size in enumerate(value.shape) if size != 1])

    def rows(self) -> list[Factor] | None:
        """The factors of all axes but the last."""
        groups = _regroup(self.factors, self.value.shape)
        return groups and _flatten(groups[:-1])  # type: ignore[return-value]

    def is_ordered(self, *axes: int) -> bool:
        labels = [factor.label for factor in self.factors]
        return labels == sorted(labels, key=lambda label: (axes.index(label[0]), label))

    def size(self, axis: int) -> Dim:
        return product([factor.size for factor in self.factors if factor.label[0] == axis])

    def arranged(self, op: Draft, shape: Shape) -> Value:
        """The elements with their axes in the first order again."""
        if self.is_ordered(*range(len(shape))):
            return op.view(self.value, shape)
        split = op.view(self.value, [factor.size for factor in self.factors])
        perm = sorted(range(len(self.factors)), key=lambda index: self.factors[index].label)
        return op.view(op.Transpose(split, perm=perm), shape)


def sources(op: Draft, start: Value | Step) -> Iterator[Step]:
    """The value, and then each one that it was merely rearranged, repeated or picked from."""
    step: Step | None = start if isinstance(start, Step) else Step.of(start)
    for _ in range(_LONGEST_CHAIN):
        if step is None:
            return
        yield step
        step = _step_back(op, step)


def results(op: Draft, value: Value) -> Iterator[Step]:
    """The value, and then each one that it is rearranged into, for as long as nothing else reads them."""
    step = Step.of(value)
    while True:
        yield step
        node = read_by(step.value, "Transpose", *VIEWS)
        if node is None or node.inputs[0] is not step.value or node.output.type.shape is None:
            return
        factors = step.factors
        if node.op == "Transpose":
            if (groups := _regroup(factors, step.value.shape)) is None:
                return
            factors = _flatten([groups[axis] for axis in op.get(node, "perm")])
        step = Step(node.output, factors)


def _step_back(op: Draft, step: Step) -> Step | None:
    node = step.value.producer
    if node is None or not node.inputs or (source := node.inputs[0]) is None or source.type.shape is None:
        return None
    if node.op in VIEWS:
        return step._replace(value=source)
    if node.op not in ("Transpose", "Expand", "Tile", "Concat", "Split", "Slice", "Gather"):
        return None
    if (groups := _regroup(step.factors, step.value.shape)) is None:
        return None
    if node.op == "Transpose":
        perm = op.get(node, "perm")
        return Step(source, _flatten([groups[perm.index(axis)] for axis in range(len(perm))]), step.pick)
    if node.op in ("Expand", "Tile", "Concat"):
        if node.op == "Concat" and any(piece is not source for piece in node.inputs):
            return None
        return _unrepeated(step, source, padded(source.shape, len(groups)), step.value.shape)
    if node.op == "Gather" and operands(node)[1].type.shape != ():
        return _ungathered(op, step, node)
    if step.pick is not None or (found := _picked(op, node, step.value)) is None:
        return None
    axis, index = found
    groups[axis : axis + (node.op != "Gather")] = [[Factor((PICKED,), source.shape[axis])]]
    return Step(source, _flatten(groups), index)


def _unrepeated(step: Step, source: Value, narrow: Shape, wide: Shape) -> Step | None:
    """Undo a broadcast from one shape to another, if that repeats each head in a row: 0 0 1 1, and not 0 1 0 1."""
    if (groups := _regroup(step.factors, wide)) is None or any(a not in (1, b) for a, b in zip(narrow, wide)):
        return None
    kept = _flatten([group for group, size in zip(groups, narrow) if size != 1])
    dropped = _flatten([group for group, size in zip(groups, narrow) if size == 1])
    last_head = max((factor.label for factor in kept if factor.label[0] == HEADS), default=())
    is_in_a_row = all(factor.label[0] == HEADS and factor.label > last_head for factor in dropped)
    return Step(source, kept, step.pick) if is_in_a_row else None


def _ungathered(op: Draft, step: Step, node: Node) -> Step | None:
    """Indices such as 0 0 1 1 repeat too."""
    (source, indices), axis = operands(node), op.get(node, "axis")
    listed, size = elements(indices), source.shape[axis]
    if not (listed and isinstance(size, int) and 0 < size <= len(listed)):
        return None
    times = len(listed) // size
    if listed != tuple(index // times for index in range(size * times)):
        return None
    before, after = source.shape[: axis + 1], source.shape[axis + 1 :]
    return _unrepeated(step, source, (*before, 1, *after), (*before, times, *after))


def _picked(op: Draft, node: Node, value: Value) -> tuple[int, int] | None:
    """The axis and the index, if the value is one entry along an axis of the node's input."""
    source, *rest = operands(node)
    axis, index = parameter(node, "axis", op.opset), None
    if node.op == "Gather":
        index = scalar(rest[0])
    elif node.op == "Split" and all(piece and piece.shape[axis] == 1 for piece in node.outputs):
        index = list(node.outputs).index(value)
    elif node.op == "Slice":
        starts, axes, steps = (parameter(node, name, op.opset) for name in ("starts", "axes", "steps"))
        if type(starts) is type(axes) is tuple and len(axes) == 1 and steps in (None, (1,)):
            axis, index = axes[0], starts[0] if value.shape[axes[0]] == 1 else None
    if index is None or not isinstance(size := source.shape[axis], int) or size < 2 or not -size <= index < size:
        return None
    return axis, index % size


def _regroup(factors: Sequence[Factor], shape: Shape) -> Groups | None:
    """Deal the factors out to the axes of a shape, splitting one where an axis ends inside it."""
    pending, groups = list(reversed(factors)), []
    for size in shape:
        group = []
        while size != 1:
            if not pending or size == 0 or pending[-1].size == 0:
                return None
            label, whole = pending.pop()
            if (rest := exact_div(size, whole)) is not None:
                group.append(Factor(label, whole))
                size = rest
            elif (rest := exact_div(whole, size)) is not None:
                group.append(Factor((*label, 0), size))
                pending.append(Factor((*label, 1), rest))
                size = 1
            else:
                return None
        groups.append(group)
    return None if pending else groups


def _flatten(groups: Groups) -> list[Factor]:
    return [factor for group in groups for factor in group]


def transposed(op: Draft, keys: Value) -> Value:
    """With the last two of four axes swapped."""
    if (node := made_by(keys, "Transpose")) and op.get(node, "perm") == (0, 1, 3, 2):
        return operands(node)[0]
    return op.Transpose(keys, perm=[0, 1, 3, 2])  # type: ignore[no-any-return]


def without_repeats(op: Draft, keys: Value, values: Value) -> tuple[Value, Value] | None:
    """Keys and values with each head once, if both repeat their heads alike."""
    chains = [[step for step in sources(op, value) if step.pick is None] for value in (keys, values)]
    heads = chains[0][-1].size(HEADS)
    if heads != chains[1][-1].size(HEADS) or heads == keys.shape[HEADS] or not isinstance(heads, int):
        return None

    def narrowest(chain: list[Step]) -> Value:
        steps = [step for step in chain if step.size(HEADS) == heads]
        step = next((step for step in reversed(steps) if step.is_ordered(0, 1, 2, 3)), steps[-1])
        batch, _, *rest = chain[0].value.shape
        return step.arranged(op, (batch, heads, *rest))

    return narrowest(chains[0]), narrowest(chains[1])
