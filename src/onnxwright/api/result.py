"""What `optimize` returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike

from onnx import ModelProto

from onnxwright.api.options import Options
from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.ir import LocalRewriting, Model
from onnxwright.rewrite import Report
from onnxwright.serde import collection_paused


def count_operators(model: Model) -> Counter[str]:
    """In subgraphs too."""
    return Counter([node.op for graph in model.graph.walk() for node in graph.nodes])


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    builder: GraphBuilder
    report: Report
    """For each pattern: attempts, matches, rejections by reason, seconds."""
    source: Source
    base_dir: str | PathLike[str] | None
    options: Options
    operators_before: Counter[str]
    seconds: float

    @property
    def rewrites(self) -> list[LocalRewriting]:
        """Every change, in order."""
        return list(self.builder.rewrites)

    @property
    def operators_after(self) -> Counter[str]:
        return count_operators(self.builder.model)

    def save(self, path: str | PathLike[str], progress: Callable[[int, int], None] | None = None) -> None:
        """Write the model atomically, streaming its weights; as external data where the source had it, or past 2 GB."""
        with collection_paused():
            self.builder.save(path, progress)

    def to_onnx(self) -> ModelProto:
        with collection_paused():
            return self.builder.to_onnx()

    def __repr__(self) -> str:
        before, after = self.operators_before.total(), self.operators_after.total()
        return f"<Result: {before} nodes to {after}, by {len(self.builder.rewrites)} rewrites>"
