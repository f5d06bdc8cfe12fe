"""What `optimize` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ModelProto

from onnxwright.api.on_demand import OnDemand
from onnxwright.api.run import Run
from onnxwright.serde import Transaction, collection_paused

if TYPE_CHECKING:
    from onnxwright import log
    from onnxwright.api import checking, reporting
    from onnxwright.verify.given import Inputs
    from onnxwright.verify.timing import Timing, Trial
    from onnxwright.verify.verdict import Verdict
else:
    log, checking, reporting = map(OnDemand, ("log", "api.checking", "api.reporting"))


class Result(Run):
    """An optimized model, with the record of each change."""

    trials: Sequence[Trial] = ()
    """The timings by which `tune` made its choices."""
    _saved_as: Path | None = None

    def save(
        self,
        path: str | PathLike[str],
        progress: Callable[[int, int], None] | None = None,
        transaction: Transaction | None = None,
        external_data: bool | None = None,
    ) -> None:
        """Write the model, streaming its weights. If that fails, an earlier file at the path stays whole.

        Args:
            progress: is called with the bytes written so far, and their total.
            transaction: makes the file appear together with the transaction's other files, when that ends.
            external_data: True asks for a data file, and False for one file. By default a model gets a data file if its
                source had one, or if it passes 2 GB.
        """
        with collection_paused():
            self.builder.save(path, progress, transaction, external_data)
        self._saved_as = Path(path)

    def to_onnx(self) -> ModelProto:
        """Return the model as a proto, which holds all of its weights in memory."""
        with collection_paused():
            return self.builder.to_onnx()

    def check(self, inputs: Inputs = None, tolerance: float | None = None) -> Verdict:
        """Compare with the source, as `onnxwright.check` does. A failure names the record with which it starts."""
        return checking.check_result(self, inputs, tolerance)

    def bench(self, inputs: Inputs = None, threads: int = 1, seconds: float = 2.0) -> Timing:
        """Time the source and the result side by side in onnxruntime."""
        return checking.bench_result(self, inputs, threads, seconds)

    def explain(self, name: str) -> log.Explanation:
        """Tell where a node or tensor of the source went, or where one of the result came from."""
        return log.explain(self.history, name)

    def save_log(self, path: str | PathLike[str], transaction: Transaction | None = None) -> None:
        """Write the records, for `replay_log`, `explain` and `bisect`."""
        log.write_log(self.history, self.builder.model, path, transaction)

    def save_report(
        self,
        path: str | PathLike[str],
        findings: Sequence[Verdict | Timing] = (),
        transaction: Transaction | None = None,
    ) -> None:
        """Write one HTML page that shows each change, with what `check` and `bench` found, if that is given."""
        reporting.save_report(self, path, findings, self.trials, self._saved_as, transaction)

    def _repr_html_(self) -> str:
        return reporting.notebook_summary(self)

    def __repr__(self) -> str:
        before, after = self.operators_before.total(), self.operators_after.total()
        return f"<Result: {before} nodes to {after}, by {len(self.builder.rewrites)} rewrites>"
