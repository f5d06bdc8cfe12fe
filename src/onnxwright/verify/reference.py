"""A source with its inputs and outputs, against which other models are held."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxwright import serde
from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError, UsageError
from onnxwright.ir import Model, Value
from onnxwright.serde import LoadedModel
from onnxwright.verify import probes
from onnxwright.verify.cases import Case, describe, make_cases, run_given
from onnxwright.verify.closeness import Gap, count_values, measure, tolerance_of
from onnxwright.verify.given import Inputs, read_inputs
from onnxwright.verify.interface import interface_difference
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.scratch import on_disk
from onnxwright.verify.verdict import Verdict

_NOISE_MARGIN = 4
"""A difference up to this many times the source's own counts as rounding."""
_MEANINGLESS = 0.5
"""Where rounding alone gives an error of this size, a wrong result would look the same."""
_FETCHABLE = range(TensorProto.FLOAT, TensorProto.UINT64 + 1)
"""The element types that onnxruntime gives to NumPy."""


class Reference:
    """Its file must outlast it. Inputs that are made here meet the `assumptions`, and have the `fixed` sizes."""

    def __init__(
        self,
        path: Path,
        inputs: Inputs = None,
        tolerance: float | None = None,
        fixed: Mapping[tuple[str, int], int] | None = None,
        assumptions: tuple[str, ...] = (),
    ) -> None:
        if tolerance is not None and not 0 <= tolerance < inf:
            raise UsageError(f"the tolerance must be a number from 0 on, not {tolerance}")
        self._path = path
        self._model = serde.load(path)
        self._model.assumptions = assumptions
        builder = GraphBuilder(self._model)
        given = read_inputs(inputs, builder.graph)
        try:
            runner = Runner(path)
        except RunFailure as error:
            raise CheckError(f"onnxruntime cannot load the source: {error}") from None
        builder.refresh_shapes()
        self.tolerance = tolerance_of(self._model) if tolerance is None else tolerance
        self._cases = run_given(runner, given) if given else make_cases(builder, runner, fixed or {})
        self.feeds = [case.feeds for case in self._cases]
        self._random = set(probes.random_nodes(self._model).values())
        self._seeded: dict[frozenset[str], list[dict[str, Any]]] = {}
        self._noises: dict[frozenset[str], list[dict[str, float]]] = {}

    def compare(self, path: Path, locate: bool = True) -> Verdict:
        """With `locate`, a failure names the first tensor that differs, which takes a further run of each model."""
        model = serde.load(path)
        if problem := interface_difference(self._model.graph, model.graph):
            return Verdict(problem, (), 0, inf, self.tolerance)
        shared = frozenset(self._random.intersection(probes.random_nodes(model).values()))
        notes = ["the source is random, so both models ran with the same seeds"] if self._random else []
        expected = self._expected(shared)
        outputs: list[dict[str, Any]] = []
        try:
            outputs.extend(self._run(path, model, shared))
        except RunFailure as error:
            shapes = [describe(self._cases[len(outputs)].feeds)]
            return Verdict(f"the result does not run: {error}", shapes, 0, inf, self.tolerance)

        largest, noise, values = 0.0, 0.0, 0
        for index, (case, wanted, found) in enumerate(zip(self._cases, expected, outputs)):
            for name, want in wanted.items():
                gap = measure(want, found[name])
                largest, values = max(largest, gap.error), values + count_values(want)
                if not gap.exceeds(self.tolerance):
                    continue
                own = self._noise(shared)[index][name]
                if gap.error > _NOISE_MARGIN * own or gap.error == inf:
                    tensor = self._first_difference(path, model, shared, index, name) if locate else ""
                    problem = f"the output {name!r} {gap.text}{self._amount(gap)}"
                    return Verdict(problem, [describe(case.feeds)], values, gap.error, self.tolerance, notes, tensor)
                if gap.error > _MEANINGLESS:
                    raise CheckError(
                        f"the source is random, or amplifies rounding too much to compare: on {describe(case.feeds)} "
                        f"its output {name!r} differs from itself by {own:.1e}; try real inputs with --inputs"
                    )
                noise = max(noise, own)
        if not values:
            raise CheckError("nothing was compared: the source's outputs are empty or not finite on these inputs")
        if noise:
            notes.append(f"the source amplifies rounding: it differs from itself by {noise:.1e}, so more is allowed")
        return Verdict("", [describe(case.feeds) for case in self._cases], values, largest, self.tolerance, notes)

    def _amount(self, gap: Gap) -> str:
        return "" if gap.is_exact or gap.error == inf else f" (error {gap.error:.1e}, tolerance {self.tolerance:.0e})"

    def _run(
        self,
        path: Path,
        model: LoadedModel,
        shared: frozenset[str],
        feeds: Iterable[Feeds] | None = None,
        exposed: Iterable[str] = (),
        optimized: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """In a new session, in which seeded operators start their streams anew."""
        subject: Path | Model = path
        if self._random or exposed:
            subject = model.reload()
            probes.seed(subject, shared)
            probes.expose(subject, exposed)
        with on_disk(subject) as file:
            runner = Runner(file, optimized)
            yield from map(runner.run, feeds or self.feeds)

    def _expected(self, shared: frozenset[str]) -> list[dict[str, Any]]:
        if not self._random:
            return [case.outputs for case in self._cases]
        if shared not in self._seeded:
            try:
                self._seeded[shared] = list(self._run(self._path, self._model, shared))
            except RunFailure as error:
                raise CheckError(f"the source is random, and does not run with fixed seeds: {error}") from None
        return self._seeded[shared]

    def _noise(self, shared: frozenset[str]) -> list[dict[str, float]]:
        """How far each output of the source moves with the last bit of its inputs, and with the runtime's fusions."""
        if shared not in self._noises:
            expected = self._expected(shared)
            noises = self._noises[shared] = [dict.fromkeys(outputs, 0.0) for outputs in expected]
            for optimized in (False, True):
                nudged = [_nudged(case, seed=optimized) for case in self._cases]
                with suppress(RunFailure):
                    runs = self._run(self._path, self._model, shared, nudged, optimized=optimized)
                    for found, wanted, noise in zip(runs, expected, noises):
                        for name, want in wanted.items():
                            error = measure(want, found[name]).error
                            noise[name] = max(noise[name], error if error < inf else 0)
        return self._noises[shared]

    def _first_difference(self, path: Path, model: LoadedModel, shared: frozenset[str], case: int, output: str) -> str:
        """The earliest tensor from which differences lead to the output. A rewritten one keeps its name."""
        names = [name for name, value in model.values.items() if self._is_comparable(value, model)]
        feeds = self.feeds[0 if self._random else case : case + 1]
        try:
            *_, wanted = self._run(self._path, self._model, shared, feeds, names)
            *_, found = self._run(path, model, shared, feeds, names)
        except RunFailure:
            return output
        first = model.values[output]
        pending, seen = [first], {first}
        while pending:
            producer = pending.pop().producer
            for value in producer.reads() if producer else ():
                if value is None or value in seen:
                    continue
                seen.add(value)
                if value.name in wanted:
                    if not measure(wanted[value.name], found[value.name]).exceeds(self.tolerance):
                        continue
                    first = min(first, value, key=lambda each: each.producer.position if each.producer else ())
                pending.append(value)
        return first.name

    def _is_comparable(self, value: Value, model: Model) -> bool:
        namesake = self._model.values.get(value.name)
        if namesake is None or namesake.graph is not self._model.graph or value.graph is not model.graph:
            return False
        return namesake.type.elem_type in _FETCHABLE and value.producer is not None and value.const is None


def _nudged(case: Case, seed: int) -> Feeds:
    """Whole numbers stay, since they may be indices, masks or sizes."""
    random, feeds = np.random.default_rng(int(seed)), dict(case.feeds)
    for name, array in feeds.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f":
            towards = np.asarray(random.choice([-inf, inf], array.shape), array.dtype)
            feeds[name] = np.where(array == np.round(array), array, np.nextafter(array, towards))
    return feeds
