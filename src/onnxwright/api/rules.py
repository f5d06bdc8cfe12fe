"""The rules that come with onnxwright, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from onnxwright import layout, patterns
from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.passes.cleanup import ConstantToInitializer, RemoveDuplicateInitializers, RemoveUnusedNodes
from onnxwright.passes.functions import InlineFunctions
from onnxwright.passes.sizes import FoldKnownSizes, RebuildSizes, ShareEqualSizes
from onnxwright.rewrite import Pass, Pattern

Rule: TypeAlias = Pattern | Pass

CLEANUP: list[Rule] = [
    InlineFunctions(),
    RemoveUnusedNodes(),
    ConstantToInitializer(),
    RemoveDuplicateInitializers(),
    *patterns.CLEANUP,
]
STANDARD: list[Rule] = [FoldKnownSizes(), ShareEqualSizes(), RebuildSizes(), *patterns.STANDARD, *layout.RULES]


def resolve(choices: Iterable[str | Rule] | str | Rule | None, known: Sequence[Rule]) -> list[Rule]:
    by_name = {rule.name: rule for rule in known}
    rules = []
    for choice in [choices] if isinstance(choices, str | Pattern | Pass) else choices or ():
        if isinstance(choice, str):
            if choice not in by_name:
                raise UsageError(f"there is no pattern {choice!r}{suggest(choice, by_name)}")
            choice = by_name[choice]
        elif isinstance(choice, type):
            raise UsageError(f"{choice.__name__} is a class; give an instance of it, as in {choice.__name__}()")
        elif not isinstance(choice, Pattern | Pass):
            raise UsageError(f"{choice!r} is neither a pattern nor a pass; is its @pattern decorator missing?")
        rules.append(choice)
    return rules


def select(chosen: Iterable[str | Rule], extra: Iterable[Rule], skip: Iterable[str | Rule]) -> list[Rule]:
    """Clean-up, then the user's own rules, so that they see a node before ours change it, then the chosen ones."""
    known = [*CLEANUP, *STANDARD]
    rules: dict[str, Rule] = {}
    for rule in (*CLEANUP, *resolve(extra, known), *resolve(chosen, known)):
        first = rules.setdefault(rule.name, rule)
        if first is not rule and (isinstance(rule, Pattern) or type(first) is not type(rule)):
            raise UsageError(f"two patterns are named {rule.name!r}; give one another with name=")
    skipped = {rule.name for rule in resolve(skip, [*every_rule(), *rules.values()])} if skip else set()
    return [rule for name, rule in rules.items() if name not in skipped]


def every_rule() -> list[Rule]:
    """With those that only an option brings in, which a default run does not import."""
    from onnxwright.api.deployment import optional_rules

    return [*CLEANUP, *STANDARD, *optional_rules()]
