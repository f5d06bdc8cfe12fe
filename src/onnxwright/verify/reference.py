"""A source with its inputs and outputs, against which other models are held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from onnxwright import serde
from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError, UsageError
from onnxwright.ir import Model, Value, dtype_of
from onnxwright.serde import LoadedModel
from onnxwright.verify import probes
from onnxwright.verify.cases import describe, make_cases, run_given
from onnxwright.verify.closeness import NO_GAP, TOLERANCES, Gap, count_values, measure, tolerances_of
from onnxwright.verify.given import Inputs, read_inputs
from onnxwright.verify.interface import false_declaration, interface_difference
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.scratch import on_disk
from onnxwright.verify.verdict import Verdict

_MEANINGLESS = 0.5
"""Where rounding alone gives an error of this size, a wrong result would look the same."""
_FETCHABLE = range(TensorProto.FLOAT, TensorProto.UINT64 + 1)
"""The element types that onnxruntime gives to NumPy."""
_FRAGILE = "with onnxruntime's optimizations on, both models fail or give other values, so that was not judged"

_Outcome: TypeAlias = dict[str, Any] | RunFailure


class Reference:
    """Its file must outlast it. Inputs that are made here meet the `assumptions`.

    `narrowed_to` is an element type that the other models compute in, though the source may not. `original` is the same
    model before its sizes were fixed, which then runs in its place.
    """

    def __init__(
        self,
        path: Path,
        inputs: Inputs = None,
        tolerance: float | None = None,
        assumptions: tuple[str, ...] = (),
        narrowed_to: int = 0,
        original: Path | None = None,
    ) -> None:
        if tolerance is not None and not 0 <= tolerance < inf:
            raise UsageError(f"the tolerance must be a number from 0 on, not {tolerance}")
        self._path, self._is_strict = original or path, tolerance is not None
        self.model = serde.load(path)
        self.model.assumptions = assumptions
        builder = GraphBuilder(self.model)
        given = read_inputs(inputs, builder.graph)
        self.is_given = bool(given)
        try:
            runner = Runner(self._path)
        except RunFailure as error:
            raise CheckError(f"onnxruntime cannot load the source: {error}") from None
        builder.refresh_shapes()
        own = tolerances_of(builder.graph)
        least = TOLERANCES.get(narrowed_to, 0)
        self._narrowed_to = narrowed_to if tolerance is None and least > max(own.values(), default=0) else 0
        given_tolerance = least if self._narrowed_to else tolerance
        self._tolerances = own if given_tolerance is None else dict.fromkeys(own, given_tolerance)
        self.tolerance = max(self._tolerances.values(), default=0)
        cases = run_given(runner, given) if given else make_cases(builder, runner)
        self.cases = cases
        self.feeds, self.outputs = [case.feeds for case in cases], [case.outputs for case in cases]
        self._random = set(probes.random_nodes(self.model).values())
        self._seeded: dict[frozenset[str], list[dict[str, Any]]] = {}
        self._noises: dict[frozenset[str], list[dict[str, Gap]]] = {}
        self._deployed_source: dict[frozenset[str], list[_Outcome]] = {}

    @property
    def is_random(self) -> bool:
        return bool(self._random)

    def compare(self, path: Path, locate: bool = True) -> Verdict:
        """With `locate`, a failure names the first tensor that differs, which takes a further run of each model."""
        model = serde.load(path)
        if problem := interface_difference(self.model.graph, model.graph):
            return Verdict(problem, (), 0, inf, self.tolerance)
        shared = frozenset(self._random.intersection(probes.random_nodes(model).values()))
        notes = ["the source is random, so both models ran with the same seeds"] if self._random else []
        if self._narrowed_to:
            notes.append(f"the result computes in {dtype_of(self._narrowed_to)}, whose tolerance applies")
        expected = self._expected(shared)
        outputs: list[dict[str, Any]] = []
        try:
            outputs.extend(self._run(path, model, shared))
        except RunFailure as error:
            shapes = [describe(self.feeds[len(outputs)])]
            return Verdict(f"the result does not run: {error}", shapes, 0, inf, self.tolerance)

        largest, noise, values = 0.0, 0.0, 0
        drowned: Counter[str] = Counter()
        for index, (feeds, wanted, found) in enumerate(zip(self.feeds, expected, outputs)):
            if problem := false_declaration(self.model.graph, model.graph, found):
                return Verdict(problem, [describe(feeds)], values, inf, self.tolerance)
            for name, want in wanted.items():
                gap, tolerance = measure(want, found[name]), self._tolerances[name]
                if gap.exceeds(tolerance):
                    own = NO_GAP if self._is_strict else self._noise(shared)[index][name]
                    if not gap.is_like(own):
                        tensor = self._first_difference(path, model, shared, index, name) if locate else ""
                        problem = f"the output {name!r} {gap.describe(tolerance)}"
                        return Verdict(problem, [describe(feeds)], values, gap.error, tolerance, notes, tensor)
                    noise = max(noise, own.error)
                    if gap.error > _MEANINGLESS and not gap.is_tiny:
                        drowned[name] += 1
                        continue
                largest, values = max(largest, gap.error), values + count_values(want)
        for name, count in drowned.items():
            where = f"its output {name!r} on {count} of {len(outputs)} sets of inputs"
            if 2 * count >= len(outputs):
                raise CheckError(
                    f"the source is random, or amplifies rounding too much to compare {where}; try --inputs"
                )
            notes.append(f"the source amplifies rounding too much to compare {where}")
        if not values:
            raise CheckError("nothing was compared: the source's outputs are empty or not finite on these inputs")
        if (failure := self._compare_deployed(path, model, shared, notes)) is not None:
            return replace(failure, values=values)
        if noise:
            notes.append(f"the source amplifies rounding: it differs from itself by {noise:.1e}, so more is allowed")
        return Verdict("", list(map(describe, self.feeds)), values, largest, self.tolerance, notes)

    def disagreement(self, case: int, name: str, got: Any, index: Any = ()) -> str:
        """Empty if this is, up to rounding, what the source gives for an output, or for that index into it."""
        want, tolerance = self.outputs[case][name], self._tolerances[name]
        gap = measure(np.asarray(want[index]) if index else want, got)
        if not gap.exceeds(tolerance) or (not self._is_strict and gap.is_like(self._noise(frozenset())[case][name])):
            return ""
        return f"the output {name!r} {gap.describe(tolerance)}"

    def run_beside(self, path: Path, model: LoadedModel, optimized: bool) -> list[tuple[Feeds, Feeds]]:
        """The source's outputs and those of another model, for each set of inputs. It may raise `RunFailure`."""
        shared = frozenset(self._random.intersection(probes.random_nodes(model).values()))
        return list(zip(self._expected(shared), self._run(path, model, shared, optimized=optimized)))

    def run_rounded(self, elem_type: int) -> list[tuple[Feeds, Feeds]]:
        """As `run_beside`, for the source itself with its weights rounded to a type."""
        shared = frozenset(self._random)
        return list(zip(self._expected(shared), self._run(self._path, self.model, shared, rounded_to=elem_type)))

    def _compare_deployed(
        self, path: Path, model: LoadedModel, shared: frozenset[str], notes: list[str]
    ) -> Verdict | None:
        """With the runtime's optimizations on, the result must survive whatever the source survives."""
        for index, (wanted, found) in enumerate(zip(self._expected(shared), self._deployed(path, model, shared))):
            for name, want in wanted.items():
                tolerance = self._tolerances[name]
                if not (gap := _gap(want, found, name)).exceeds(tolerance):
                    continue
                if shared not in self._deployed_source:
                    self._deployed_source[shared] = self._deployed(self._path, self.model, shared)
                own = self._deployed_source[shared][index]
                fails = isinstance(found, RunFailure)
                if isinstance(own, RunFailure) or (not fails and _gap(want, own, name).exceeds(tolerance)):
                    if _FRAGILE not in notes:
                        notes.append(_FRAGILE)
                elif self._is_strict or fails or not gap.is_like(self._noise(shared)[index][name]):
                    problem = gap.text if fails else f"the output {name!r} {gap.describe(tolerance)}"
                    problem = f"with onnxruntime's optimizations on, {problem}"
                    return Verdict(problem, [describe(self.feeds[index])], 0, gap.error, tolerance, notes)
        return None

    def _deployed(self, path: Path, model: LoadedModel, shared: frozenset[str]) -> list[_Outcome]:
        """One for each set of inputs."""
        outcomes: list[_Outcome] = []
        try:
            with self._session(path, model, shared, optimized=True) as runner:
                for feeds in self.feeds:
                    try:
                        outcomes.append(runner.run(feeds))
                    except RunFailure as failure:
                        outcomes.append(failure)
        except RunFailure as failure:
            return [failure] * len(self.feeds)
        return outcomes

    def _run(
        self,
        path: Path,
        model: LoadedModel,
        shared: frozenset[str],
        feeds: Iterable[Feeds] | None = None,
        exposed: Iterable[str] = (),
        optimized: bool = False,
        rounded_to: int = 0,
    ) -> Iterator[dict[str, Any]]:
        with self._session(path, model, shared, exposed, optimized, rounded_to) as runner:
            yield from map(runner.run, feeds or self.feeds)

    @contextmanager
    def _session(
        self,
        path: Path,
        model: LoadedModel,
        shared: frozenset[str],
        exposed: Iterable[str] = (),
        optimized: bool = False,
        rounded_to: int = 0,
    ) -> Iterator[Runner]:
        """A new one, in which seeded operators start their streams anew."""
        subject: Path | Model = path
        if self._random or exposed or rounded_to:
            subject = model.reload()
            probes.seed(subject, shared)
            probes.expose(subject, exposed)
            if rounded_to:
                probes.round_weights(subject, rounded_to)
        with on_disk(subject) as file:
            yield Runner(file, optimized)

    def _expected(self, shared: frozenset[str]) -> list[dict[str, Any]]:
        if not self._random:
            return self.outputs
        if shared not in self._seeded:
            try:
                self._seeded[shared] = list(self._run(self._path, self.model, shared))
            except RunFailure as error:
                raise CheckError(f"the source is random, and does not run with fixed seeds: {error}") from None
        return self._seeded[shared]

    def _noise(self, shared: frozenset[str]) -> list[dict[str, Gap]]:
        """How far each output of the source moves with the last bits of its numbers, and with the runtime's fusions."""
        if shared not in self._noises:
            expected = self._expected(shared)
            noises = self._noises[shared] = [dict.fromkeys(outputs, NO_GAP) for outputs in expected]
            for optimized, rounded_to in ((False, self._narrowed_to), (True, 0)):
                nudged = [_nudged(feeds, int(optimized), rounded_to) for feeds in self.feeds]
                with suppress(RunFailure):
                    runs = self._run(self._path, self.model, shared, nudged, (), optimized, rounded_to)
                    for found, wanted, noise in zip(runs, expected, noises):
                        for name, want in wanted.items():
                            if noise[name].error < (gap := measure(want, found[name])).error < inf:
                                noise[name] = gap
        return self._noises[shared]

    def _first_difference(self, path: Path, model: LoadedModel, shared: frozenset[str], case: int, output: str) -> str:
        """The earliest tensor from which differences lead to the output. A rewritten one keeps its name."""
        names = [name for name, value in model.values.items() if self._is_comparable(value, model)]
        feeds = self.feeds[0 if self._random else case : case + 1]
        try:
            *_, wanted = self._run(self._path, self.model, shared, feeds, names)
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
                    if not measure(wanted[value.name], found[value.name]).exceeds(self._tolerances[output]):
                        continue
                    first = min(first, value, key=lambda each: each.producer.position if each.producer else ())
                pending.append(value)
        return first.name

    def _is_comparable(self, value: Value, model: Model) -> bool:
        namesake = self.model.values.get(value.name)
        if namesake is None or namesake.graph is not self.model.graph or value.graph is not model.graph:
            return False
        return namesake.type.elem_type in _FETCHABLE and value.producer is not None and value.const is None


def _gap(want: Any, outcome: _Outcome, name: str) -> Gap:
    if isinstance(outcome, RunFailure):
        return Gap(inf, f"the result does not run: {outcome}")
    return measure(want, outcome[name])


def _nudged(feeds: Feeds, seed: int, rounded_to: int) -> Feeds:
    """Whole numbers stay, since they may be indices, masks or sizes."""
    random, nudged = np.random.default_rng(seed), dict(feeds)
    for name, array in feeds.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f":
            towards = np.asarray(random.choice([-inf, inf], array.shape), array.dtype)
            with np.errstate(over="ignore"):
                moved = array.astype(dtype_of(rounded_to)) if rounded_to else np.nextafter(array, towards)
            nudged[name] = np.where(array == np.round(array), array, moved.astype(array.dtype))
    return nudged
