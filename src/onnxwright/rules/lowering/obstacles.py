"""Says which nodes keep a model from its target, and which option would help."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from shlex import quote
from textwrap import wrap

from onnxwright.errors import TargetError
from onnxwright.ir import Model, Node, Value
from onnxwright.ops.schemas import LOWEST_RESULT_OPSET
from onnxwright.ops.traits import PRODUCTS
from onnxwright.rewrite import Draft
from onnxwright.rules.lowering.choice import UNKNOWN_REPLACEMENT, Lowering
from onnxwright.serde import LoadedModel, printable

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
    lines += [
        f"hint: {printable(hint)}" for hint in (*_opset_hints(op, objections), *_hints(op.model, objections, failures))
    ]
    return TargetError("\n".join(lines), groups)


def _opset_hints(op: Draft, nodes: Collection[Node]) -> Iterable[str]:
    """The newest opset below this one in which the target has all of the nodes."""
    for opset in range(op.opset - 1, LOWEST_RESULT_OPSET - 1, -1):
        if not any(op.target.lacks.objection_to(node, opset) for node in nodes):
            yield f"the target has these operators up to --opset {opset}"
            break


def _hints(model: Model, nodes: Iterable[Node], failures: Mapping[Node, str]) -> Iterable[str]:
    open_inputs = [value.name for value in model.graph.inputs if _is_open(value)]
    for node in nodes if open_inputs else ():
        gives_sizes = any(value and value.type.values for value in node.outputs)
        if gives_sizes or (failures.get(node) != UNKNOWN_REPLACEMENT and any(map(_is_open, node.operands))):
            yield f"fixed sizes may help: {' '.join(f'--shape {name}=...' for name in open_inputs)}"
            break
    order, owners = model.graph.ordered(), set(map(_outermost, nodes))
    weighted = {node for node in order if node.op in PRODUCTS and any(value.const for value in node.operands)}
    names = (model.reload() if isinstance(model, LoadedModel) else model).values
    for part, option, onward, backward, steps in (
        ("post", "--output", _readers, _sources, order),
        ("pre", "--start-at", _sources, _readers, order[::-1]),
    ):
        outer = owners - _reached(weighted, steps[::-1], onward)
        while weighted and weighted.isdisjoint(outer := _reached(outer, steps, backward)):
            cut = _border(order, set(order) - outer if part == "pre" else outer)
            # An option can name only the source's tensors. Where a rewrite has made one, the cut moves inward.
            new = [value for value in cut if value.name not in names]
            if not new:
                if 0 < len(cut) <= _WIDEST_CUT:
                    yield f"to cut off the {part}-processing: {' '.join(f'{option} {quote(x.name)}' for x in cut)}"
                break
            ends = {node for value in new for node in (value.uses if part == "pre" else [value.producer]) if node}
            outer |= set(map(_outermost, ends))


def _is_open(value: Value) -> bool:
    return not all(isinstance(size, int) for size in (*(value.type.shape or ()), *(value.type.values or ())))


def _outermost(node: Node) -> Node:
    return [node, *[scope.owner for scope in node.graph.scopes() if scope.owner]][-1]


def _sources(node: Node) -> list[Node | None]:
    return [value.producer for value in node.reads() if value]


def _readers(node: Node) -> list[Node | None]:
    return [_outermost(reader) for value in node.outputs if value for reader in value.uses]


def _reached(starts: set[Node], order: list[Node], neighbours: Callable[[Node], list[Node | None]]) -> set[Node]:
    """The starts, and each node in this order of which a neighbour is reached."""
    reached = set(starts)
    for node in order:
        if not reached.isdisjoint(neighbours(node)):
            reached.add(node)
    return reached


def _border(order: list[Node], after: set[Node]) -> list[Value]:
    """The tensors that pass from the other nodes to these."""
    read = {value for node in after for value in node.reads()}
    return [value for node in order if node not in after for value in node.outputs if value and value in read]
