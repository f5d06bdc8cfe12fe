"""Groups each tensor that a region touches with its transposes, and notes which node needs which of these forms."""

from __future__ import annotations

from typing import TypeAlias

from onnxwright.ir import Node, Value
from onnxwright.ir.graph import SEVERAL
from onnxwright.rewrite import Draft
from onnxwright.rules.layout.forms import Form, conversion_of, plain_form, rearranged
from onnxwright.rules.layout.region import Permutation, Region

MAX_OTHER_READERS = 64
"""If a value has more readers than this outside a region, they are not searched for transposes to share."""


Port: TypeAlias = tuple[Node, Value, Form]
"""A node of the region, with the member that it reads or writes, and the form that it would want once reordered."""


class Net:
    """A value with its transposes. Each form beyond the first that somebody wants of it costs a conversion."""

    __slots__ = ("members", "outside", "ports", "root", "shape_readers")

    def __init__(self, root: Value) -> None:
        self.root = root
        self.members = {root: plain_form(root.shape)}
        self.ports: list[Port] = []
        self.outside: set[Value] = set()
        """The members that something outside of the region reads."""
        self.shape_readers: dict[Node, Value] = {}
        """The `Shape` nodes, which can read any form, each with the member that it reads now."""


class Nets(list[Net]):
    def __init__(self, op: Draft, region: Region) -> None:
        super().__init__()
        self.of: dict[Value, Net] = {}
        self._op = op
        self._region = region
        for value, users in region.users.items():
            net = self.of.get(value) or self._join(value)
            form = net.members[value]
            for node, perm in users:
                net.ports.append((node, value, rearranged(form, perm)))

    def _join(self, value: Value) -> Net:
        """Finds the value's net, by following conversions upstream to the root or to a known member."""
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
        op, region, members = self._op, self._region, [first]
        for member in members:
            self.of[member] = net
            is_crowded = len(member.uses) > MAX_OTHER_READERS + len(region.users.get(member, ()))
            if is_crowded or (member.graph is not op.graph and member.const is None):
                net.outside.add(member)
            if is_crowded:
                continue
            others = [node for node in member.uses if node not in region or not _is_data(member, node, region[node])]
            for reader in sorted(others, key=Node.order) if len(others) > 1 else others:
                if reader.inputs[0] is member and (perm := conversion_of(reader, op)) is not None:
                    net.members[reader.output] = rearranged(net.members[member], perm)
                    members.append(reader.output)
                elif reader.op == "Shape" and reader.graph is op.graph and not op.model.is_kept(reader.output):
                    net.shape_readers[reader] = member
                else:
                    net.outside.add(member)


def _is_data(value: Value, node: Node, permutation: Permutation) -> bool:
    """Whether the node reads the value as an operand, and not as a parameter too."""
    index, operands = value.uses[node], permutation.axes.operands
    return value not in node.inputs[operands:] if index == SEVERAL else index < operands
