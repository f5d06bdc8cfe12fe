"""Applies patterns and passes until none has anything left to do."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import OnnxwrightError, PatternError, UsageError, tolerate
from onnxwright.ir import Change
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite.attempt import Attempt, diagnose
from onnxwright.rewrite.draft import Draft
from onnxwright.rewrite.index import Index
from onnxwright.rewrite.pattern import Pass, Pattern, Rule, Stage, is_standard, stage_of
from onnxwright.rewrite.report import PatternStatistics, Report
from onnxwright.rewrite.worklist import Worklist
from onnxwright.target import Target, default_target

RECORDS_PER_NODE = 20
MAX_NESTING = 500
"""How often a rewrite may expand a node that an earlier one put in."""
MAX_ROUNDS = 100


class Engine:
    """Works in rounds, each of which infers shapes afresh and goes through the stages.

    The last round changes nothing, and sees just what a second run would. So that one finds nothing to do either.
    """

    def __init__(
        self, builder: GraphBuilder, rules: Sequence[Rule], exact: bool = False, target: Target | None = None
    ) -> None:
        self._builder = builder
        self._target = target or default_target()
        self._rules = {rule.name: rule for rule in rules}
        self._exact = exact
        self._statistics = {name: PatternStatistics() for name in self._rules}
        self.report = Report(self._statistics, self._why)
        self._worklist = Worklist()
        self._budget = 0

    def run(self) -> None:
        builder = self._builder
        draft = Draft.of(builder)
        draft.exact, draft.target = self._exact, self._target
        if choosing_opset := self._passes(Stage.OPSET):
            for graph_pass in (*self._passes(Stage.PREPARE), *choosing_opset):
                self._run_pass(graph_pass)
        rules = [rule for rule in self._rules.values() if stage_of(rule) > Stage.OPSET and not self._obstacle(rule)]
        builder.model.observers.append(self._worklist.observe)
        try:
            while not self._settle(rules):
                looping = self._looping()
                rules = [rule for rule in rules if rule.name not in looping]
        finally:
            builder.model.observers.remove(self._worklist.observe)

    def _passes(self, stage: Stage) -> list[Pass]:
        passes = [rule for rule in self._rules.values() if not isinstance(rule, Pattern)]
        return [graph_pass for graph_pass in passes if stage_of(graph_pass) is stage and not self._obstacle(graph_pass)]

    def _settle(self, rules: Sequence[Rule]) -> bool:
        """Run rounds until one changes nothing. False if the rules go on past the budget."""
        rewrites, self._budget = self._builder.rewrites, 0
        stages: list[Index] = []
        for stage in sorted({Stage.MAIN, *map(stage_of, rules)}):
            stages.append(Index(stage, rules, self._statistics, stages[-1] if stages else None))
        for _ in range(MAX_ROUNDS):
            before = len(rewrites)
            for index in stages:
                is_due = index.stage is not Stage.SETTLED or len(rewrites) == before
                if is_due and not self._run_stage(index):
                    return False
            if len(rewrites) == before:
                return True
        return False

    def _run_stage(self, index: Index) -> bool:
        builder = self._builder
        if index.stage is Stage.MAIN:
            builder.refresh_shapes()
            self._budget = self._budget or len(builder.rewrites) + RECORDS_PER_NODE * len(builder.model.values) + 1000
        for graph_pass in index.passes:
            self._run_pass(graph_pass)
        if index.stage is Stage.PREPARE:
            return True
        worklist, attempt = self._worklist, Attempt(Draft.of(builder))
        if index.stage is Stage.MAIN:
            worklist.restart(builder.graph.all_nodes())
        elif index.joining_roots:
            worklist.add_untouched([node for node in builder.graph.all_nodes() if node.op in index.joining_roots])
        for node in worklist:
            if node.graph.owner and builder.inference.is_impossible(node.graph):  # Its shapes contradict each other.
                continue
            joining, everything = index.candidates(node)
            change = attempt.first(joining if node in worklist.untouched else everything, node)
            if change is not None:
                builder.free_removed()
                if self._is_excessive(change):
                    return False
        return True

    def _is_excessive(self, change: Change) -> bool:
        is_nested = bool(change.added) and len(change.added[0].position) > MAX_NESTING
        return is_nested or len(self._builder.rewrites) > self._budget

    def _run_pass(self, graph_pass: Pass) -> None:
        statistics, rewrites = self._statistics[graph_pass.name], self._builder.rewrites
        start, before = perf_counter(), len(rewrites)
        try:
            graph_pass.run(self._builder)
        except Exception as error:
            if isinstance(error, OnnxwrightError) and is_standard(graph_pass):
                raise
            raise PatternError(f"pass {graph_pass.name} raised {type(error).__name__}: {error}") from error
        self._builder.free_removed()
        statistics.attempts += 1
        statistics.matches += len(rewrites) - before
        statistics.seconds += perf_counter() - start

    def _obstacle(self, rule: Rule) -> str | None:
        """Why a rule cannot apply anywhere in this model."""
        opset = self._builder.model.opset
        if self._exact and getattr(rule, "rounds", False):
            return "it changes rounding, and exact results were asked for"
        if opset < getattr(rule, "opset", 0):
            return f"it needs opset {getattr(rule, 'opset', 0)}, and the model has {opset}"
        if opset and not is_understood(opset) and stage_of(rule) is not Stage.PREPARE:
            return f"the operators of opset {opset} are not known"
        return None

    def _looping(self) -> set[str]:
        """The rules that keep firing. Each record left a valid model, so ours are dropped. A user's are an error."""
        names = {record.pattern_name for record in self._builder.rewrites[-50:]}.intersection(self._rules)
        listed = " and ".join(sorted(names))
        error = PatternError(f"rewriting does not end: {listed} fire again and again; leave one out with --skip")
        if not names or not all(is_standard(self._rules[name]) for name in names):
            raise error
        tolerate(error)
        return names

    def _why(self, name: str, node_name: str) -> str:
        rule, model = self._rules.get(name), self._builder.model
        if not isinstance(rule, Pattern):
            raise UsageError(f"no pattern {name!r} was selected{suggest(name, self._rules)}")
        value = model.values.get(node_name)
        node = next((node for node in model.graph.all_nodes() if node.name == node_name), value and value.producer)
        if node is None:
            for record in self._builder.rewrites:
                if any(node_name == matched.name for matched in record.matched_nodes):
                    return f"{record.pattern_name} removed that node"
            raise UsageError(f"the graph has no node {node_name!r}")
        self._builder.refresh_shapes()
        return self._obstacle(rule) or diagnose(rule, node, Draft.of(self._builder))
