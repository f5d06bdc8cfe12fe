"""One run of the optimizer: its steps in order, and what it leaves."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from os import PathLike, stat
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import ModelProto

from onnxwright.api.on_demand import OnDemand
from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import Options
from onnxwright.api.rules import standard_rules
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import UsageError
from onnxwright.ir import LocalRewriting, Model
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite import Report, Rule, Stage
from onnxwright.rewrite.pattern import stage_of
from onnxwright.rules import FUSED_OPERATORS, ON_REQUEST, interface
from onnxwright.rules.layout.borders import set_layouts
from onnxwright.serde import LoadedModel, collection_paused
from onnxwright.serde.storage import SourceFile
from onnxwright.shapes import fix_inputs
from onnxwright.target import Target
from onnxwright.targets import find_target
from onnxwright.targets.onnxruntime.behaviour import require_same_kernels

if TYPE_CHECKING:
    from onnxwright import log
    from onnxwright.api import quantizing
    from onnxwright.verify.loss import Loss
else:
    log, quantizing = map(OnDemand, ("log", "api.quantizing"))

AnyRun = TypeVar("AnyRun", bound="Run")


class Run:
    def __init__(self, source: Source | Model, options: Options) -> None:
        start = perf_counter()
        self.source = source
        self.options = options
        self.target = find_target(options.target)
        if options.opset is not None:
            self.target = replace(self.target, allows=self.target.allows | FUSED_OPERATORS)
        with collection_paused():
            self.builder = builder = GraphBuilder(source, base_dir=options.base_dir)
            self.operators_before = count_operators(builder.model)
            old_opset = builder.model.opset
            _set_interface(builder, options)
            rules = _prepare(builder, options, self.target)
            optimizer = GraphOptimizer(
                builder,
                rules,
                extra_patterns=options.extra_patterns,
                skip=options.skip,
                exact=options.exact,
                target=self.target,
            )
            optimizer.optimize()
        self.quantized = quantizing.quantize(builder, options) if options.bits else None
        if options.exact:
            require_same_kernels(builder.model, old_opset)
        self.report: Report = optimizer.report
        """For each pattern: attempts, matches, rejections by reason, seconds."""
        self.seconds = perf_counter() - start

    def rerun(self: AnyRun, **changes: Any) -> AnyRun:
        """Optimize the source again, with these options in the place of those given before."""
        return type(self)(self._loaded.reload(), Options(**(vars(self.options) | changes)))

    @property
    def history(self) -> log.History:
        skippable = {record.pattern_name for record in self.builder.rewrites}.intersection(self.report)
        return log.History(self._loaded, self.rewrites, self.options.plain(), skippable)

    @property
    def loss(self) -> Loss | None:
        """Of a quantized result: each output's error, and each layer's precision and share in that error."""
        return self.quantized.loss if self.quantized else None

    @property
    def rewrites(self) -> list[LocalRewriting]:
        """Every change, in order."""
        return list(self.builder.rewrites)

    @property
    def operators_after(self) -> Counter[str]:
        return count_operators(self.builder.model)

    @property
    def unchanged_source(self) -> Source | None:
        """The source as it was given, unless its file has been replaced, or it needs `base_dir` to be read."""
        if self.options.base_dir is not None or isinstance(self.source, Model):
            return None
        if isinstance(self.source, ModelProto):
            return self.source
        file = self._loaded.origin.file
        return self.source if file and _is_at(file, self.source) else None

    @property
    def _loaded(self) -> LoadedModel:
        model = self.builder.model
        assert isinstance(model, LoadedModel)
        return model


def count_operators(model: Model) -> Counter[str]:
    """In subgraphs too."""
    return Counter([node.op for graph in model.graph.walk() for node in graph.nodes])


def _is_at(file: SourceFile, path: str | PathLike[str]) -> bool:
    """Whether the path still leads to the file as it was loaded."""
    try:
        return vars(SourceFile(file.path, stat(path))) == vars(file)
    except OSError:
        return False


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
    rules = standard_rules(target, converts=options.dtype is not None)
    if options.opset is not None:
        from onnxwright.rules.opset import raise_opset

        raise_opset(builder, options.opset)
        rules = [*[rule for rule in rules if stage_of(rule) is not Stage.OPSET], *ON_REQUEST]
    if options.dtype and not is_understood(builder.model.opset):
        raise UsageError(f"a model of opset {builder.model.opset} cannot be converted to {options.dtype}")
    if options.dtype == "float16":
        from onnxwright.rules.precision import ConvertToFloat16

        rules.append(ConvertToFloat16())
    return rules
