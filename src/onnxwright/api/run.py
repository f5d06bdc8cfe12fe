"""One run of the optimizer: its steps in order, and what it leaves."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from os import PathLike, stat
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import ModelProto, TensorProto

from onnxwright.analysis.functions import inlined_operators
from onnxwright.api import fitting
from onnxwright.api.on_demand import OnDemand
from onnxwright.api.optimizer import GraphOptimizer
from onnxwright.api.options import Options
from onnxwright.api.rules import standard_rules
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.errors import OnnxwrightError, UsageError
from onnxwright.ir import LocalRewriting, Model
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite import Report, Rule
from onnxwright.rules import ON_REQUEST
from onnxwright.serde import LoadedModel, collection_paused
from onnxwright.serde.sources import Held, as_source
from onnxwright.serde.storage import SourceFile
from onnxwright.target import Target
from onnxwright.targets import find_target
from onnxwright.targets.onnxruntime.behaviour import require_same_kernels

if TYPE_CHECKING:
    from onnxwright import log
    from onnxwright.api import functions, quantizing, surgery
    from onnxwright.verify.loss import Loss
else:
    log, functions, quantizing, surgery = map(OnDemand, ("log", "api.functions", "api.quantizing", "api.surgery"))

AnyRun = TypeVar("AnyRun", bound="Run")


class Run:
    def __init__(self, model: Held | Model, options: Options) -> None:
        start = perf_counter()
        source, folder = as_source(model)
        self.source: Source | Model = source
        self._base_dir = folder if options.base_dir is None else options.base_dir
        self.options = options
        target = find_target(options.target)
        with collection_paused():
            self.builder = builder = GraphBuilder(source, base_dir=self._base_dir)
            self.operators_before = count_operators(builder.model)
            """How often the source uses each operator."""
            old_opset = builder.model.opset
            if options.changes_interface:
                surgery.set_interface(builder, options, target)
            self.target = fitting.for_opset(builder, target, options.opset)
            rules = _prepare(builder, options, self.target)
            optimizer = GraphOptimizer(
                builder,
                rules,
                extra_patterns=options.extra_patterns,
                skip=options.skipped,
                exact=options.exact,
                target=self.target,
            )
            optimizer.optimize()
            if options.keep_functions and builder.model.functions:
                functions.optimize_functions(builder, options, self.target)
            fitting.require_fit(builder, self.target)
            if fitting.lower_opset(builder, self.target):
                optimizer.optimize()
        self.quantized = quantizing.quantize(builder, options) if options.bits else None
        if options.exact:
            require_same_kernels(builder.model, old_opset)
        fitting.finish(builder, self.target, is_converted=self.quantized is not None)
        self.report: Report = optimizer.report
        """Each pattern's attempts, matches, reasons for declining and time."""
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
        """What quantizing cost, or None if the result is not quantized."""
        return self.quantized.loss if self.quantized else None

    @property
    def advice(self) -> str:
        """A sentence on what `freeze` would gain, or "" if no input has a default. It takes a second run."""
        count = len(self.builder.graph.defaults)
        if not count or self.options.freeze:
            return ""
        text = f"{count:,} {'initializer is also an input' if count == 1 else 'initializers are also inputs'}, "
        text += "which callers can override; --freeze makes constants of such inputs"
        if not self.options.bits:
            with suppress(OnnxwrightError):
                frozen = self.rerun(freeze=True).operators_after.total()
                text += f", and leaves {frozen:,} nodes in place of {self.operators_after.total():,}"
        return text

    @property
    def rewrites(self) -> list[LocalRewriting]:
        """The record of every change, in order."""
        return list(self.builder.rewrites)

    @property
    def operators_after(self) -> Counter[str]:
        """How often the result uses each operator."""
        return count_operators(self.builder.model)

    @property
    def unchanged_source(self) -> Source | None:
        """The source as it was given, unless its file has been replaced, or it needs `base_dir` to be read."""
        if self._base_dir is not None or isinstance(self.source, Model):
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
    """The one count of nodes: with those of subgraphs, with local functions as if inlined, and without `Constant`."""
    counts = inlined_operators(model)
    del counts["Constant"]
    return counts


def _is_at(file: SourceFile, path: str | PathLike[str]) -> bool:
    """Whether the path still leads to the file as it was loaded."""
    try:
        return vars(SourceFile(file.path, stat(path))) == vars(file)
    except OSError:
        return False


def _prepare(builder: GraphBuilder, options: Options, target: Target) -> list[Rule]:
    """Commit what comes before the run, and return its rules."""
    rules = standard_rules(target, converts=options.dtype is not None)
    if options.opset is not None:
        from onnxwright.rules.opset import raise_opset

        raise_opset(builder, options.opset)
        rules += ON_REQUEST
    if options.dtype and not is_understood(builder.model.opset):
        raise UsageError(f"a model of opset {builder.model.opset} cannot be converted to {options.dtype}")
    if options.dtype and target.lacks.bans(TensorProto.DataType.Value(options.dtype.upper())):
        raise UsageError(f"the target {target.name} has no {options.dtype} among its types")
    if options.bits and target.lacks.objection("DequantizeLinear", builder.model.opset):
        raise UsageError(f"the target {target.name} has no DequantizeLinear, which {options.dtype} needs")
    if options.dtype == "float16":
        from onnxwright.rules.precision import ConvertToFloat16

        rules.append(ConvertToFloat16())
    return rules
