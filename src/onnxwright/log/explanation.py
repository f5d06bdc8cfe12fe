"""Where a node or tensor went, and where one came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.ir import Value
from onnxwright.log.history import History
from onnxwright.log.steps import NodeView, Step, describe_type, view_node
from onnxwright.rewrite import Replayer
from onnxwright.serde import collection_paused, printable

_SHOWN = 8

_Involved = dict[int, set[int]]
"""For each record in the chain, by its number, the ids of the replaced values that link it to the chain."""


@dataclass(frozen=True)
class Explanation:
    name: str
    summary: str
    steps: Sequence[Step]
    """The chain of records, in order, each cut down to the part that concerns the name."""
    outcome: Sequence[str]
    """What stands for it in the result."""

    def __str__(self) -> str:
        outcome = ["\n  ".join(["in the result:", *map(printable, self.outcome)])] if self.outcome else []
        return "\n\n".join([printable(self.summary), *map(str, self.steps), *outcome])


@collection_paused()
def explain(history: History, name: str) -> Explanation:
    """`name` is that of a node or tensor in the source, in the result, or in between."""
    replayer = history.replayer(0)
    in_source = _named(replayer, name)
    known = {*replayer.builder.model.values, *[node.name for node in replayer.nodes.values()]}
    steps = list(history.steps(replayer))
    in_result = _named(replayer, name)
    start = in_source or in_result or _named_between(steps, name)
    if not start:
        nearest = suggest(name, {*known, *replayer.builder.model.values})
        raise UsageError(f"no node or tensor of the source or the result is named {name!r}{nearest}")

    values = {value.id: value for value in replayer.values.values()}
    involved: _Involved = {}
    ends = [values[end] for end in sorted(_follow(steps, start, involved) | in_result) if values[end].alive]
    _trace_back(steps, in_result or start, involved)
    chain = [steps[number - 1].around(replaced) for number, replaced in sorted(involved.items())]
    outcome = [*dict.fromkeys(map(_definition, ends))]
    outcome[_SHOWN:] = [f"and {len(outcome) - _SHOWN:,} more"] if len(outcome) > _SHOWN else []
    return Explanation(name, _summary(name, bool(in_source), bool(in_result), len(chain), bool(ends)), chain, outcome)


def _named(replayer: Replayer, name: str) -> set[int]:
    """The tensor of this name, or the outputs of the node."""
    if name in replayer.builder.model.values:
        return {replayer.builder.model.values[name].id}
    nodes = [node for node in replayer.nodes.values() if node.alive and name and node.name == name]
    return {value.id for node in nodes for value in node.outputs if value}


def _named_between(steps: Sequence[Step], name: str) -> set[int]:
    nodes = [node for step in steps for node in step.after]
    found = {value.id for node in nodes for value in node.outputs if name and name in (node.name, value.name)}
    return found | {value.id for step in steps for value in step.constants if value.name == name}


def _ids(nodes: Iterable[NodeView]) -> set[int]:
    return {value.id for node in nodes for value in node.outputs}


def _inner_ids(nodes: Iterable[NodeView]) -> set[int]:
    return {found for node in nodes if node.inner for found in _ids(node.inner) | _inner_ids(node.inner)}


def _follow(steps: Sequence[Step], start: set[int], involved: _Involved) -> set[int]:
    """The values that finally replace these. One that a record removes is followed into that record's results."""
    current = set(start)
    for step in steps:
        replacements = {old.id: new.id for old, new in step.redirects}
        gone = current & (_ids(step.before) | _inner_ids(step.before) | replacements.keys())
        operands = [value for node in step.before for value in node.inputs if value and value.is_constant]
        absorbed = current.intersection(value.id for value in operands)
        absorbed -= {value.id for node in step.after for value in node.inputs if value}
        # A shared constant, such as an axis, may replace a value. It is not followed into all its other readers.
        reached = gone | (absorbed & start)
        if not reached:
            continue
        for node in step.before:
            if any(value and value.id in reached and value.id not in replacements for value in node.inputs):
                reached |= _ids([node])
        replaced = reached & replacements.keys()
        involved.setdefault(step.number, set()).update(replaced)
        successors = {replacements[old] for old in replaced}
        start = start | successors.intersection(value.id for value in step.constants if not value.contents)
        current = (current - gone) | successors
    return current


def _trace_back(steps: Sequence[Step], start: set[int], involved: _Involved) -> None:
    """Find the records that made these values, and those that made what they replaced."""
    wanted = set(start)
    for step in reversed(steps):
        reached = wanted & (_ids(step.after) | {value.id for value in step.constants})
        if not reached:
            continue
        replacements = {new.id for _, new in step.redirects}
        for node in step.after:
            if any(value and value.id in reached and value.id not in replacements for value in node.inputs):
                reached |= _ids([node])
        replaced = {old.id for old, new in step.redirects if new.id in reached}
        involved.setdefault(step.number, set()).update(replaced)
        wanted |= replaced | _ids(step.around(replaced).before)


def _definition(value: Value) -> str:
    if value.producer is not None:
        return str(view_node(value.producer))
    return f"{value.name} is {'an input' if value.const is None else 'a constant'}  {describe_type(value.type)}"


def _summary(name: str, in_source: bool, in_result: bool, count: int, is_replaced: bool) -> str:
    records = "1 record" if count == 1 else f"{count} records"
    if not count:
        return f"{name!r} is in the result, and no record replaced it" if in_result else f"{name!r} was not needed"
    if in_result:
        return f"{name!r} is in {'the source and ' * in_source}the result; its history has {records}"
    origin = "is in the source only" if in_source else "was made along the way"
    return f"{name!r} {origin}, and was {'replaced' if is_replaced else 'removed'}; its history has {records}"
