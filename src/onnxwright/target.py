"""What can be said of the runtime that must run a result. `onnxwright.targets` says it for each runtime.

Rules ask `op.target`, and name no runtime. The engine declines any new node that the target avoids, and
`rules.lowering` replaces those that it lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias, cast

from onnxwright.limits import Limit, Limits

if TYPE_CHECKING:
    from onnxwright.ir import Node, Value
    from onnxwright.rewrite import Rule


class Idiom(Enum):
    """A spelling that a runtime runs faster than its equals."""

    GELU_BY_DIVISION = "gelu-by-division"
    """Below opset 20, Gelu as `x * 0.5 * (Erf(x / sqrt(2)) + 1)`, and its approximation without `Pow`."""
    SQUARE_AS_POWER = "square-as-power"
    """`Pow(x, 2)` in the variance of a normalization that is written out."""
    HARD_SWISH_BY_CLIP = "hard-swish-by-clip"
    """Below opset 14, `x * Clip(x + 3, 0, 6) / 6` as it is written, and not `x * HardSigmoid(x)`."""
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
    float32_only: Collection[str] = ()
    """The operators that a conversion to float16 leaves alone, since they would be slower or fail."""


Veto: TypeAlias = Callable[["Value", "Value", int, bool], str | None]
"""Given an old value, its replacement, the opset and whether bits must be kept: why the runtime could not take that."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    lacks: Limits = field(default_factory=Limits)
    """What the runtime cannot run. A result that still holds such a node is refused."""
    lowers: Limits = field(default_factory=Limits)
    """What is replaced where it can be: all that it lacks, and what only some releases or a slower device can run."""
    avoids: Limits = field(default_factory=Limits)
    """What no rewrite may introduce: all that it lowers, and what it runs slowly."""
    allows: frozenset[str] = frozenset()
    """The operators that a rewrite may introduce although an included runtime cannot run them."""
    opset: int | None = None
    """The newest that it loads."""
    plain_names: bool = False
    """Whether it takes only short identifiers as names."""
    named_sizes: bool = False
    """Whether shape notes should name open sizes, so that it sees which are equal."""
    skip: frozenset[str] = frozenset()
    """The standard rules whose results it fuses worse than their sources."""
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

    def permissive(self) -> Target:
        """For a conversion that the user asks for: it may introduce what cannot run, for lowering to replace."""
        failing = set(self.lowers)
        return replace(self, avoids=Limits(x for x in self.avoids if x.among is None and x not in failing))

    def without(self, limits: Sequence[Limit], is_fatal: bool) -> Target:
        """The same runtime with more limits, which it lacks or only lowers."""
        lowers, avoids = Limits([*self.lowers, *limits]), Limits([*self.avoids, *limits])
        return replace(self, lacks=Limits([*self.lacks, *(limits if is_fatal else ())]), lowers=lowers, avoids=avoids)


def default_target() -> Target:
    """The target that stands for all runtimes. It is found by name, as the targets are built on the rules."""
    return cast(Target, import_module("onnxwright.targets").DEFAULT)
