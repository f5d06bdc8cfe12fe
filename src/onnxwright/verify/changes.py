"""Holds each change of a model's inputs and outputs against the model before it, in the way that the change implies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from math import inf
from typing import Any

import numpy as np

from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError, UsageError
from onnxwright.log import History
from onnxwright.rules.interface import cuts
from onnxwright.shapes.declared import input_types
from onnxwright.verify import probes
from onnxwright.verify.cases import Case, describe
from onnxwright.verify.given import Inputs
from onnxwright.verify.reference import Reference
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.scratch import on_disk
from onnxwright.verify.verdict import Verdict

_CUTS = ("Freeze", "SelectOutputs", "StartAt", "DropUnusedInputs", "Rename")
_MAX_ITEMS = 4
"""How many items of each batch are run one by one."""

_Comparison = Callable[[GraphBuilder, GraphBuilder], str]
"""Takes the models before and after a change, and says what it has found to agree."""


class _Failure(Exception):
    """Its arguments are the problem, and the inputs on which it shows."""


class Changes:
    def __init__(self, history: History, inputs: Inputs, tolerance: float | None) -> None:
        self._history, self._tolerance, self._records = history, tolerance, history.interface_changes
        self._given = list(inputs) if isinstance(inputs, Iterator) else inputs
        self.inputs = self._given
        """Those to check the result on. For new inputs, they are what the source computes there."""
        self.notes: list[str] = []

    def failure(self) -> Verdict | None:
        for compare, start, number in self._comparisons():
            label = f"record {number} ({self._records[number]})"
            try:
                self.notes.append(compare(*[self._history.replayer(count).builder for count in (start, number)]))
            except CheckError as error:
                self.notes.append(f"{label} was not compared with the source: {error}")
            except _Failure as failure:
                problem, feeds = failure.args
                return Verdict(f"after {label}, {problem}", [describe(feeds)], 0, inf, self._tolerance or 0)
        return None

    def _comparisons(self) -> Iterator[tuple[_Comparison, int, int]]:
        """Each with the number of records before and after its change. The cuts count as one."""
        records, options = self._records, self._history.options
        for start, (number, name) in zip([0, *records], records.items()):
            if name in ("ChangeBatch", "OpenSizes"):
                yield self._compare_items if name == "ChangeBatch" else self._compare_opened, start, number
        last_cut = max([number for number, name in records.items() if name in _CUTS], default=0)
        has_slices = any(text.endswith("]") for text in options.get("outputs", ()))
        if last_cut and (has_slices or options.keys() & {"freeze", "start_at", "rename"}):
            earlier = [number for number, name in records.items() if number < last_cut and name not in _CUTS]
            yield self._compare_cut, max(earlier, default=0), last_cut

    def _compare_cut(self, before: GraphBuilder, after: GraphBuilder) -> str:
        options = self._history.options
        starts, names = options.get("start_at", []), options.get("rename", {})

        def new_name(name: str) -> str:
            return str(names.get(name, name))

        wanted = cuts.wanted_outputs(before, options.get("outputs", [cuts.OTHER_OUTPUTS]))
        cuts.cut(before, (), [*[name for name, _ in wanted.values()], *starts])
        inputs = {value.name for value in after.graph.inputs}
        frozen = {value.name for value in before.graph.defaults if new_name(value.name) not in inputs}
        with self._reference(before, frozen) as source:
            known = [{**feeds, **{name: inner[name] for name in starts}} for feeds, inner in source.cases]
            fed = [{new_name(name): found[name] for name in found if new_name(name) in inputs} for found in known]
            is_last_change = self._records[self._history.interface_records] in _CUTS
            if starts and is_last_change and (source.is_given or not self._given):
                self.inputs = fed
            for number, (feeds, outputs) in enumerate(_run(after, fed)):
                for label, (name, index) in wanted.items():
                    _require(source.disagreement(number, name, outputs[new_name(label)], index), feeds)
        return "at the new inputs and outputs, the values are those of the source"

    def _compare_opened(self, before: GraphBuilder, after: GraphBuilder) -> str:
        with self._reference(before) as source:
            for number, (feeds, outputs) in enumerate(_run(after, source.feeds)):
                for name, got in outputs.items():
                    _require(source.disagreement(number, name, got), feeds)
        return "the source runs on its old sizes alone, and agrees there with the network that takes the new ones"

    def _compare_items(self, before: GraphBuilder, after: GraphBuilder) -> str:
        """A source whose batch is above 1 runs on as many copies of each item."""
        axes = {}
        for (value, old), new in zip(input_types(before.graph).items(), input_types(after.graph).values()):
            for axis, (size, other) in enumerate(zip(old.shape or (), new.shape or ())):
                if isinstance(size, int) and size != other:
                    axes[value.name], copies = axis, size

        def count(case: Case) -> int:
            return int(next(case.feeds[name].shape[axis] for name, axis in axes.items()))

        def item(array: Any, axis: int, case: Case, index: int) -> Any:
            return np.concatenate([np.split(array, count(case), axis)[index]] * copies, axis)

        # At the old batch, the shapes would not show along which axis of an output the items lie.
        with self._reference(after, is_of_use=lambda case: count(case) != copies) as batched:
            cases = [case for case in batched.cases if count(case) != copies]
        items = [(case, index) for case in cases for index in _spread(count(case))]
        alone = [
            {**case.feeds, **{name: item(case.feeds[name], axis, case, index) for name, axis in axes.items()}}
            for case, index in items
        ]
        with on_disk(before) as path:
            source = Reference(path, alone, self._tolerance)
            for number, (case, index) in enumerate(items):
                for name, want in source.cases[number].outputs.items():
                    got = case.outputs[name]
                    for axis, (a, b) in enumerate(zip(got.shape, want.shape)):
                        got = item(got, axis, case, index) if a * copies == b * count(case) else got
                    problem = source.disagreement(number, name, got)
                    _require(problem and f"for item {index}, {problem}", case.feeds)
        return f"{len(items)} items of the new batch agree with the source run on each of them"

    @contextmanager
    def _reference(
        self, builder: GraphBuilder, frozen: Set[str] = frozenset(), is_of_use: Callable[[Case], bool] = bool
    ) -> Iterator[Reference]:
        """On the given inputs if this model takes them, and else on made ones. `frozen` inputs keep their defaults."""
        with on_disk(builder) as path:
            reference = None
            with suppress(CheckError, UsageError):
                reference = Reference(path, self._given, self._tolerance) if self._given else None
            if reference is None or not any(map(is_of_use, reference.cases)):
                reference = Reference(path, None, self._tolerance, builder.model.assumptions)
            if not all(map(frozen.isdisjoint, reference.feeds)):
                kept = [{name: feeds[name] for name in feeds.keys() - frozen} for feeds in reference.feeds]
                is_given, reference = reference.is_given, Reference(path, kept, self._tolerance)
                reference.is_given = is_given
            yield reference


def _require(problem: str, feeds: Feeds) -> None:
    if problem:
        raise _Failure(problem, feeds)


def _run(builder: GraphBuilder, inputs: Sequence[Feeds]) -> list[Case]:
    if probes.random_nodes(builder.model):
        raise CheckError("it draws random numbers")
    with on_disk(builder) as path:
        try:
            runner = Runner(path)
            return [Case(feeds, runner.run(feeds)) for feeds in inputs]
        except RunFailure as error:
            raise _Failure(f"the model does not run: {error}", inputs[0]) from None


def _spread(count: int) -> list[int]:
    """The first index, the last, and a few between them."""
    return sorted({step * (count - 1) // (_MAX_ITEMS - 1) for step in range(_MAX_ITEMS)})
