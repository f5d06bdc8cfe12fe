"""The rules that come with onnxwright, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnxwright import rules as families
from onnxwright import targets
from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.rewrite import Pass, Pattern
from onnxwright.rewrite.pattern import Rule
from onnxwright.rules.lowering import LowerUnsupported
from onnxwright.rules.lowering.nan_guards import guard_by_mask
from onnxwright.target import Target

_LOWERING: list[Rule] = [guard_by_mask, LowerUnsupported()]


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
    known = [*families.CLEANUP, *standard_rules()]
    rules: dict[str, Rule] = {}
    for rule in (*families.CLEANUP, *resolve(extra, known), *resolve(chosen, known)):
        first = rules.setdefault(rule.name, rule)
        if first is not rule and (isinstance(rule, Pattern) or type(first) is not type(rule)):
            raise UsageError(f"two patterns are named {rule.name!r}; give one another with name=")
    skipped = (
        {rule.name for rule in resolve(_with_successors(skip), [*every_rule(), *rules.values()])} if skip else set()
    )
    return [rule for name, rule in rules.items() if name not in skipped]


def _with_successors(skip: Iterable[str | Rule]) -> list[str | Rule]:
    choices = [skip] if isinstance(skip, str) else skip
    return [new for old in choices for new in (families.SUCCESSORS.get(old, [old]) if isinstance(old, str) else [old])]


def own_rules(target: Target, converts: bool = False) -> dict[str, Sequence[Rule]]:
    """The target's rules by group. `converts` says whether the model gets another element type."""
    return {**target.rules, **({} if converts else target.float32_rules)}


def standard_rules(target: Target = targets.DEFAULT, converts: bool = False) -> list[Rule]:
    own = [rule for group in own_rules(target, converts).values() for rule in group]
    return [
        *[rule for rule in families.STANDARD if rule.name not in target.skip],
        *own,
        *(_LOWERING if target.lowers else []),
    ]


def every_rule() -> list[Rule]:
    """With those that only an option brings in, which a default run does not import."""
    from onnxwright.rules.precision import ConvertToFloat16

    of_targets = [rule for name in targets.NAMES for rule in standard_rules(targets.find_target(name))]
    return list(dict.fromkeys([*families.CLEANUP, *of_targets, *families.ON_REQUEST, ConvertToFloat16()]))


def speed_groups(target: Target, converts: bool) -> dict[str, tuple[str, ...]]:
    """The names of the rules that are in a run for speed alone, in groups that win or lose together."""
    own = {group: tuple(rule.name for rule in rules) for group, rules in own_rules(target, converts).items() if group}
    return {**families.FOR_SPEED, **own}
