"""What each pattern and pass tried, did and declined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(slots=True)
class PatternStatistics:
    attempts: int = 0
    """Nodes that a pattern was tried on, or runs of a pass."""
    matches: int = 0
    """Records made."""
    seconds: float = 0.0
    rejections: Counter[str] = field(default_factory=Counter)
    """How often the form was there and the rewrite declined, by reason."""


class Report(Mapping[str, PatternStatistics]):
    """The `attempts`, `matches`, `rejections` and `seconds` of each pattern and pass, by its name."""

    def __init__(self, statistics: dict[str, PatternStatistics], diagnose: Callable[[str, str], str]) -> None:
        self._statistics = statistics
        self._diagnose = diagnose

    def why(self, pattern: str, node: str) -> str:
        """Tell why a pattern does not fire on a node of the result. `node` is its name, or that of an output."""
        return self._diagnose(pattern, node)

    def __getitem__(self, name: str) -> PatternStatistics:
        return self._statistics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._statistics)

    def __len__(self) -> int:
        return len(self._statistics)

    def __str__(self) -> str:
        lines = []
        for name, entry in sorted(self.items(), key=lambda item: -item[1].matches):
            if entry.attempts:
                lines.append(f"{name}: {entry.matches} match(es) over {entry.attempts} attempt(s)")
                lines.append(f"    {1000 * entry.seconds:.2f} ms")
                lines += [f"    declined {count} time(s): {reason}" for reason, count in entry.rejections.most_common()]
        return "\n".join(lines)
