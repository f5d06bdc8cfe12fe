"""Where a model's time goes, and what would help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from onnxwright.serde import printable
from onnxwright.units import amount, duration, file_size, table

_WORTH_ADVICE = 0.1
_SHOWN_OPERATORS = 12


class Kind(str, Enum):
    """Work that one remedy serves."""

    PRODUCTS = "products"
    CONVOLUTIONS = "convolutions"
    QUANTIZED = "quantized products"
    ACTIVATIONS = "products of two activations"
    MOVES = "moving data"
    CONVERSIONS = "conversions between types"
    OTHER = "element-wise steps and reductions"


_REMEDIES = {
    Kind.PRODUCTS: "`--dtype int8`, with `--target onnxruntime`",
    Kind.CONVOLUTIONS: "`--dtype int8`, with `--target onnxruntime` and `--calibration`",
    Kind.QUANTIZED: "only less input or more threads would shorten those",
    Kind.ACTIVATIONS: "if those are attention, try shorter inputs, or `--opset 23`, which fuses it",
    Kind.MOVES: "`onnxwright optimize` removes what it can of that, and more with sizes fixed by `--shape`",
    Kind.CONVERSIONS: "on this processor, start from the float32 model, and use `--target onnxruntime`",
    Kind.OTHER: "try `--target onnxruntime`, which writes forms that the runtime fuses",
}


@dataclass(frozen=True)
class Cost:
    """What a node, or all the nodes of an operator, cost in one run."""

    name: str
    op: str
    calls: int
    seconds: float
    share: float
    operations: int | None
    """A multiply-add counts as two. None if a shape is not known."""
    formula: str | None
    """The operations of one call, in terms of the open sizes of the inputs. None if they depend on more than those."""
    weight_bytes: int
    kind: Kind


@dataclass(frozen=True)
class Profile:
    """Where a model's time goes. It prints as the command shows it."""

    nodes: Sequence[Cost]
    """The cost of each node that ran after the runtime's own fusions, the slowest first."""
    inputs: str
    rounds: int
    notes: Sequence[str] = ()

    @property
    def seconds(self) -> float:
        return sum(node.seconds for node in self.nodes)

    @property
    def operators(self) -> list[Cost]:
        """The cost of each operator, the slowest first."""
        groups: dict[str, list[Cost]] = {}
        for node in self.nodes:
            groups.setdefault(node.op, []).append(node)
        return sorted(map(_total, groups.values()), key=lambda cost: -cost.seconds)

    @property
    def advice(self) -> list[str]:
        """A hint for each kind of work that takes a tenth of the time or more, the largest first."""
        shares: dict[Kind, float] = dict.fromkeys(Kind, 0)
        for node in self.nodes:
            shares[node.kind] += node.share
        large = [kind for kind in sorted(Kind, key=lambda kind: -shares[kind]) if shares[kind] >= _WORTH_ADVICE]
        return [f"{shares[kind]:.0%} is in {kind.value}: {_REMEDIES[kind]}" for kind in large]

    def as_json(self) -> dict[str, Any]:
        operators = list(map(asdict, self.operators))
        return {"seconds": self.seconds, "operators": operators, **asdict(self), "advice": self.advice}

    def text(self, top: int = 10) -> str:
        """With the `top` slowest nodes."""
        heading = "time", "share", "arithmetic", "weights"
        operators = self.operators
        rows = [(cost.op, f"{cost.calls:,}", *_cells(cost)) for cost in operators[:_SHOWN_OPERATORS]]
        if rest := operators[_SHOWN_OPERATORS:]:
            rows.append((f"{len(rest)} more", f"{_total(rest).calls:,}", *_cells(_total(rest))))
        nodes = [(cost.op, *_cells(cost), cost.formula or "", cost.name) for cost in self.nodes[:top]]
        parts = [
            [printable(f"{duration(self.seconds)} in {len(self.nodes):,} nodes, on {self.inputs}")],
            table(("operator", "calls", *heading), rows),
            table(("slowest nodes", *heading, "arithmetic by size", "name"), nodes, left=(0, 5, 6)) if nodes else [],
            [*[f"note: {note}" for note in self.notes], *self.advice],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)

    def __str__(self) -> str:
        return self.text()


def _total(costs: Sequence[Cost]) -> Cost:
    counted = [cost.operations for cost in costs if cost.operations is not None]
    return Cost(
        name=costs[0].op,
        op=costs[0].op,
        calls=sum(cost.calls for cost in costs),
        seconds=sum(cost.seconds for cost in costs),
        share=sum(cost.share for cost in costs),
        operations=sum(counted) if len(counted) == len(costs) else None,
        formula=None,
        weight_bytes=sum(cost.weight_bytes for cost in costs),
        kind=Counter(cost.kind for cost in costs).most_common(1)[0][0],
    )


def _cells(cost: Cost) -> tuple[str, ...]:
    arithmetic = "?" if cost.operations is None else amount(cost.operations, "op") if cost.operations else ""
    weights = file_size(cost.weight_bytes) if cost.weight_bytes else ""
    return duration(cost.seconds), f"{cost.share:.1%}", arithmetic, weights
