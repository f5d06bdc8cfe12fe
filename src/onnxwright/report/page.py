"""Fills the templates. All text from a model is escaped, and the page's policy lets only its own script run."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from onnxwright.log import NodeView, Step, ValueView
from onnxwright.rewrite import PatternStatistics

_CHARTED_OPERATORS = 14

_templates = Environment(
    loader=PackageLoader("onnxwright.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["number"] = "{:,}".format
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


class Summary(NamedTuple):
    name: str
    options: Mapping[str, Any]
    before: Counter[str]
    after: Counter[str]
    records: int
    seconds: float

    @property
    def operators(self) -> list[tuple[str, int, int]]:
        """Those that changed most come first."""
        rows = [(op, self.before[op], self.after[op]) for op in {*self.before, *self.after}]
        return sorted(rows, key=lambda row: (-abs(row[1] - row[2]), -row[1], row[0]))


class Opportunity(NamedTuple):
    """What another option would do."""

    how: str
    effect: str
    patterns: Sequence[tuple[str, int]]


class Finding(NamedTuple):
    text: str
    is_good: bool


def render_summary(summary: Summary) -> str:
    return _templates.get_template("summary.html").render(summary=summary, charted=_CHARTED_OPERATORS)


def render_page(
    summary: Summary,
    steps: Sequence[Step],
    statistics: Mapping[str, PatternStatistics],
    identities: Mapping[str, str],
    opportunities: Sequence[Opportunity],
    findings: Sequence[Finding],
) -> str:
    script, style = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.js", "page.css"))
    counts = Counter(step.pattern for step in steps)
    declined = [(count, name, why) for name, found in statistics.items() for why, count in found.rejections.items()]
    return _templates.get_template("page.html").render(
        summary=summary,
        charted=_CHARTED_OPERATORS,
        patterns=[(name, count, statistics.get(name)) for name, count in counts.most_common()],
        identities=identities,
        opportunities=opportunities,
        declined=sorted(declined, key=lambda row: (-row[0], row[1:])),
        findings=findings,
        data=_data(steps) | {"identities": [(name, identities.get(name, "")) for name in counts]},
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style=style,
    )


def _data(steps: Sequence[Step]) -> dict[str, Any]:
    """Values stand once in a table, since most are in several changes."""
    numbers: dict[ValueView, int] = {}

    def value(view: ValueView) -> int:
        return numbers.setdefault(view, len(numbers))

    def node(view: NodeView) -> list[Any]:
        inputs = [value(each) for each in view.inputs if each]
        return [view.op, view.name, inputs, list(map(value, view.outputs)), " ".join(view.attributes)]

    changes = [
        {
            "pattern": step.pattern,
            "path": step.path,
            "before": list(map(node, step.before)),
            "after": list(map(node, step.after)),
            "redirects": [[value(old), value(new)] for old, new in step.redirects],
            "remarks": step.remarks,
        }
        for step in steps
    ]
    return {"changes": changes, "values": [[v.name, v.type, int(v.is_constant), v.contents] for v in numbers]}
