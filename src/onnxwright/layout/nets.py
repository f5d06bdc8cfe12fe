"""The tensors that a region touches, and who wants which form of each."""

from __future__ import annotations

from typing import NamedTuple

from onnxwright.ir import Node, Value
from onnxwright.ir.graph import SEVERAL
from onnxwright.layout.forms import Form, conversion_of, plain_form, rearranged
from onnxwright.layout.region import Region, tensors_of
from onnxwright.ops.shuffles import Perm
from onnxwright.rewrite import Draft

MAX_OTHER_READERS = 64
"""Among more readers than these, a region does not look for transposes that it could share."""


class Port(NamedTuple):
    """A node of the region, with the member that it reads or writes, and the form that it would want once turned."""

    node: Node
    member: Value
    turned: Form


class Net:
    """A value with its transposes. Each form beyond the first that somebody wants of it costs a conversion."""

    __slots__ = ("measures", "members", "outside", "ports", "root")

    def __init__(self, root: Value) -> None:
        self.root = root
        self.members = {root: plain_form(root.shape)}
        self.ports: list[Port] = []
        self.outside: set[Value] = set()
        """The members that something outside of the region reads."""
        self.measures: dict[Node, Value] = {}
        """`Shape` nodes, which can do with any form, and the member that each reads."""


class Nets(list[Net]):
    def __init__(self, op: Draft, region: Region) -> None:
        super().__init__()
        self.of: dict[Value, Net] = {}
        self._op = op
        self._region = region
        self._users: dict[Value, list[tuple[Node, Perm]]] = {}
        for node, turn in region.items():
            for value, perm in tensors_of(node, turn):
                self._users.setdefault(value, []).append((node, perm))
        for value, users in self._users.items():
            net = self.of.get(value) or self._join(value)
            for node, perm in users:
                net.ports.append(Port(node, value, rearranged(net.members[value], perm)))

    def _join(self, value: Value) -> Net:
        """Go up through conversions to the root, or to a known member, and collect from there."""
        path: list[Node] = []
        while value not in self.of and value.producer and conversion_of(value.producer, self._op) is not None:
            path.append(value.producer)
            value = path[-1].inputs[0] or value
        if value not in self.of:
            self.append(Net(value))
            self._collect(self[-1], value)
        net = self.of[value]
        for node in reversed(path):
            if node.output not in self.of:
                net.members[node.output] = rearranged(net.members[value], conversion_of(node, self._op) or ())
                self._collect(net, node.output)
            value = node.output
        return net

    def _collect(self, net: Net, first: Value) -> None:
        op, members = self._op, [first]
        for member in members:
            self.of[member] = net
            is_crowded = len(member.uses) > MAX_OTHER_READERS + len(self._users.get(member, ()))
            if is_crowded or (member.graph is not op.graph and member.const is None):
                net.outside.add(member)
            if is_crowded:
                continue
            for reader in sorted(member.uses, key=Node.order) if len(member.uses) > 1 else member.uses:
                if (turn := self._region.get(reader)) and _reads_only_as_data(reader, turn.axes.operands, member):
                    continue
                if reader.inputs[0] is member and (perm := conversion_of(reader, op)) is not None:
                    net.members[reader.output] = rearranged(net.members[member], perm)
                    members.append(reader.output)
                elif reader.op == "Shape" and reader.graph is op.graph and not op.model.is_kept(reader.output):
                    net.measures[reader] = member
                else:
                    net.outside.add(member)


def _reads_only_as_data(node: Node, operands: int, value: Value) -> bool:
    index = value.uses[node]
    return value not in node.inputs[operands:] if index == SEVERAL else index < operands
