"""A source and its records, from which each model in between can be made."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.ir import LocalRewriting
from onnxwright.log.steps import Step, apply_and_describe
from onnxwright.rewrite import Replayer
from onnxwright.serde import LoadedModel, collection_paused


@dataclass(frozen=True)
class History:
    loaded: LoadedModel
    """The model whose tensors the records name. It may have been changed since: the source is what it reloads."""
    records: Sequence[LocalRewriting]
    options: Mapping[str, Any]
    """The options of the run, as plain data."""
    skippable: Collection[str]
    """The names in the records that `skip` takes. The other records were asked for by an option."""

    def replayer(self, count: int) -> Replayer:
        """On a fresh copy of the source, after the first `count` records."""
        if not 0 <= count <= len(self.records):
            raise UsageError(f"cannot stop after record {count}: there are {len(self.records)}")
        with collection_paused():
            replayer = Replayer(GraphBuilder(self.loaded.reload()))
            for record in self.records[:count]:
                replayer.apply(record)
        return replayer

    def steps(self, replayer: Replayer, stop: int | None = None) -> Iterator[Step]:
        """Applies the remaining records to the replayer, up to `stop`, and describes each."""
        for record in self.records[len(replayer.builder.rewrites) : stop]:
            yield apply_and_describe(replayer, record)

    @property
    def files(self) -> list[Path]:
        """The paths of the source and of its external weights."""
        origin = self.loaded.origin
        return [file.path for file in (origin.file, *origin.data_files.values()) if file]

    @property
    def interface_records(self) -> int:
        """How many of the first records it takes to set the inputs and outputs that the user asked for."""
        return max(self.interface_changes, default=0)

    @property
    def interface_changes(self) -> dict[int, str]:
        """The names of the records that change inputs or outputs, by their numbers."""
        return {
            number: record.pattern_name
            for number, record in enumerate(self.records, 1)
            if (header := record.header) and (header.inputs, header.outputs, header.assumptions) != (None,) * 3
        }

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The user's facts about dimensions, which a saved model does not hold."""
        headers = [record.header for record in self.records[: self.interface_records] if record.header]
        return next((header.assumptions for header in reversed(headers) if header.assumptions), ())
