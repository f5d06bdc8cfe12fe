"""Applies patterns and passes until none has anything left to do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from time import perf_counter

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import OnnxwrightError, PatternError, UsageError
from onnxwright.ir import Change, Node
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite.attempt import Attempt, diagnose
from onnxwright.rewrite.draft import Draft
from onnxwright.rewrite.matcher import Outline, Program, Step, outline
from onnxwright.rewrite.pattern import Pass, Pattern, Stage
from onnxwright.rewrite.report import PatternStatistics, Report
from onnxwright.rewrite.signature import is_ours
from onnxwright.rewrite.worklist import Worklist, all_nodes

RECORDS_PER_NODE = 20
MAX_NESTING = 500
"""How often a rewrite may expand a node that an earlier one put in."""
MAX_ROUNDS = 100

_Candidate = tuple[Pattern, PatternStatistics, list[tuple[Program, Step]]]


def stage_of(rule: Pattern | Pass) -> Stage:
    return getattr(rule, "stage", Stage.LAYOUT)


class Engine:
    """Works in rounds, each of which infers shapes afresh and goes through the stages.

    The last round changes nothing, and sees just what a second run would. So that one finds nothing to do either.
    """

    def __init__(self, builder: GraphBuilder, rules: Sequence[Pattern | Pass], exact: bool = False) -> None:
        self._builder = builder
        self._rules = {rule.name: rule for rule in rules}
        self._exact = exact
        self._statistics = {name: PatternStatistics() for name in self._rules}
        self.report = Report(self._statistics, self._why)
        self._worklist = Worklist()
        self._budget = 0

    def run(self) -> None:
        builder = self._builder
        Draft.of(builder).exact = self._exact
        rules = [rule for rule in self._rules.values() if self._obstacle(rule) is None]
        stages = {
            stage: _Index(stage, rules, self._statistics) for stage in sorted({Stage.MAIN, *map(stage_of, rules)})
        }
        builder.model.observers.append(self._worklist.observe)
        try:
            for _ in range(MAX_ROUNDS):
                before = len(builder.rewrites)
                for index in stages.values():
                    if index.stage is not Stage.SETTLED or len(builder.rewrites) == before:
                        self._run_stage(index)
                if len(builder.rewrites) == before:
                    return
            raise self._looping()
        finally:
            builder.model.observers.remove(self._worklist.observe)

    def _run_stage(self, index: _Index) -> None:
        builder = self._builder
        if index.stage is Stage.MAIN:
            builder.refresh_shapes()
            self._budget = self._budget or len(builder.rewrites) + RECORDS_PER_NODE * len(builder.model.values) + 1000
        for graph_pass in index.passes:
            self._run_pass(graph_pass)
        if index.stage is Stage.PREPARE:
            return
        if index.stage is Stage.MAIN:
            self._worklist.clear()
        if index.joining:
            nodes = all_nodes(builder.graph)
            self._worklist.extend(nodes if index.stage is Stage.MAIN else filter(index.is_new_root, nodes))
        attempt = Attempt(Draft.of(builder))
        for node in self._worklist:
            change = self._visit(node, index.candidates(outline(node)), attempt)
            if change is not None and (
                len(builder.rewrites) > self._budget or (change.added and len(change.added[0].position) > MAX_NESTING)
            ):
                raise self._looping()

    def _visit(self, node: Node, candidates: list[_Candidate], attempt: Attempt) -> Change | None:
        for _, statistics, forms in candidates:
            statistics.attempts += 1
            attempt.rejections = statistics.rejections
            start = perf_counter()
            for program, step in forms:
                change: Change | None = attempt.run(program, step, node)
                if change is not None:
                    statistics.matches += 1
                    statistics.seconds += perf_counter() - start
                    return change
            statistics.seconds += perf_counter() - start
        return None

    def _run_pass(self, graph_pass: Pass) -> None:
        statistics, rewrites = self._statistics[graph_pass.name], self._builder.rewrites
        start, before = perf_counter(), len(rewrites)
        try:
            graph_pass.run(self._builder)
        except Exception as error:
            if isinstance(error, OnnxwrightError) and is_ours(type(graph_pass)):
                raise
            raise PatternError(f"pass {graph_pass.name} raised {type(error).__name__}: {error}") from error
        statistics.attempts += 1
        statistics.matches += len(rewrites) - before
        statistics.seconds += perf_counter() - start

    def _obstacle(self, rule: Pattern | Pass) -> str | None:
        """Why a rule cannot apply anywhere in this model."""
        opset = self._builder.model.opset
        if self._exact and getattr(rule, "rounds", False):
            return "it changes rounding, and exact results were asked for"
        if opset < getattr(rule, "opset", 0):
            return f"it needs opset {getattr(rule, 'opset', 0)}, and the model has {opset}"
        if opset and not is_understood(opset) and stage_of(rule) is not Stage.PREPARE:
            return f"the operators of opset {opset} are not known"
        return None

    def _looping(self) -> PatternError:
        recent = Counter(record.pattern_name for record in self._builder.rewrites[-50:])
        return PatternError(f"rewriting does not end: {' and '.join(sorted(recent))} fire again and again")

    def _why(self, name: str, node_name: str) -> str:
        rule, model = self._rules.get(name), self._builder.model
        if not isinstance(rule, Pattern):
            raise UsageError(f"no pattern {name!r} was selected{suggest(name, self._rules)}")
        value = model.values.get(node_name)
        node = next((node for node in all_nodes(model.graph) if node.name == node_name), value and value.producer)
        if node is None:
            for record in self._builder.rewrites:
                if any(node_name == matched.name for matched in record.matched_nodes):
                    return f"{record.pattern_name} removed that node"
            raise UsageError(f"the graph has no node {node_name!r}")
        self._builder.refresh_shapes()
        return self._obstacle(rule) or diagnose(rule, node, Draft.of(self._builder))


class _Index:
    """The rules that are at work in one stage, with the patterns looked up by a node's outline."""

    def __init__(self, stage: Stage, rules: Sequence[Pattern | Pass], statistics: dict[str, PatternStatistics]) -> None:
        self.stage = stage
        self.passes = [rule for rule in rules if not isinstance(rule, Pattern) and stage_of(rule) is stage]
        self._patterns = [rule for rule in rules if isinstance(rule, Pattern) and rule.stage <= stage]
        self.joining = [pattern for pattern in self._patterns if pattern.stage is stage]
        self._statistics = statistics
        self._by_op: dict[str | None, list[Pattern]] = {}
        self._by_outline: dict[Outline, list[_Candidate]] = {}

    def candidates(self, found: Outline) -> list[_Candidate]:
        candidates = self._by_outline.get(found)
        if candidates is None:
            candidates = self._by_outline[found] = []
            for pattern in self._rooted_at(found[0]):
                if forms := [form for form in zip(pattern.programs, pattern.steps) if form[0].admits(found)]:
                    candidates.append((pattern, self._statistics[pattern.name], forms))
        return candidates

    def is_new_root(self, node: Node) -> bool:
        rooted = self._rooted_at(node.op)
        if not rooted or rooted[-1].stage is not self.stage:
            return False
        return any(pattern.stage is self.stage for pattern, _, _ in self.candidates(outline(node)))

    def _rooted_at(self, op: str | None) -> list[Pattern]:
        if op not in self._by_op:
            rooted = [pattern for pattern in self._patterns if pattern.roots is None or op in pattern.roots]
            self._by_op[op] = sorted(rooted, key=stage_of)
        return self._by_op[op]
