"""The names in the subgraphs of unknown operators.

Our names are unique in the whole model, so a subgraph's value gets a suffix if another graph has its name. A standard
operator binds the inputs and outputs of its subgraphs by position. Any other may look them up by name, so there they
are written as they were declared.
"""

from __future__ import annotations

from onnx import defs

from onnxwright.ir import Graph, Model, Value


def restored_names(model: Model) -> dict[Value, str]:
    """The values that are written under another name than their own."""
    names: dict[Value, str] = {}
    holders: dict[str, list[Value]] = {}
    """For each name, the inputs and outputs of subgraphs that are written under it."""
    bodies = [body for body in model.graph.walk() if body.owner and not defs.has(body.owner.op_type, body.owner.domain)]
    formals = {value: name for body in bodies for value, name in _formals(body)}
    captures = {body: body.captures() for body in bodies}
    for value, name in formals.items():
        body, holder = value.graph, model.values.get(name)
        fixed = [other for other in holders.get(name, ()) if other.graph in body.scopes()]
        if holder is not None and holder not in formals and _are_nested(holder.graph, body):
            if holder in model.graph.inputs or model.graph.exit in holder.uses or model.is_kept(holder):
                fixed.append(holder)
            else:
                names[holder] = model.free_name(name, holder.id)
        # An input may hide an outer value that the subgraph does not read. No node may define a name a second time.
        if not any(other in captures[body] or (value.producer and _precedes(other, body)) for other in fixed):
            names[value] = name
            holders.setdefault(name, []).append(value)
    return {value: name for value, name in names.items() if name != value.name}


def _formals(body: Graph) -> list[tuple[Value, str]]:
    outputs = [(value, declared.name) for value, declared in zip(body.outputs, body.declared_outputs)]
    inputs = [(value, value.declared.name) for value in body.inputs if value.declared]
    return [(value, name) for value, name in (*inputs, *outputs) if name and value.graph is body]


def _are_nested(first: Graph, second: Graph) -> bool:
    return first in second.scopes() or second in first.scopes()


def _precedes(value: Value, body: Graph) -> bool:
    return value.producer is None or body.owner is None or value.producer.order() < body.owner.order()
