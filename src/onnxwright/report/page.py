"""Fills the templates. All text from a model is escaped, and the page's policy lets only its own script run."""

from __future__ import annotations

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from onnxwright.report.changes import Changes
from onnxwright.units import duration, file_size

if TYPE_CHECKING:
    from onnxwright.verify.loss import Loss
    from onnxwright.verify.profile import Profile
    from onnxwright.verify.timing import Timing, Trial
    from onnxwright.verify.verdict import Verdict

_SHOWN_ROWS = 12
_NAME_BREAKS = re.compile(r"(?<=/)|(?<=::)|(?<=[a-z])(?=[A-Z])")
_SCRIPTS = ("model.js", "search.js", "drawing.js", "page.js")

_templates = Environment(
    loader=PackageLoader("onnxwright.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": "{:,}".format, "duration": duration, "parts": _NAME_BREAKS.split}
_templates.globals |= {"shown": _SHOWN_ROWS, "file_size": file_size}
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


class Summary(NamedTuple):
    name: str
    before: Counter[str]
    after: Counter[str]
    records: int
    seconds: float

    @property
    def operators(self) -> list[tuple[str, int, int]]:
        """The new ones come first, and then those that changed most."""
        rows = [(op, self.before[op], self.after[op]) for op in {*self.before, *self.after}]
        return sorted(rows, key=lambda row: (row[1] > 0, -abs(row[1] - row[2]), -row[1], row[0]))


class Measurements(NamedTuple):
    sizes: tuple[int, int]
    """The bytes of the source and of the result, with their external data."""
    verdicts: Sequence[Verdict]
    """The results of the checks, the failed ones first."""
    timings: Sequence[Timing]
    trials: Sequence[Trial]
    loss: Loss | None
    profiles: Sequence[Profile] = ()
    """The profiles of the source and of the result."""
    why_no_profiles: str = ""

    @property
    def has_failed(self) -> bool:
        return not all(self.verdicts)

    @property
    def times(self) -> list[tuple[str, float, float]]:
        """The milliseconds of each operator before and after, the slowest first."""
        before, after = ({cost.op: 1000 * cost.seconds for cost in profile.operators} for profile in self.profiles)
        rows = [(op, before.get(op, 0), after.get(op, 0)) for op in before | after]
        return sorted(rows, key=lambda row: -max(row[1:]))


class Opportunity(NamedTuple):
    """What another option would do."""

    how: str
    operators: Sequence[tuple[str, int]]
    """The new ones, with their counts."""
    patterns: Sequence[tuple[str, int]]
    obstacle: str = ""


def render_summary(summary: Summary) -> str:
    return _templates.get_template("summary.html").render(summary=summary)


def render_page(
    summary: Summary,
    measured: Measurements,
    command: str,
    saved_as: str | None,
    changes: Changes,
    opportunities: Sequence[Opportunity] | None,
) -> str:
    script = "\n".join(map(_read, _SCRIPTS))
    return _templates.get_template("page.html").render(
        summary=summary,
        measured=measured,
        command=command,
        saved_as=saved_as,
        changes=changes,
        opportunities=opportunities,
        data=changes.as_json() | {"operators": summary.operators},
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style=_read("page.css"),
    )


def _read(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")
