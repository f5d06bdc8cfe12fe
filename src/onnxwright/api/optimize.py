"""The main job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from time import perf_counter

from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import DTYPES, Options
from onnxwright.api.result import Result, count_operators
from onnxwright.api.rules import resolve, standard_rules
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import UsageError
from onnxwright.ir import Model
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite.pattern import Rule, Stage, stage_of
from onnxwright.rules import ON_REQUEST, interface
from onnxwright.rules.layout.borders import set_layouts
from onnxwright.serde import collection_paused
from onnxwright.shapes import fix_inputs
from onnxwright.target import Target
from onnxwright.targets import find_target


def optimize(
    model: Source | Model,
    *,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    assume: Sequence[str] = (),
    skip: Sequence[str] = (),
    keep: Sequence[str] = (),
    outputs: Sequence[str] = (),
    extra_patterns: Sequence[Rule] = (),
    exact: bool = False,
    opset: int | None = None,
    target: str | None = None,
    dtype: str | None = None,
    input_layouts: Mapping[str, str] | None = None,
    output_layouts: Mapping[str, str] | None = None,
    base_dir: str | PathLike[str] | None = None,
) -> Result:
    """Optimize a model file or proto, which is not changed.

    Args:
        dims: sizes for named input dimensions, such as `{"batch": 1}`.
        shapes: whole shapes for inputs.
        assume: facts about dimensions that the file does not state, such as `"total == past + seq"`.
        skip: patterns and passes to leave out.
        keep: nodes and tensors to leave as they are.
        outputs: tensors at which to cut the model.
        extra_patterns: your own patterns and passes.
        exact: only rewrites that leave every floating-point operation as it was.
        opset: the opset to raise the model to, and whose operators to use.
        target: "onnxruntime", for what suits its CPU provider.
        dtype: "float16", to store and compute in that where it is safe.
        input_layouts: the layout in which to take an input, such as `{"image": "NCHW"}`.
        output_layouts: the same for outputs.
        base_dir: where a proto's external data is.
    """
    options = Options(
        dims=dims or {},
        shapes=shapes or {},
        assume=_listed(assume),
        skip=_listed(skip),
        keep=_listed(keep),
        outputs=_listed(outputs),
        extra_patterns=tuple(resolve(extra_patterns, standard_rules())),
        exact=exact,
        opset=opset,
        target=target,
        dtype=dtype,
        input_layouts=input_layouts or {},
        output_layouts=output_layouts or {},
    )
    with collection_paused():
        return _optimize(model, base_dir, options)


def _listed(names: Sequence[str] | None) -> Sequence[str]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _optimize(source: Source | Model, base_dir: str | PathLike[str] | None, options: Options) -> Result:
    start = perf_counter()
    builder = GraphBuilder(source, base_dir=base_dir)
    before = count_operators(builder.model)
    _set_interface(builder, options)
    target = find_target(options.target or "default")
    rules = _prepare(builder, options, target)
    optimizer = GraphOptimizer(
        builder, rules, extra_patterns=options.extra_patterns, skip=options.skip, exact=options.exact, target=target
    )
    optimizer.optimize()
    return Result(builder, optimizer.report, source, base_dir, options, before, perf_counter() - start)


def _set_interface(builder: GraphBuilder, options: Options) -> None:
    if options.outputs:
        interface.select_outputs(builder, options.outputs)
    if patch := fix_inputs(builder.model, options.dims, options.shapes, options.assume):
        builder.commit(patch)
    for name in options.input_layouts:
        if any(f"{name}[" in text for text in options.assume):
            raise UsageError(f"an assumption cannot count the axes of {name!r}, since its layout changes")
    if options.input_layouts or options.output_layouts:
        set_layouts(builder, options.input_layouts, options.output_layouts)
    if options.keep:
        interface.keep(builder, options.keep)


def _prepare(builder: GraphBuilder, options: Options, target: Target) -> list[Rule]:
    """Commit what comes before the run, and return its rules."""
    if options.dtype not in (None, *DTYPES):
        raise UsageError(f"there is no dtype {options.dtype!r}; the only one is {DTYPES[0]!r}")
    if options.exact and options.dtype:
        raise UsageError(f"dtype {options.dtype!r} changes rounding, so it does not go with exact")
    rules = standard_rules(target, converts=options.dtype is not None)
    if options.opset is not None:
        from onnxwright.rules.opset import raise_opset

        raise_opset(builder, options.opset)
        rules = [*[rule for rule in rules if stage_of(rule) is not Stage.OPSET], *ON_REQUEST]
    if options.dtype:
        from onnxwright.rules.precision import ConvertToFloat16

        if not is_understood(builder.model.opset):
            raise UsageError(f"a model of opset {builder.model.opset} cannot be converted to {options.dtype}")
        rules.append(ConvertToFloat16())
    return rules
