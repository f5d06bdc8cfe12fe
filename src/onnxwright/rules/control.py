"""Removes the parts of an `If` or a `Loop` that are not needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxwright.analysis.regions import needed_nodes
from onnxwright.ir import Graph, clone_graph
from onnxwright.ops.traits import RANDOM
from onnxwright.rewrite import Draft, Node, Value, pattern, require
from onnxwright.rules.cleanup.nodes import inline_body

_BRANCHES = ("then_branch", "else_branch")


def _origin(value: Value) -> Value:
    """The value behind the `Identity` through which a body returns one of its inputs or an outer value."""
    node = value.producer
    return node.inputs[0] if node and node.op == "Identity" and node.inputs[0] else value


def _are_alike(pending: list[tuple[Value, Value]], bodies: Sequence[Graph]) -> bool:
    """Whether two branches compute each pair of values by the same nodes from the same outer values."""
    seen = set()
    while pending:
        a, b = pair = tuple(map(_origin, pending.pop()))
        if a is b or pair in seen:
            continue
        seen.add(pair)
        if a.const and b.const and a.const.is_small and b.const.is_small and a.const.key() == b.const.key():
            continue
        m, n = a.producer, b.producer
        if m is None or n is None or a.const or m.graph not in bodies or n.graph not in bodies:
            return False
        if m.bodies or m.domain or m.op in RANDOM or m.op == "Dropout" or _form(m, a) != _form(n, b):
            return False
        pending += [(x, y) for x, y in zip(m.inputs, n.inputs) if x and y]
    return True


def _form(node: Node, output: Value) -> tuple[object, ...]:
    # Attributes are interned by their bits, and `==` would take -0.0 for 0.0.
    return node.op, id(node.attrs), list(map(bool, node.inputs)), [value is output for value in node.outputs]


@pattern("If(_, ...)")
def hoist_common_results(op: Draft, root: Node) -> dict[Value, Value] | None:
    """An If with two equal branches = that branch; an outer value that both branches return = that value"""
    first, second = root.bodies
    results = [(old, a, b) for old, a, b in zip(root.outputs, first.outputs, second.outputs) if old and old.uses]
    if _are_alike([(a, b) for _, a, b in results], root.bodies):
        return {old: new for old, new in zip(root.outputs, inline_body(op, first, [])) if old and old.uses}
    return {old: _origin(a) for old, a, b in results if _origin(a) is _origin(b)} or None


def _trimmed(body: Graph, outputs: Sequence[int], outer: Mapping[Value, Value]) -> Graph:
    """A copy of the body with only these outputs, in which the values of `outer` replace some of the inputs."""
    clone = clone_graph(body, {})
    replaced = {new: outer[old] for old, new in zip(body.inputs, clone.inputs) if old in outer}
    clone.inputs = [value for value in clone.inputs if value not in replaced]
    for graph in clone.walk() if replaced else ():
        for node in (*graph.nodes, graph.exit):
            node.inputs[:] = [value and replaced.get(value, value) for value in node.inputs]
    clone.exit.inputs = [clone.exit.inputs[index] for index in outputs]
    require(all(value.graph is clone for value in clone.outputs), "a result would come from outside the body")
    clone.declared_outputs = [clone.declared_outputs[index] for index in outputs]
    # Unread nodes must go: with an outer value in place of a changing one, inference would learn false facts.
    clone.nodes = dict.fromkeys(needed_nodes(list(clone.nodes), clone.exit.inputs))
    return clone


@pattern("If(condition, ...)")
def remove_unused_results(op: Draft, root: Node, condition: Value) -> dict[Value, Value] | None:
    """An If computes only the results that are read"""
    read = {index: value for index, value in enumerate(root.outputs) if value and value.uses}
    if len(read) in (0, len(root.outputs)):
        return None
    bodies = {body.attribute: _trimmed(body, list(read), {}) for body in root.bodies}
    return dict(zip(read.values(), op.If(condition, outputs=len(read), **bodies)))


@pattern("If(Not(condition), ...)")
def swap_branches(op: Draft, root: Node, condition: Value) -> list[Value]:
    """If(Not(c), a, b) = If(c, b, a)"""
    bodies = {name: clone_graph(root.body(other), {}) for name, other in zip(_BRANCHES, reversed(_BRANCHES))}
    return list(op.If(condition, outputs=len(root.outputs), **bodies))


def _needed_results(body: Graph, read: set[int]) -> set[int]:
    """The results of a loop's body that are read, and the carried values that they or the condition depend on."""
    condition, *results = body.outputs
    positions = {value: index for index, value in enumerate(body.inputs[2:])}
    needed, seen, pending = set(read), set(), [condition, *[results[index] for index in read]]
    while pending:
        value = pending.pop()
        if value in positions and positions[value] not in needed:
            needed.add(positions[value])
            pending.append(results[positions[value]])
        elif (node := value.producer) and node.graph is body and node not in seen:
            seen.add(node)
            pending += filter(None, node.reads())
    return needed


@pattern("Loop(limit, start, *carried)")
def trim_loop(
    op: Draft, root: Node, limit: Value | None, start: Value | None, carried: list[Value]
) -> dict[Value, Value] | None:
    """A Loop drops the carried values that never change, and the carried values and outputs that nothing reads"""
    body = root.bodies[0]
    inputs, results = body.inputs[2:], body.outputs[1:]
    fixed = {index for index, value in enumerate(inputs) if _origin(results[index]) is value}
    read = {index for index, value in enumerate(root.outputs) if value and value.uses}
    kept = sorted(_needed_results(body, read) - fixed)
    if len(kept) == len(root.outputs):
        return None
    finals = {index: carried[index] for index in fixed}
    if kept:
        outer = {value: carried[index] for index, value in enumerate(inputs) if index not in kept}
        trimmed = _trimmed(body, [0, *[index + 1 for index in kept]], outer)
        initial = [carried[index] for index in kept if index < len(carried)]
        require(initial or start, "a Loop needs two inputs")
        finals.update(zip(kept, op.Loop(limit, start, *initial, body=trimmed, outputs=len(kept))))
    return {old: finals[index] for index, old in enumerate(root.outputs) if old and old.uses}
