"""What can be said of the runtime that must run a result. `onnxwright.targets` says it for each runtime.

Rules ask `op.target`, and name no runtime. The engine declines any new node that the target lacks or avoids.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias, cast

from onnxwright.ir import type_name
from onnxwright.ops.schemas import find_schema

if TYPE_CHECKING:
    from onnxwright.ir import Node, Value
    from onnxwright.rewrite import Rule


@dataclass(frozen=True)
class Limit:
    """Some calls of some operators. With neither `types` nor `max_rank`, it is all their calls in these opsets."""

    operators: frozenset[str]
    types: frozenset[int] | None = None
    """The element types that are within the limit."""
    max_rank: int | None = None
    opsets: range = range(1 << 16)

    def objection(self, op: str, opset: int, elem_type: int, rank: int) -> str | None:
        """What is past the limit, in words. An element type or a rank that is not known is 0, and passes."""
        if opset not in self.opsets:
            return None
        if self.types is not None and elem_type and elem_type not in self.types:
            return f"{op} on {type_name(elem_type)}"
        if self.max_rank is not None and rank > self.max_rank:
            return f"{op} at rank {rank}"
        return op if self.types is None and self.max_rank is None else None


class Limits:
    """Limits, looked up by operator."""

    def __init__(self, limits: Iterable[Limit] = ()) -> None:
        self._limits = tuple(dict.fromkeys(limits))
        self._by_operator: dict[str, list[Limit]] = {}
        for limit in self._limits:
            for op in limit.operators:
                self._by_operator.setdefault(op, []).append(limit)

    def __iter__(self) -> Iterator[Limit]:
        return iter(self._limits)

    def objection(self, op: str, opset: int, elem_type: int = 0, rank: int = 0) -> str | None:
        objections = (limit.objection(op, opset, elem_type, rank) for limit in self._by_operator.get(op, ()))
        return next(filter(None, objections), None)

    def objection_to(self, node: Node, opset: int) -> str | None:
        if node.op not in self._by_operator:
            return None
        ranks = [len(value.type.shape or ()) for value in (*node.inputs, *node.outputs) if value]
        return self.objection(node.op, opset, _data_type(node, opset), max(ranks, default=0))


def _data_type(node: Node, opset: int) -> int:
    """The element type by which runtimes list a node's kernel: that of its data, not of its indices or conditions."""
    schema = find_schema(node.op_type, opset, node.domain)
    keeps_type = schema and any(formal.variable == schema.outputs[0].variable for formal in schema.inputs)
    data = node.outputs[0] if keeps_type or not node.inputs else node.inputs[0]
    return data.type.elem_type if data else 0


class Idiom(Enum):
    """A spelling that a runtime runs faster than its equals."""

    GELU_BY_DIVISION = "gelu-by-division"
    """Below opset 20, Gelu as `x * 0.5 * (Erf(x / sqrt(2)) + 1)`, and its approximation with `Pow(x, 3)`."""
    SQUARE_AS_POWER = "square-as-power"
    """`Pow(x, 2)` in the variance of a normalization that is written out."""
    PRELU_AS_MAXIMUM = "prelu-as-maximum"
    """`Max(x, x * slope)` in place of `PRelu`."""


class Defect(Enum):
    """A way in which a runtime departs from the specification, and around which a rule must work."""

    ATTENTION_REFUSES_EMPTY = "attention-refuses-empty"
    """`Attention` fails on a batch or a length of 0."""
    ATTENTION_NEEDS_FULL_MASK = "attention-needs-full-mask"
    """`Attention` does not broadcast a mask over queries or keys."""
    ATTENTION_ZEROES_LOWEST = "attention-zeroes-lowest"
    """`Attention` gives zeros for a row that is masked with the lowest finite number."""
    TRANSPOSE_PREVENTS_ROUNDING = "transpose-prevents-rounding"
    """A `MatMul` that reads a dequantized weight directly has its other operand rounded to 8 bits."""


@dataclass(frozen=True)
class Costs:
    """The sizes at which one way of computing something overtakes another."""

    gather_row_bytes: int = 0
    """From rows of this length on, a `Gather` is as quick as one transpose or concatenation."""
    few_rows: int = 1 << 62
    long_sum: int = 0
    """Splitting the result of a merged product pays with few rows, or with sums of this many terms."""
    slow_in_float16: Collection[str] = ()


Veto: TypeAlias = Callable[["Value", "Value", int, bool], str | None]
"""Given an old value, its replacement, the opset and whether bits must be kept: why the runtime could not take that."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    lacks: Limits = field(default_factory=Limits)
    """What the runtime cannot run."""
    avoids: Limits = field(default_factory=Limits)
    """What no rewrite may introduce: all that it lacks, and what it runs slowly or only in some releases."""
    opset: int | None = None
    """The newest that it loads."""
    prefers: frozenset[Idiom] = frozenset()
    defects: frozenset[Defect] = frozenset()
    costs: Costs = field(default_factory=Costs)
    vetoes: Sequence[Veto] = ()
    """For defects that depend on more than one node."""
    fusions: Sequence[Callable[[Node], bool]] = ()
    rules: Mapping[str, Sequence[Rule]] = field(default_factory=dict)
    """Its own rewrites, in named groups that win or lose together. Those under no name are not there for speed."""
    float32_rules: Mapping[str, Sequence[Rule]] = field(default_factory=dict)
    """The same, for a model that is not converted to another element type."""

    def fuses(self, node: Node) -> bool:
        """Whether the runtime merges the node with its neighbours, so that it costs nothing and should stay."""
        return any(fuses(node) for fuses in self.fusions)


def default_target() -> Target:
    """The target that stands for all runtimes. It is found by name, as the targets are built on the rules."""
    return cast(Target, import_module("onnxwright.targets").DEFAULT)
