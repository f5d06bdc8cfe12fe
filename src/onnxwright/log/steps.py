"""A record for people to read: its nodes before and after, with the names and types that they had at that time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxwright.ir import Attributes, LocalRewriting, Model, Node, OpaqueAttribute, Tensor, Type, Value, type_name
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES
from onnxwright.rewrite import Replayer
from onnxwright.serde import printable

_SHOWN_ITEMS = 8
_SHOWN_NODES = 24
_KEYWORD = re.compile(r"[\w ,.>-]{0,32}", re.ASCII)
"""A mode or an equation, and no path or embedded file."""


class ValueView(NamedTuple):
    id: int
    name: str
    type: str
    is_constant: bool
    contents: str
    """The contents of a constant that is a single number or a few indices, and otherwise empty."""


class NodeView(NamedTuple):
    id: int
    op: str
    name: str
    inputs: tuple[ValueView | None, ...]
    outputs: tuple[ValueView, ...]
    attributes: tuple[str, ...]
    inner: tuple[NodeView, ...]
    """The nodes of its subgraphs."""

    def __str__(self) -> str:
        arguments = [*[value.contents or value.name if value else "''" for value in self.inputs], *self.attributes]
        names, types = (", ".join(column) for column in zip(*[(v.name, v.type) for v in self.outputs] or [("", "")]))
        return f"{names} = {self.op}({', '.join(arguments)})  {types}"


@dataclass(frozen=True)
class Step:
    number: int
    """Counted from 1, so that it is also how many records the model has seen after it."""
    pattern: str
    path: str
    before: Sequence[NodeView]
    """The nodes that were removed, in topological order."""
    after: Sequence[NodeView]
    redirects: Sequence[tuple[ValueView, ValueView]]
    """Each value that was replaced, and its replacement."""
    constants: Sequence[ValueView]
    """The constants that were added."""
    remarks: Sequence[str]
    """Other changes, such as new names or opsets."""
    dropped: Sequence[str]
    """The names of the constants that were removed."""

    def around(self, replaced: Collection[int]) -> Step:
        """The part that concerns these replaced values. A pass can make many separate changes in one record."""
        redirects = [pair for pair in self.redirects if pair[0].id in replaced]
        if not redirects or len(redirects) == len(self.redirects):
            return self
        others = [pair for pair in self.redirects if pair[0].id not in replaced]
        before, after = (
            _needed(nodes, {pair[side].id for pair in redirects}, {pair[side].id for pair in others})
            for side, nodes in enumerate((self.before, self.after))
        )
        used = {value.id for node in after for value in node.inputs if value} | {new.id for _, new in redirects}
        constants = [value for value in self.constants if value.id in used]
        remarks = [*self.remarks, f"the record also replaces {len(others):,} other values"]
        return replace(self, before=before, after=after, redirects=redirects, constants=constants, remarks=remarks)

    def __str__(self) -> str:
        made = {value.id for node in self.after for value in node.outputs}
        constants = {value.id for value in self.constants}
        results = [
            f"{new.name} = {new.contents or 'a new weight'}  {new.type}"
            if new.id in constants
            else f"the readers of {old.name} now read {new.name}"
            for old, new in self.redirects
            if new.id not in made
        ]
        lines = [f"record {self.number}: {self.pattern}{f', in {self.path}' if self.path else ''}"]
        lines += [*_marked("-", self.before), *_marked("+", [*self.after, *results]), *_marked(" ", self.remarks)]
        return "\n".join(map(printable, lines))


def _needed(nodes: Sequence[NodeView], wanted: set[int], borders: set[int]) -> list[NodeView]:
    found = []
    for node in reversed(nodes):
        if any(value.id in wanted for value in node.outputs):
            found.append(node)
            wanted.update(value.id for value in node.inputs if value and value.id not in borders)
    return found[::-1]


def _marked(mark: str, items: Sequence[object]) -> Iterator[str]:
    if len(items) > _SHOWN_NODES:
        yield f"  {mark} ({len(items) - _SHOWN_NODES:,} earlier ones are not shown)"
    yield from (f"  {mark} {item}" for item in items[-_SHOWN_NODES:])


def apply_and_describe(replayer: Replayer, record: LocalRewriting) -> Step:
    builder, values = replayer.builder, replayer.values
    builder.inference  # noqa: B018
    before = _nodes(replayer.nodes[matched.id] for matched in record.former_nodes)
    replaced = [view_value(values[old]) for old, _ in record.redirects]
    surroundings = _surroundings(builder.model) if record.header else {}
    change = replayer.apply(record)

    now = _surroundings(builder.model) if record.header else {}
    remarks = [f"{part}: {text} (was {surroundings[part]})" for part, text in now.items() if text != surroundings[part]]
    remarks += [f"{old} is now named {new}" for old, new in change.renames]
    if change.removed_constants and not (before or replaced):
        remarks.append(f"unused constants go: {_listed([value.name for value in change.removed_constants])}")
    return Step(
        number=len(builder.rewrites),
        pattern=record.pattern_name,
        path="/".join(record.graph_path),
        before=before,
        after=_nodes(change.added),
        redirects=[(old, view_value(values[new])) for old, (_, new) in zip(replaced, record.redirects)],
        constants=list(map(view_value, change.added_constants)),
        remarks=remarks,
        dropped=[value.name for value in change.removed_constants],
    )


def _surroundings(model: Model) -> dict[str, str]:
    graph = model.graph
    return {
        "opsets": _listed([f"{domain or 'ai.onnx'} {version}" for domain, version in model.opsets.items()]),
        "IR version": str(model.ir_version),
        "functions": _listed([function.name for function in model.functions]),
        "assumptions": _listed(model.assumptions),
        "inputs": _listed([f"{value.name} {describe_type(value.type)}" for value in graph.inputs]),
        "outputs": _listed([f"{value.name} {describe_type(value.type)}" for value in graph.outputs]),
        "kept": _listed([value.name for value in model.keeper.inputs if value]),
    }


def _listed(items: Sequence[str]) -> str:
    more = [f"... {len(items)} in all"] if len(items) > _SHOWN_ITEMS else []
    return ", ".join([*items[:_SHOWN_ITEMS], *more]) or "none"


def _nodes(nodes: Iterable[Node]) -> list[NodeView]:
    return list(map(view_node, sorted(nodes, key=Node.order)))


def view_node(node: Node) -> NodeView:
    inputs = tuple([value and view_value(value) for value in node.inputs])
    outputs = tuple([view_value(value) for value in node.outputs if value])
    bodies = [f"{body.attribute}=<{len(body.nodes)} node{'s' * (len(body.nodes) != 1)}>" for body in node.bodies]
    inner = tuple([view_node(each) for body in node.bodies for each in body.ordered()])
    return NodeView(node.id, node.op, node.name, inputs, outputs, (*_attributes(node.attrs), *bodies), inner)


def view_value(value: Value) -> ValueView:
    const = value.const
    contents = "" if const is None else _contents(const)
    return ValueView(value.id, value.name, describe_type(value.type), const is not None, contents)


@lru_cache(maxsize=1024)
def describe_type(known: Type) -> str:
    if known.kind != "tensor":
        return f"{known.kind}({describe_type(known.element)})" if known.element else "?"
    element = type_name(known.elem_type) if known.elem_type else "?"
    return f"{element}[{'...' if known.shape is None else ','.join(map(str, known.shape))}]"


def _contents(tensor: Tensor) -> str:
    """Shows only single numbers and a few indices. Reports get shared, so nothing that could be a weight is shown."""
    limit = _SHOWN_ITEMS if tensor.elem_type == TensorProto.INT64 else 1
    if prod(tensor.shape) > limit or tensor.elem_type not in KNOWN_ELEM_TYPES:
        return ""
    items = ", ".join(map(_item, tensor.array().flat))
    return f"[{items}]" if tensor.shape else items


def _attributes(attrs: Attributes) -> list[str]:
    return [f"{name}={_item(value)}" for name, value in attrs.items()]


def _item(value: Any) -> str:
    if isinstance(value, OpaqueAttribute):
        return "<...>"
    if isinstance(value, Tensor):
        return _contents(value) or f"<{prod(value.shape):,} elements>"
    if isinstance(value, tuple):
        is_shown = len(value) <= _SHOWN_ITEMS and all(type(item) is int for item in value)
        return f"[{', '.join(map(str, value))}]" if is_shown else f"<{len(value):,} elements>"
    if isinstance(value, str):
        return repr(value) if _KEYWORD.fullmatch(value) else f"<{len(value):,} characters>"
    return str(np.float32(value) if type(value) is float else value)
