"""What other options would still do to a result. It is found by going on from the result, which is quick."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from onnxwright.api.options import Options
from onnxwright.api.rules import own_rules
from onnxwright.api.run import Run
from onnxwright.errors import OnnxwrightError
from onnxwright.ir import Model
from onnxwright.report import Opportunity

_FUSING_OPSET = 23
"""The last that brought operators for which there are patterns."""
_LABELS = {"exact": "without --exact", "opset": f"with --opset {_FUSING_OPSET}", "target": "with --target onnxruntime"}
_SHOWN = 4


def opportunities(result: Run, copy: Model) -> Iterator[Opportunity]:
    """`copy` is one of the result, and is changed. One run tries all the options together."""
    given = result.options
    changes: dict[str, Any] = {}
    if given.exact:  # Most of what the other options bring changes rounding too.
        changes["exact"] = False
    else:
        if 0 < copy.opset < _FUSING_OPSET <= (result.target.opset or _FUSING_OPSET):
            changes["opset"] = _FUSING_OPSET
        if given.target is None:
            changes["target"] = "onnxruntime"
    kept = {name: getattr(given, name) for name in ("extra_patterns", "opset", "skip", "target")}
    for first in list(changes):
        copy.observers.clear()
        try:
            further = Run(copy, Options(**(kept | changes)))
        except OnnxwrightError as error:
            yield Opportunity(_LABELS[first], (), (), str(error))
            del changes[first]
        else:
            yield from _credit(result, further, changes)
            return


def _credit(result: Run, further: Run, changed: Collection[str]) -> Iterator[Opportunity]:
    """A target's rules are its own. The opset gets those that could not apply before, or that make a new operator."""
    of_target = {rule.name for group in own_rules(further.target).values() for rule in group} - set(result.report)
    tried = {name for name, statistics in result.report.items() if statistics.attempts}
    known = {*result.operators_before, *result.operators_after}
    new = {node.id: node.op for node in further.builder.graph.all_nodes() if node.op not in known}
    operators: dict[str, Counter[str]] = {option: Counter() for option in changed}
    patterns: dict[str, Counter[str]] = {option: Counter() for option in changed}
    for record in further.rewrites:
        name, made = record.pattern_name, [new[node.id] for node in record.added_nodes if node.id in new]
        option = "target" if name in of_target else next(iter(changed))
        if option in changed and record.header is None and (option != "opset" or made or name not in tried):
            operators[option].update(made)
            patterns[option][name] += 1
    for option in changed:
        if patterns[option]:
            yield Opportunity(
                _LABELS[option], operators[option].most_common(_SHOWN), patterns[option].most_common(_SHOWN)
            )
