"""Says which nodes keep a model from its target, and which option would help."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from shlex import quote
from textwrap import wrap

from onnxwright.errors import TargetError
from onnxwright.ir import Graph, Node, Value
from onnxwright.ops.traits import PRODUCTS
from onnxwright.rewrite import Draft
from onnxwright.rules.lowering.choice import UNKNOWN_REPLACEMENT, Lowering
from onnxwright.serde import printable

_WIDEST_CUT = 12


def refusal(op: Draft, objections: Mapping[Node, str], goal: str) -> TargetError:
    failures = op.state(Lowering).failures
    groups: dict[str, list[str]] = {}
    for node, objection in objections.items():
        reason = f"{objection}: {failures.get(node, 'it was not lowered')}"
        groups.setdefault(reason, []).append(node.name or next(value.name for value in node.outputs if value))
    lines = [f"the model does not fit {goal}, since {len(objections)} of its nodes cannot be lowered"]
    for reason, names in groups.items():
        listed = wrap(printable(", ".join(names)), 110, break_long_words=False, break_on_hyphens=False)
        lines += [printable(reason), *[f"  {line}" for line in listed]]
    lines += [f"hint: {printable(hint)}" for hint in _hints(op.model.graph, objections, failures)]
    return TargetError("\n".join(lines), groups)


def _hints(graph: Graph, nodes: Iterable[Node], failures: Mapping[Node, str]) -> Iterable[str]:
    open_inputs = [value.name for value in graph.inputs if _is_open(value)]
    for node in nodes if open_inputs else ():
        gives_sizes = any(value and value.type.values for value in node.outputs)
        if gives_sizes or (failures.get(node) != UNKNOWN_REPLACEMENT and any(map(_is_open, node.operands))):
            yield f"fixed sizes may help: {' '.join(f'--shape {name}=...' for name in open_inputs)}"
            break
    order, owners = graph.ordered(), {[node, *_owners(node)][-1] for node in nodes}
    weighted = {node for node in order if node.op in PRODUCTS and any(value.const for value in node.operands)}
    tail = _reached(owners - _reached(weighted, order[::-1], _readers), order, _sources)
    head = _reached(owners - _reached(weighted, order, _sources), order[::-1], _readers)
    if weighted and (cut := _border([node for node in order if node not in tail], tail)):
        yield f"to cut off the post-processing: {' '.join(f'--output {quote(name)}' for name in cut)}"
    if weighted and (cut := _border([node for node in order if node in head], set(order) - head)):
        yield f"to cut off the pre-processing: {' '.join(f'--start-at {quote(name)}' for name in cut)}"


def _is_open(value: Value) -> bool:
    return not all(isinstance(size, int) for size in (*(value.type.shape or ()), *(value.type.values or ())))


def _owners(node: Node) -> list[Node]:
    return [scope.owner for scope in node.graph.scopes() if scope.owner]


def _sources(node: Node) -> list[Node | None]:
    return [value.producer for value in node.reads() if value]


def _readers(node: Node) -> list[Node | None]:
    return [[reader, *_owners(reader)][-1] for value in node.outputs if value for reader in value.uses]


def _reached(starts: set[Node], order: list[Node], neighbours: Callable[[Node], list[Node | None]]) -> set[Node]:
    """The starts, and each node in this order of which a neighbour is reached."""
    reached = set(starts)
    for node in order:
        if not reached.isdisjoint(neighbours(node)):
            reached.add(node)
    return reached


def _border(before: list[Node], after: set[Node]) -> list[str]:
    """The tensors that pass from the first nodes to the others, unless they are too many for a natural cut."""
    read = {value for node in after for value in node.reads()}
    names = [value.name for node in before for value in node.outputs if value and value in read]
    return names if len(names) <= _WIDEST_CUT else []
