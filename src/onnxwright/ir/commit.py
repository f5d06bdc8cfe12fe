"""The one function that changes a model."""

from __future__ import annotations

from collections.abc import Mapping

from onnxwright.errors import PatchError
from onnxwright.ir.graph import NEW, Node, Position, Value
from onnxwright.ir.model import Model
from onnxwright.ir.names import plain_names
from onnxwright.ir.patch import Change, Header, Patch
from onnxwright.ir.schedule import Schedule


def commit(model: Model, patch: Patch) -> Change:
    """Apply a patch and tell the observers, or raise `PatchError` with nothing changed.

    The outcome depends on the model and the patch alone, which is what makes replay exact.
    """
    redirects = _settle(model, patch.redirects)
    read = {old: new for old, new in redirects.items() if old.uses}
    schedule = Schedule(redirects, model.clock + 1)
    for old in sorted(read, key=_defined_at) if len(read) > 1 else read:
        schedule.replace(old, read[old])
    for value, _ in (patch.header and patch.header.outputs) or ():
        schedule.need(value, model.graph)

    # Nothing fails from here on.
    unused = [*patch.unused, *[old for old in redirects if old.alive and not old.uses]]
    change = Change(patch, read, unused, _place(model, schedule), list(schedule.constants))
    claims = {new: old.name for old, new in read.items() if model.graph.exit in old.uses}
    for old, new in reversed(read.items()):
        if new.id == NEW and (old.producer or old.const):
            new.name = old.name
    _attach(model, change)
    for old, new in redirects.items():
        change.readers += old.uses
        old.hand_over_uses(new)
    loose = [*unused, *read]
    if patch.header:
        loose += _apply_header(model, patch.header, redirects, claims)
    _sweep(model, loose, change)
    for value, name in claims.items():
        change.renames += model.claim_name(value, name)
    model.give_names()
    if patch.header and patch.header.plain_names:
        tensors, nodes = plain_names(model)
        change.renames += [pair for value, name in tensors.items() for pair in model.claim_name(value, name)]
        for node, name in nodes.items():
            node.name = name
    for observer in model.observers:
        observer(change)
    return change


def needs_identity(model: Model, old: Value, new: Value) -> bool:
    """Whether `old` is a graph output that `new` cannot become: it is not local, or its name is spoken for."""
    if not old.is_output:
        return False
    is_input = new.producer is None and (new.const is None or new.declared is not None)
    return is_input or new.graph is not old.graph or new.is_output or model.is_kept(new)


def _defined_at(value: Value) -> Position:
    return value.producer.position if value.producer else ()


def _settle(model: Model, wanted: Mapping[Value, Value]) -> dict[Value, Value]:
    """Follow chains of redirects, and give each graph output a value of its own."""
    redirects: dict[Value, Value] = {}
    outputs: set[Value] = set()
    for old, new in wanted.items():
        if model.keeper in old.uses:
            raise PatchError(f"{old.name!r} must be kept")
        for _ in wanted:
            if new not in wanted:
                break
            new = wanted[new]
        else:
            raise PatchError(f"{old.name!r} would replace itself")
        if old.graph.exit in old.uses:
            if new in outputs or needs_identity(model, old, new):
                new = Node(old.graph, "Identity", [new], [Value(old.name, old.graph)]).output
            outputs.add(new)
        redirects[old] = new
    return redirects


def _place(model: Model, schedule: Schedule) -> list[Node]:
    """Move the nodes to their positions, and return the new ones in order."""
    model.clock = schedule.clock
    added = []
    for node, position in schedule.positions.items():
        node.position = position
        if node.id == NEW:
            added.append(node)
    if len(added) > 1:
        added.sort(key=Node.order)
    return added


def _attach(model: Model, change: Change) -> None:
    for value in change.added_constants:
        model.attach_constant(value)
    for node in change.added:
        model.attach_node(node)
        for body in node.bodies:
            model.attach_graph(body)


def _apply_header(model: Model, header: Header, redirects: dict[Value, Value], claims: dict[Value, str]) -> list[Value]:
    """Add the names that the new interface needs to `claims`, and return the values that are outputs no more."""
    graph, former_outputs = model.graph, []
    if header.opsets is not None:
        model.opsets = header.opsets
    if header.ir_version is not None:
        model.ir_version = header.ir_version
    if header.functions is not None:
        model.functions = header.functions
    if header.assumptions is not None:
        model.assumptions = header.assumptions
    for value in header.kept:
        model.keep(value)
    if header.inputs is not None:
        for value in set(graph.inputs).difference(header.inputs):
            _forget(model, value)
            graph.defaults.pop(value, None)
        for value in header.inputs:
            if value.id == NEW:
                model.attach_value(value)
                claims[value] = value.name
        graph.inputs = list(header.inputs)
    for value, declared in header.declarations.items():
        if value.declared is not None and value.declared != declared:
            model.former_declarations.append((value, value.declared))
            if declared.name != value.declared.name:
                claims[value] = declared.name
            value.declared = declared
    if header.outputs is not None:
        former_outputs = graph.outputs
        for value in former_outputs:
            value.uses.pop(graph.exit, None)
        graph.exit.inputs = []
        graph.declared_outputs = [declared for _, declared in header.outputs]
        for value, declared in header.outputs:
            value = redirects.get(value, value)
            graph.exit.append_input(value)
            claims[value] = declared.name
    return former_outputs


def _sweep(model: Model, loose: list[Value], change: Change) -> None:
    """Remove each of the values that nothing reads, and then what only it needed."""
    while loose:
        value = loose.pop()
        if value.uses or not value.alive:
            continue
        node = value.producer
        if node is None:
            if value in value.graph.constants:
                del value.graph.constants[value]
                _forget(model, value)
                change.removed_constants.append(value)
        elif len(node.outputs) == 1 or not any(output.uses for output in node.outputs if output):
            del node.graph.nodes[node]
            released = _detach(model, node)
            change.removed.append(node)
            change.released += released
            loose += released


def _detach(model: Model, node: Node) -> list[Value]:
    """Take a node and its bodies out of the model, and return the values that they read."""
    node.alive = False
    released = [value for value in node.inputs if value is not None]
    for value in released:
        value.uses.pop(node, None)
    for output in node.outputs:
        if output is not None:
            _forget(model, output)
    for body in node.bodies:
        for inner in (*body.nodes, body.exit):
            released += _detach(model, inner)
        for value in (*body.inputs, *body.constants, *body.sparse):
            _forget(model, value)
    return released


def _forget(model: Model, value: Value) -> None:
    value.alive = False
    if model.values.get(value.name) is value:
        del model.values[value.name]
