"""What `opset`, `target` and `dtype` add to a run. Their modules are imported only when they are asked for."""

from __future__ import annotations

from onnxwright.api.options import Options
from onnxwright.api.rules import Rule
from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.ops.schemas import is_understood
from onnxwright.patterns.transformers import requested

TARGETS = ("onnxruntime",)
DTYPES = ("float16",)

_STANDARD_GROUPS = {
    "lookup tables": ("GatherEqualRows", "GatherOneHotRows", "FoldIntoTable"),
    "smaller tensors": ("ActivateBeforeUpsampling", "ConvolveBeforeUpsampling", "SelectBeforeActivation"),
    "merged products": ("MergeSiblingProducts",),
    "grouped queries": ("GroupQueries",),
    "affine steps as normalizations": ("AffineAsBatchNorm",),
    "unfused residuals": ("SumBeforeNormalization",),
}
"""The standard rules whose gain depends on the runtime or the sizes."""


def prepare(builder: GraphBuilder, options: Options) -> list[Rule]:
    """Commit what comes before the run, and return the rules to add to it."""
    _validate(options)
    if options.opset is not None:
        from onnxwright.passes.opset import raise_opset

        raise_opset(builder, options.opset)
    rules = [rule for group in _target_groups(options).values() for rule in group]
    if options.opset is not None:
        rules += requested.RULES
    if options.target:
        from onnxwright.targets import RAISE_OPSET

        if RAISE_OPSET in rules:
            rules.remove(RAISE_OPSET)
            if RAISE_OPSET.name not in options.skip:
                RAISE_OPSET.run(builder)
    if options.dtype:
        from onnxwright.passes.precision import ConvertToFloat16

        if not is_understood(builder.model.opset):
            raise UsageError(f"a model of opset {builder.model.opset} cannot be converted to {options.dtype}")
        rules.append(ConvertToFloat16())
    return rules


def optional_rules() -> list[Rule]:
    """The rules that only an option brings in."""
    from onnxwright import targets
    from onnxwright.passes.precision import ConvertToFloat16

    for_float32 = [rule for group in targets.FOR_FLOAT32.values() for rule in group]
    return [*requested.RULES, targets.RAISE_OPSET, *for_float32, ConvertToFloat16()]


def tunable_groups(options: Options) -> dict[str, tuple[str, ...]]:
    """The names of the rules that are in a run for speed alone, in groups that win or lose together."""
    optional = {group: tuple(rule.name for rule in rules) for group, rules in _target_groups(options).items()}
    return {group: names for group, names in (_STANDARD_GROUPS | optional).items() if set(names) - set(options.skip)}


def _target_groups(options: Options) -> dict[str, list[Rule]]:
    if not options.target or options.exact:
        return {}
    from onnxwright import targets

    groups: dict[str, list[Rule]] = {"opset 23": [targets.RAISE_OPSET]} if options.opset is None else {}
    return groups if options.dtype else groups | targets.FOR_FLOAT32


def _validate(options: Options) -> None:
    for option, given, known in (("target", options.target, TARGETS), ("dtype", options.dtype, DTYPES)):
        if given is not None and given not in known:
            raise UsageError(f"there is no {option} {given!r}; the only one is {known[0]!r}")
    if options.exact and options.dtype:
        raise UsageError(f"dtype {options.dtype!r} changes rounding, so it does not go with exact")
