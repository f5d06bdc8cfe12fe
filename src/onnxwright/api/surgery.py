"""Gives a model the inputs and outputs that the options ask for, before it is optimized."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import Options
from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.ir import Header, Patch
from onnxwright.rules import casts, control, dropout, gathers, rules_in, sequences, sizes
from onnxwright.rules.cleanup.functions import InlineFunctions
from onnxwright.rules.interface import cuts, names
from onnxwright.rules.layout.borders import set_layouts
from onnxwright.shapes.inputs import Shapes, fix_inputs, input_dimensions, wanted_shapes
from onnxwright.shapes.resizing import forced_sizes, plan_sizes
from onnxwright.target import Target


def set_interface(builder: GraphBuilder, options: Options, target: Target) -> None:
    """The cuts take the source's names. The other options take the new ones, or old ones that have gone."""
    dims, shapes = dict(options.dims or {}), dict(options.shapes or {})
    if options.freeze:
        cuts.freeze(builder)
    if options.start_at:  # The sizes of the source's inputs decide those of the new ones.
        known, inputs = input_dimensions(builder.graph), {value.name for value in builder.graph.inputs}
        early_dims = {name: dims.pop(name) for name in known if name in dims}
        early_shapes = {name: shapes.pop(name) for name in list(shapes) if name in inputs}
        _set_sizes(builder, early_dims, early_shapes, (), options, target)
    if options.start_at or options.outputs:
        cuts.cut(builder, options.start_at, options.outputs)
    if options.start_at or options.drop_unused_inputs:
        cuts.drop_unused_inputs(builder, spared=options.start_at)
    if options.rename:
        names.rename(builder, options.rename)
    gone = {old: new for old, new in options.rename.items() if old not in options.rename.values()}

    def renamed(given: Mapping[str, Any]) -> Any:
        return {gone.get(name, name): item for name, item in given.items()}

    _set_sizes(builder, renamed(dims), renamed(shapes), options.assume, options, target)
    for name in renamed(options.input_layouts):
        if any(f"{name}[" in text for text in options.assume):
            raise UsageError(f"an assumption cannot count the axes of {name!r}, since its layout changes")
    if options.input_layouts or options.output_layouts:
        set_layouts(builder, renamed(options.input_layouts), renamed(options.output_layouts))
    if options.keep:
        cuts.keep(builder, [gone.get(name, name) for name in options.keep])


def _set_sizes(
    builder: GraphBuilder, dims: dict[str, int], shapes: Shapes, facts: Sequence[str], options: Options, target: Target
) -> None:
    """The batch comes last, since it turns the sizes that the graph reads into those of one item."""
    wanted, values = wanted_shapes(builder.graph, shapes), builder.model.values
    if wanted:
        builder.refresh_shapes()
    if patch := fix_inputs(builder.model, shapes=forced_sizes(wanted)):
        builder.commit(patch)
    plan = plan_sizes(builder.graph, dims, wanted)
    if plan.renames:
        names.commit_names(builder, "NameSizes", {}, plan.renames)
    if (plan.opened or plan.batch_axes) and builder.model.ir_version < 4 and builder.model.opset < 9:
        # Such a model could hold no new list of sizes.
        builder.commit(Patch("RaiseIrVersion", builder.graph, {}, header=Header(ir_version=4)))
    if plan.opened:
        from onnxwright.rules.interface.extents import OpenSizes

        if InlineFunctions.name not in options.skipped:
            InlineFunctions().run(builder)
        OpenSizes(builder, {values[name]: axes for name, axes in plan.opened.items()}).run()
    new_names = [size for shape in wanted.values() for size in shape if isinstance(size, str)]
    later = [text for text in facts if any(name in text for name in new_names)]
    if patch := fix_inputs(builder.model, plan.dims, plan.shapes, [text for text in facts if text not in later]):
        builder.commit(patch)
    if plan.batch_axes:
        from onnxwright.rules.interface.batch import ChangeBatch

        # These take away nodes that only seem to mix items. At a batch of 1, others would hide nodes that do.
        rules = [sizes.FoldKnownSizes(), *rules_in(casts, dropout, control, sequences)]
        rules += [gathers.remove_counting_gather, gathers.remove_counting_gather_nd, gathers.scatter_to_concat]
        rules += [gathers.gather_to_slice] if plan.old_batch > 1 else []
        skip = [name for name in options.skipped if all(name != rule.name for rule in options.extra_patterns)]
        GraphOptimizer(builder, rules, skip=skip, exact=True, target=target).optimize()
        ChangeBatch(builder, {values[name]: axis for name, axis in plan.batch_axes.items()}, plan.batch).run()
    if patch := fix_inputs(builder.model, assume=later):
        builder.commit(patch)
