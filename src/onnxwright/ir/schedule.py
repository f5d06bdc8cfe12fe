"""Finds what a patch adds and where each node must stand, and proves that the graph stays acyclic. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from onnxwright.errors import CyclicPatchError, PatchError
from onnxwright.ir.graph import LAST, NEW, Graph, Node, Position, Value


class Schedule:
    """A value is needed before some position. Its producer moves there, behind whichever ancestors stand too late.

    Moving a node earlier together with those ancestors keeps any order topological, and new nodes stand last until
    they are moved. So the work follows the size of the change, and a cycle shows as a node that waits for itself.
    """

    __slots__ = ("_redirects", "clock", "constants", "positions")

    def __init__(self, redirects: dict[Value, Value], clock: int) -> None:
        self._redirects = redirects
        self.clock = clock
        self.positions: dict[Node, Position] = {}
        """Those of new and moved nodes."""
        self.constants: dict[Value, None] = {}

    def replace(self, old: Value, new: Value) -> None:
        """Make `new` ready wherever `old` was."""
        producer, clock = old.producer, self.clock
        self.need(new, old.graph, producer.position if producer else (-clock, inf))
        # A producer with one output is sure to go. Taking over its place keeps positions short.
        if producer and len(producer.outputs) == 1 and new.producer and new.graph is old.graph and self.clock > clock:
            self.positions[new.producer] = producer.position

    def need(self, value: Value, graph: Graph, before: Position = LAST) -> None:
        positions, redirects = self.positions, self._redirects
        waiting: dict[Node, Iterator[Value | None]] = {}
        path: list[Node] = []
        reads: Iterator[Value | None] = iter((value,))
        while True:
            for read in reads:
                if read is None:
                    continue
                read = redirects.get(read, read)
                node = read.producer
                if not read.alive and read.id != NEW:
                    raise PatchError(f"it reads {read.name!r}, which has been removed")
                if read.graph is not graph:
                    self._capture(read, graph)
                elif node is None:
                    if read.id == NEW and read.const is not None:
                        self.constants[read] = None
                elif positions.get(node, node.position) >= before:
                    if node in waiting:
                        raise CyclicPatchError(f"{node} would depend on its own result")
                    waiting[node] = reads
                    path.append(node)
                    reads = iter(node.reads())
                    break
            else:
                if not path:
                    return
                node = path.pop()
                reads = waiting.pop(node)
                self.clock += 1
                positions[node] = (*before[:-1], self.clock, inf)

    def _capture(self, value: Value, graph: Graph) -> None:
        """An outer value must be ready before the node whose body reads it."""
        for scope in graph.scopes():
            owner = scope.owner
            if owner is not None and owner.graph is value.graph:
                before = self.positions.get(owner, owner.position)
                self.need(value, value.graph, before)
                if self.positions.get(owner, owner.position) != before:
                    raise CyclicPatchError(f"{owner} would depend on its own result")
                return
        raise PatchError(f"it reads {value.name!r}, which belongs to another subgraph")
