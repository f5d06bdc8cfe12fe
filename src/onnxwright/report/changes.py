"""The records of a run, as the data from which the page's script lists, searches and draws them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onnxwright.log import NodeView, Step, ValueView
from onnxwright.rewrite import PatternStatistics


class Changes(NamedTuple):
    steps: Sequence[Step]
    source_names: Sequence[str]
    """The names of all tensors and nodes, so that a search can tell an untouched name from a typing error."""
    result_names: Sequence[str]
    rules: Mapping[str, tuple[str, str]]
    """The formula and the reason of each. A record that an option asked for has no rule."""
    statistics: Mapping[str, PatternStatistics]

    @property
    def counts(self) -> list[tuple[str, int]]:
        return Counter(step.pattern for step in self.steps).most_common()

    @property
    def declined(self) -> list[tuple[int, str, str]]:
        """How often which rule declined for what reason, the most frequent first."""
        rows = [
            (count, name, why) for name, found in self.statistics.items() for why, count in found.rejections.items()
        ]
        return sorted(rows, key=lambda row: (-row[0], row[1:]))

    def as_json(self) -> dict[str, Any]:
        """Names and values are listed once and referred to by number, since most occur in several places."""
        names: dict[str, int] = {}
        values: dict[ValueView, int] = {}

        def name(text: str) -> int:
            return names.setdefault(text, len(names))

        def value(view: ValueView | None) -> int | None:
            return view and values.setdefault(view, len(values))

        def node(view: NodeView) -> list[Any]:
            operands = list(map(value, view.inputs)), list(map(value, view.outputs))
            return [view.op, name(view.name), *operands, view.attributes, list(map(node, view.inner))]

        changes = [
            {
                "pattern": step.pattern,
                "path": step.path,
                "before": list(map(node, step.before)),
                "after": list(map(node, step.after)),
                "redirects": [[value(old), value(new)] for old, new in step.redirects],
                "remarks": step.remarks,
                "dropped": list(map(name, step.dropped)),
            }
            for step in self.steps
        ]
        return {
            "changes": changes,
            "values": [[name(view.name), view.type, int(view.is_constant), view.contents] for view in values],
            "source": list(map(name, self.source_names)),
            "result": list(map(name, self.result_names)),
            "names": list(names),
            "rules": list(self.rules.items()),
        }
