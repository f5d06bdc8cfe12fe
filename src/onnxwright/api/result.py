"""What `optimize` returns. What checks, logs and reports it is imported when it is called, to keep start-up short."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike, stat
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from onnxwright.api.options import Options
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.ir import LocalRewriting, Model
from onnxwright.rewrite import Report
from onnxwright.serde import LoadedModel, Transaction, collection_paused
from onnxwright.serde.storage import SourceFile

if TYPE_CHECKING:
    from onnxwright.api.tuning import Trial
    from onnxwright.log import Explanation, History
    from onnxwright.verify.given import Inputs
    from onnxwright.verify.timing import Timing
    from onnxwright.verify.verdict import Verdict


def count_operators(model: Model) -> Counter[str]:
    """In subgraphs too."""
    return Counter([node.op for graph in model.graph.walk() for node in graph.nodes])


def _is_at(file: SourceFile, path: str | PathLike[str]) -> bool:
    """Whether the path still leads to the file as it was loaded."""
    try:
        return vars(SourceFile(file.path, stat(path))) == vars(file)
    except OSError:
        return False


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    builder: GraphBuilder
    report: Report
    """For each pattern: attempts, matches, rejections by reason, seconds."""
    source: Source | Model
    base_dir: str | PathLike[str] | None
    options: Options
    operators_before: Counter[str]
    seconds: float
    trials: Sequence[Trial] = ()
    """The timings by which `tune` chose."""

    @property
    def rewrites(self) -> list[LocalRewriting]:
        """Every change, in order."""
        return list(self.builder.rewrites)

    @property
    def operators_after(self) -> Counter[str]:
        return count_operators(self.builder.model)

    def save(
        self,
        path: str | PathLike[str],
        progress: Callable[[int, int], None] | None = None,
        transaction: Transaction | None = None,
    ) -> None:
        """Write the model atomically, streaming its weights; as external data where the source had it, or past 2 GB.

        Files that are saved with one `transaction` take their names together, when that ends.
        """
        with collection_paused():
            self.builder.save(path, progress, transaction)

    def to_onnx(self) -> ModelProto:
        with collection_paused():
            return self.builder.to_onnx()

    def check(self, inputs: Inputs = None, tolerance: float | None = None) -> Verdict:
        """Compare with the source, as `onnxwright.check` does. A failure names the record with which it starts."""
        from onnxwright.api.checking import check_result

        return check_result(self, inputs, tolerance)

    def bench(self, inputs: Inputs = None, threads: int = 1, seconds: float = 2.0) -> Timing:
        """Time the source and the result side by side in onnxruntime."""
        from onnxwright.api.checking import bench_result

        return bench_result(self, inputs, threads, seconds)

    def explain(self, name: str) -> Explanation:
        """Where a node or tensor of the source went, or where one of the result came from."""
        from onnxwright.log import explain

        return explain(self.history, name)

    def save_log(self, path: str | PathLike[str], transaction: Transaction | None = None) -> None:
        """Write the records, for `replay_log`, `explain` and `bisect`."""
        from onnxwright.log import write_log

        write_log(self.history, self.builder.model, path, transaction)

    def save_report(
        self,
        path: str | PathLike[str],
        findings: Sequence[Verdict | Timing] = (),
        transaction: Transaction | None = None,
    ) -> None:
        """Write one HTML page that shows each change, with what `check` and `bench` found, if that is given."""
        from onnxwright.api.reporting import save_report

        save_report(self, path, findings, transaction)

    def rerun(self, **changes: Any) -> Result:
        """Optimize the source again, with these options in the place of those given before."""
        from onnxwright.api.optimize import optimize

        return optimize(self._loaded.reload(), **(vars(self.options) | changes))

    @property
    def history(self) -> History:
        from onnxwright.api.logs import plain_options
        from onnxwright.log import History

        skippable = {record.pattern_name for record in self.builder.rewrites}.intersection(self.report)
        return History(self._loaded, self.rewrites, plain_options(self.options), skippable)

    @property
    def unchanged_source(self) -> Source | None:
        """The source as it was given, unless its file has been replaced, or it needs `base_dir` to be read."""
        if self.base_dir is not None or isinstance(self.source, Model):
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

    def _repr_html_(self) -> str:
        from onnxwright.api.reporting import notebook_summary

        return notebook_summary(self)

    def __repr__(self) -> str:
        before, after = self.operators_before.total(), self.operators_after.total()
        return f"<Result: {before} nodes to {after}, by {len(self.builder.rewrites)} rewrites>"
