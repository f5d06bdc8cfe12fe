"""The list of rules, as the command and the docs show it. All of its text comes from their docstrings."""

from __future__ import annotations

import inspect
import sys
from typing import NamedTuple

from onnxwright.api.rules import every_rule
from onnxwright.rewrite import Pattern
from onnxwright.rewrite.pattern import Rule

_INTRODUCTION = """\
# Pattern reference

`onnxwright patterns --markdown` writes this page from the docstrings. Each name is one that `--skip` takes. "Rounds"
marks what `exact=True` leaves out, and "Opset" is the lowest in which a pattern applies. Where "Why" is empty and the
identity gives no reason, the gain is simply fewer nodes.
"""


class Entry(NamedTuple):
    name: str
    identity: str
    opset: int
    rounds: bool
    reason: str
    """The rest of its docstring, which says why the rule pays where that is not plain."""


def _paragraphs(documented: object) -> list[str]:
    return [" ".join(text.split()) for text in (inspect.getdoc(documented) or "").split("\n\n")]


def _definition(rule: Rule) -> object:
    return rule.function if isinstance(rule, Pattern) else type(rule)


def entry(rule: Rule) -> Entry:
    identity, *rest = _paragraphs(_definition(rule))
    return Entry(
        rule.name,
        identity,
        getattr(rule, "opset", 0),
        getattr(rule, "rounds", False) or getattr(rule, "flips_zero", False),
        " ".join(rest),
    )


def catalogue() -> dict[str, list[Entry]]:
    """By the module that defines them."""
    families: dict[str, list[Entry]] = {}
    for rule in every_rule():
        families.setdefault(_definition(rule).__module__, []).append(entry(rule))
    return families


def reference_page() -> str:
    lines = [_INTRODUCTION]
    for module, entries in catalogue().items():
        lines += [f"## {module.removeprefix('onnxwright.')}\n", _paragraphs(sys.modules[module])[0] + "\n"]
        lines += ["| Name | Identity | Why | Opset | Rounds |", "|---|---|---|---|---|"]
        for name, identity, opset, rounds, reason in entries:
            text = identity.replace("|", "\\|").replace("*", "\\*").replace("<", "&lt;")
            lines.append(f"| `{name}` | {text} | {reason} | {opset or ''} | {'yes' if rounds else ''} |")
        lines.append("")
    return "\n".join(lines)
