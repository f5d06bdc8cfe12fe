"""`GraphOptimizer`: optimize a builder's graph in place."""

from __future__ import annotations

from collections.abc import Iterable

from onnxwright.api.rules import select, standard_rules
from onnxwright.build import GraphBuilder
from onnxwright.errors import UsageError
from onnxwright.ir import LocalRewriting
from onnxwright.rewrite import Engine
from onnxwright.rewrite.pattern import Rule
from onnxwright.serde import collection_paused
from onnxwright.target import Target
from onnxwright.targets import DEFAULT


class GraphOptimizer:
    """Optimizes a builder's graph in place.

    Args:
        patterns: the patterns to apply, as names or objects. The default is all standard ones. False leaves only the
            clean-up, which always runs.
    """

    def __init__(
        self,
        builder: GraphBuilder,
        patterns: Iterable[str | Rule] | bool | None = None,
        *,
        extra_patterns: Iterable[Rule] = (),
        skip: Iterable[str | Rule] = (),
        exact: bool = False,
        target: Target = DEFAULT,
    ) -> None:
        if not isinstance(builder, GraphBuilder):
            raise UsageError(f"GraphOptimizer takes a GraphBuilder(model), not a {type(builder).__name__}")
        chosen = standard_rules(target) if patterns is None or patterns is True else patterns or []
        self.builder = builder
        self._engine = Engine(builder, select(chosen, extra_patterns, skip), exact, target)
        self.report = self._engine.report

    def optimize(self) -> list[LocalRewriting]:
        """Rewrite until nothing is left to do, and return the records of the changes."""
        before = len(self.builder.rewrites)
        with collection_paused():
            self._engine.run()
        return self.builder.rewrites[before:]
