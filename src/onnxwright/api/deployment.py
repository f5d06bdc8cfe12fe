"""What `opset`, `target` and `dtype` add to a run. Their modules are imported only when they are asked for."""

from __future__ import annotations

from onnxwright.api.options import Options
from onnxwright.api.rules import STANDARD, Rule
from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.patterns.transformers import requested

TARGETS = ("onnxruntime",)
DTYPES = ("float16",)

_STANDARD_GROUPS: dict[str, tuple[str, ...]] = {
    "lookup tables": ("GatherEqualRows", "GatherOneHotRows", "FoldIntoTable"),
    "unfused residuals": ("SumBeforeNormalization",),
}
"""The standard rules that are there for speed alone."""


def prepare(builder: GraphBuilder, options: Options) -> list[Rule]:
    """Commit what comes before the run, and return the rules to add to it."""
    _validate(options)
    rules: list[Rule] = []
    if options.opset is not None:
        from onnxwright.passes.opset import raise_opset

        raise_opset(builder, options.opset)
        rules += requested.RULES
    if options.target:
        from onnxwright import targets

        rules += targets.RULES
    if options.dtype:
        from onnxwright.passes.precision import ConvertToFloat16

        rules.append(ConvertToFloat16())
    return rules


def optional_rules() -> list[Rule]:
    """The rules that only an option brings in."""
    from onnxwright import targets
    from onnxwright.passes.precision import ConvertToFloat16

    return [*requested.RULES, *targets.RULES, ConvertToFloat16()]


def tunable_groups(options: Options) -> dict[str, tuple[str, ...]]:
    """The names of the rules that are in a run for speed alone, in groups that win or lose together."""
    standard = {rule.name for rule in STANDARD}
    groups = {group: tuple(filter(standard.__contains__, names)) for group, names in _STANDARD_GROUPS.items()}
    if options.target:
        from onnxwright import targets

        groups |= {group: tuple(rule.name for rule in rules) for group, rules in targets.GROUPS.items()}
    return {group: names for group, names in groups.items() if set(names).difference(options.skip)}


def _validate(options: Options) -> None:
    for option, given, known in (("target", options.target, TARGETS), ("dtype", options.dtype, DTYPES)):
        if given is not None and given not in known:
            raise UsageError(f"there is no {option} {given!r}; the only one is {known[0]!r}")
    if options.exact and options.dtype:
        raise UsageError(f"dtype {options.dtype!r} changes rounding, so it does not go with exact")
