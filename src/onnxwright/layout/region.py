"""A region: connected nodes that could all take on one other order of axes, and the tensors that they touch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from onnx import TensorProto

from onnxwright.ir import Node, Shape, Value
from onnxwright.ir.graph import SEVERAL
from onnxwright.layout.forms import Form, conversion_of, memory_order, plain_form, rearranged
from onnxwright.ops.axes import Axes, axes_of
from onnxwright.ops.defined import FLOATS
from onnxwright.ops.shuffles import Perm, permuted
from onnxwright.rewrite import Draft
from onnxwright.rewrite.views import VIEWS, added_axes, constant_target

MAX_VISITS = 12
"""In one run of the pass, a node or value joins no more regions than this. That keeps the work linear."""

_MAX_OTHER_READERS = 64
"""Among more readers than these, a region does not look for transposes that it could share."""


class Turn(NamedTuple):
    """The other order that a node could work in."""

    axes: Axes
    inward: Perm
    outward: Perm


class Port(NamedTuple):
    """A node of the region, with the form of a tensor that it reads or writes now, and once it has turned."""

    node: Node
    now: Form
    turned: Form


@dataclass(eq=False)
class Net:
    """A value with its transposes. Each form beyond the first that somebody wants of it costs a conversion."""

    root: Value
    members: dict[Value, Form] = field(default_factory=dict)
    ports: list[Port] = field(default_factory=list)
    outside: dict[Value, Form] = field(default_factory=dict)
    """The members that something outside of the region reads."""
    measures: dict[Node, Value] = field(default_factory=dict)
    """`Shape` nodes, which can do with any form, and the member that each reads."""


class Region:
    """All that can follow if `value` is transposed by `perm`."""

    def __init__(self, op: Draft, value: Value, perm: Perm, visits: Counter[Node | Value]) -> None:
        self.op = op
        self.turns: dict[Node, Turn] = {}
        self.net_of: dict[Value, Net] = {}
        self.nets: list[Net] = []
        reached, queue = {value}, [(value, perm)]
        for value, perm in queue:
            visits[value] += 1
            for node, turn in offers(op, value, perm, self.turns) if visits[value] <= MAX_VISITS else ():
                visits[node] += 1
                if visits[node] <= MAX_VISITS:
                    self.turns[node] = turn
                    for other, its_perm in _consequences(node, turn):
                        if other not in reached:
                            reached.add(other)
                            queue.append((other, its_perm))

    def find_nets(self) -> None:
        ports: dict[Value, list[tuple[Node, Perm]]] = {}
        for node, turn in self.turns.items():
            for index in turn.axes.operands:
                value = node.inputs[index]
                if value is not None and not (value.const and value.const.is_small):
                    ports.setdefault(value, []).append((node, turn.inward))
            for value in filter(None, node.outputs):
                ports.setdefault(value, []).append((node, turn.outward))
        for value, users in ports.items():
            net = self.net_of.get(value) or self._add_net(value, ports)
            form = net.members[value]
            net.ports += [Port(node, form, rearranged(form, perm)) for node, perm in users]

    def _add_net(self, value: Value, ports: dict[Value, list[tuple[Node, Perm]]]) -> Net:
        def is_crowded(member: Value) -> bool:
            return len(member.uses) > _MAX_OTHER_READERS + len(ports.get(member, ()))

        root, path = value, {}
        while root.producer and conversion_of(root.producer, self.op) is not None:
            source = root.producer.inputs[0]
            assert source is not None
            path[source] = root.producer
            root = source
        if root not in self.net_of:
            self.nets.append(Net(root, {root: plain_form(root.shape)}))
            self.net_of[root] = self.nets[-1]
        net = self.net_of[root]
        pending = [root] if len(net.members) == 1 and not net.outside else [*reversed(path)]
        for member in pending:
            form, readers = net.members[member], list(path.values()) if is_crowded(member) else member.uses
            if readers is not member.uses:
                net.outside[member] = form
            for reader in readers:
                if (turn := self.turns.get(reader)) and _reads_only_as_data(reader, turn, member):
                    continue
                if reader.input(0) is member and (perm := conversion_of(reader, self.op)) is not None:
                    if reader.output not in net.members:
                        net.members[reader.output] = rearranged(form, perm)
                        self.net_of[reader.output] = net
                        pending.append(reader.output)
                elif reader.op == "Shape" and reader.graph is self.op.graph and _is_free(self.op, reader):
                    net.measures[reader] = member
                else:
                    net.outside[member] = form
        return net


def _reads_only_as_data(node: Node, turn: Turn, value: Value) -> bool:
    index = value.uses[node]
    if index != SEVERAL:
        return index in turn.axes.operands
    return len(turn.axes.operands) == len(node.inputs) or value not in node.inputs[len(turn.axes.operands) :]


def _is_free(op: Draft, node: Node) -> bool:
    return not any(value is None or op.model.is_kept(value) for value in node.outputs)


def offers(op: Draft, value: Value, perm: Perm, taken: dict[Node, Turn]) -> Iterator[tuple[Node, Turn]]:
    """The producer and the readers of a value that could do with its transpose, but for those `taken`."""
    readers = sorted(value.uses, key=Node.order) if len(value.uses) > 1 else value.uses
    for node in (value.producer, *readers):
        if node is None or node in taken or node.graph is not op.graph:
            continue
        axes = axes_of(node, op.opset)
        if axes is None:
            continue
        if node is value.producer:
            turn = _turn(axes, axes.backward(perm), perm)
        elif node.inputs[0] is value if len(axes.operands) == 1 else value.uses[node] < len(axes.operands):
            wide = perm if axes.links else _widened(perm, node.output.rank)
            turn = _turn(axes, wide, axes.forward(wide))
        else:
            continue
        if turn and _can_turn(op, node, turn):
            yield node, turn


def _turn(axes: Axes, inward: Perm | None, outward: Perm | None) -> Turn | None:
    return Turn(axes, inward, outward) if inward is not None and outward is not None and axes.accepts(inward) else None


def _widened(perm: Perm, rank: int) -> Perm:
    missing = rank - len(perm)
    return (*range(missing), *[axis + missing for axis in perm]) if missing else perm


def _can_turn(op: Draft, node: Node, turn: Turn) -> bool:
    data = node.inputs[0]
    if data is None or not _is_free(op, node) or any(value and value.type.shape is None for value in node.outputs):
        return False
    if op.exact:
        types = {value.type.elem_type for value in (*node.inputs, *node.outputs) if value}
        # onnxruntime keeps the results of 16-bit arithmetic in float32 until a transpose stores them.
        if TensorProto.FLOAT16 in types or (turn.axes.rounds and types & FLOATS):
            return False
    if node.op not in VIEWS:
        return True
    before, after = permuted(data.shape, turn.inward), permuted(node.output.shape, turn.outward)
    return conversion_of(node, op) is None and (
        added_axes(before, after) is not None
        or added_axes(after, before) is not None
        or constant_target(op, before, after) is not None
        or (computed_target(node) is not None and (op.opset >= 14 or all(op.proves_ge(size, 1) for size in after)))
    )


def computed_target(node: Node) -> Value | None:
    """A `Reshape`'s target, if it spells out each size."""
    target = node.input(1) if node.op == "Reshape" else None
    return target if target is not None and target.type.values == node.output.shape else None


def _consequences(node: Node, turn: Turn) -> Iterator[tuple[Value, Perm]]:
    """The values that a turn would transpose."""
    for index in turn.axes.operands:
        value = node.inputs[index]
        if value and not (value.const and value.const.is_small) and (perm := _own_perm(value.shape, turn.inward)):
            yield value, perm
    for value in filter(None, node.outputs):
        if perm := _own_perm(value.shape, turn.outward):
            yield value, perm


@lru_cache(maxsize=4096)
def _own_perm(shape: Shape, perm: Perm) -> Perm | None:
    """The part of a node's perm that concerns a tensor. None if it stays as it is, or only gains axes."""
    form = plain_form(shape)
    turned = rearranged(form, perm)
    if turned == form or (len(turned) > len(form) and memory_order(turned) == memory_order(form)):
        return None
    missing = len(perm) - len(shape)
    return tuple([axis - missing for axis in perm if axis >= missing])
