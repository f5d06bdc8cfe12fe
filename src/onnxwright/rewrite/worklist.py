"""The nodes still to be looked at. A change brings back only its neighbours."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from onnxwright.ir import Change, Node

_REACH = 2
"""How far below a change we look again. A match that is deeper than this is found by the next round."""


class Worklist:
    def __init__(self) -> None:
        self._queue: deque[Node] = deque()
        self._queued: set[Node] = set()
        self.untouched: set[Node] = set()
        """Queued nodes on which the patterns of earlier stages were tried, with no change nearby since."""

    def restart(self, nodes: list[Node]) -> None:
        self._queue, self._queued, self.untouched = deque(nodes), set(nodes), set()

    def add_untouched(self, nodes: list[Node]) -> None:
        fresh = [node for node in nodes if node not in self._queued]
        self._queue += fresh
        self._queued.update(fresh)
        self.untouched = set(fresh)

    def __iter__(self) -> Iterator[Node]:
        queue, queued = self._queue, self._queued
        while queue:
            node = queue.popleft()
            queued.discard(node)
            if node.alive:
                yield node

    def observe(self, change: Change) -> None:
        # New nodes settle first, so that their readers see them in their final form.
        for node in reversed(change.added):
            fresh = [node, *reversed([inner for body in node.bodies for inner in body.all_nodes()])]
            self._queue.extendleft(fresh)
            self._queued.update(fresh)
        for node in change.readers:
            self._wake(node, _REACH)
        for value in change.released:
            if len(value.uses) == 1:  # No longer shared.
                self._wake(next(iter(value.uses)), _REACH)

    def _wake(self, node: Node, reach: int) -> None:
        self.untouched.discard(node)
        if node.alive and node not in self._queued:
            self._queue.append(node)
            self._queued.add(node)
            for value in node.outputs if reach else ():
                for reader in value.uses if value else ():
                    self._wake(reader, reach - 1)
