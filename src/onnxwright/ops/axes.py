"""How an operator treats axes: in which other orders it can take its data, and what must change for that.

Each operator's statement stands beside its shape rule. One without a statement takes only the order that it has.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import TypeAlias, TypeVar

from onnxwright.dim import anonymous
from onnxwright.ir import Attributes, Node, Shape, Type
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.ops.registry import find_shape_rule
from onnxwright.ops.shuffles import Perm

Labels: TypeAlias = tuple[tuple[int, ...], ...]
"""For each axis, its parts that the other side of the operator has too. Merging two axes is `((0,), (1,))` before and
`((0, 1),)` after. An axis that comes or goes has none."""

Parameter: TypeAlias = str | int
"""A name as in `ops.spelling`, or the index of an input."""

_FEW_ELEMENTS = 4096


@dataclass(frozen=True, eq=False)
class Axes:
    """A perm here is that of the operands, unless it is said to be that of the outputs."""

    operands: int = 1
    """How many inputs, from the first on, hold data. Several of them broadcast."""
    links: tuple[Labels, Labels] | None = None
    """The axes of the one operand and of the output, where these are not the same."""
    naming: Mapping[Parameter, int | Sequence[int]] = field(default_factory=dict)
    """Parameters that name axes of the operands, with the axes that they name now."""
    listing: Sequence[Parameter] = ()
    """Parameters that have an entry for each axis, or two such lists in a row."""
    accepts: Callable[[Perm], bool] = lambda _: True
    is_slow: Callable[[Perm], bool] = lambda _: False
    """Whether runtimes lose as much by the change as two transposes of the output cost."""
    swaps: Callable[[Perm], bool] = lambda _: False
    """Whether the operands must change places."""
    rounds: bool = False
    """Whether another order may change some bit of a floating-point result."""

    def forward(self, perm: Perm) -> Perm | None:
        """The perm of the outputs, or None if theirs would be no transpose."""
        return perm if self.links is None else _carry(perm, *self.links)

    def backward(self, perm: Perm) -> Perm | None:
        """A perm of the operands that gives this one of the outputs."""
        return perm if self.links is None else _carry(perm, self.links[1], self.links[0])


def _carry(perm: Perm, here: Labels, there: Labels) -> Perm | None:
    """Axes that only the other side has keep their places."""
    place = {label: index for index, label in enumerate([label for axis in perm for label in here[axis]])}
    linked = [axis for axis, labels in enumerate(there) if labels]
    if any(place[b] != place[a] + 1 for labels in there for a, b in pairwise(labels)):
        return None
    ordered = iter(sorted(linked, key=lambda axis: place[there[axis][0]]))
    return tuple([next(ordered) if labels else axis for axis, labels in enumerate(there)])


def keeps_last(count: int) -> Callable[[Perm], bool]:
    """For `accepts`: so many axes at the end must stay where they are."""
    return lambda perm: all(perm[axis] == axis for axis in range(len(perm) - count, len(perm)))


def not_onto_last(axes: Container[int], output: Shape) -> Callable[[Perm], bool]:
    """For `accepts`: none of these axes may become the last of a large tensor.

    There onnxruntime would copy one element at a time, which costs more than two transposes.
    """
    is_large = prod([size for size in output if isinstance(size, int)]) > _FEW_ELEMENTS
    return lambda perm: not (is_large and perm[-1] in axes and len(perm) - 1 not in axes)


def dropping(rank: int, axes: Sequence[int]) -> tuple[Labels, Labels]:
    """For `links`: the output lacks these axes."""
    before = tuple([() if axis in axes else (axis,) for axis in range(rank)])
    return before, tuple(filter(None, before))


AxisRule: TypeAlias = Callable[[Call, Shape], Axes | None]
"""It gets the shape of the first output too."""

_Rule = TypeVar("_Rule", bound=AxisRule)
_rules: dict[str, AxisRule] = {}


def axis_rule(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(ops, rule))
        return rule

    return register


@lru_cache(maxsize=1024)
def _find_rule(op: str) -> AxisRule | None:
    find_shape_rule(op)  # Imports the operator's family.
    return _rules.get(op)


def axes_of(node: Node, opset: int) -> Axes | None:
    """None also where too little is known of the node's shapes and parameters."""
    first = node.outputs[0] if node.outputs else None
    if first is None or first.type.shape is None or node.domain or _find_rule(node.op) is None:
        return None
    inputs = tuple([value and value.type for value in node.inputs])
    return _apply(node.op, node.attrs, opset, inputs, len(node.outputs), first.type.shape)


@lru_cache(maxsize=4096)
def _apply(
    op: str, attrs: Attributes, opset: int, inputs: tuple[Type | None, ...], output_count: int, output: Shape
) -> Axes | None:
    call = Call(op, attrs, opset, inputs, output_count, Facts(), partial(anonymous, "axis"))
    try:
        axes = _rules[op](call, output)
        ranks = [len(call.shape(index)) for index in range(axes.operands)] if axes else ()
    except (Unknown, Contradiction, KeyError):
        return None
    return axes if axes and (axes.links or max(ranks) <= len(output)) else None
