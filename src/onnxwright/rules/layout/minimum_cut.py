"""Finds the cheapest answers to a set of yes-or-no choices, as a minimum cut in a flow network."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import inf

_YES, _NO = -1, -2
_MAX_PHASES = 48
"""Each phase is a pass over the network. Real regions need a few. Past the limit the answer may not be the best."""


class MinimumCut:
    """MinimumCut are numbered from 0. Each is a vertex, which is a yes if it ends up on the side of the source."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._spare: dict[int, dict[int, float]] = {vertex: {} for vertex in range(_NO, count)}
        """What each edge can still carry."""

    def pay_if_any(self, choices: Sequence[int], price: int) -> None:
        self._link(choices[0] if len(choices) == 1 else self._join(choices, inward=True), _NO, price)

    def pay_unless_all(self, choices: Sequence[int], price: int) -> None:
        self._link(_YES, choices[0] if len(choices) == 1 else self._join(choices, inward=False), price)

    def pay_unless_equal(self, choices: Sequence[int], price: int) -> None:
        if len(choices) == 2:
            self._link(choices[0], choices[1], price)
            self._link(choices[1], choices[0], price)
        elif len(choices) > 2:
            self._link(self._join(choices, inward=True), self._join(choices, inward=False), price)

    def best(self) -> list[int]:
        """The choices to answer with yes. Of equally cheap answers it takes the one with the fewest."""
        for _ in range(_MAX_PHASES):
            levels = self._levels()
            if _NO not in levels:
                break
            self._saturate(levels)
        return sorted(vertex for vertex in levels if 0 <= vertex < self._count)

    def _join(self, choices: Sequence[int], inward: bool) -> int:
        vertex = len(self._spare) + _NO
        self._spare[vertex] = {}
        for choice in choices:
            self._link(*((choice, vertex) if inward else (vertex, choice)), inf)
        return vertex

    def _link(self, tail: int, head: int, capacity: float) -> None:
        edges = self._spare[tail]
        edges[head] = edges.get(head, 0) + capacity
        self._spare[head].setdefault(tail, 0)

    def _levels(self) -> dict[int, int]:
        levels, queue = {_YES: 0}, [_YES]
        for tail in queue:
            for head, spare in self._spare[tail].items():
                if spare and head not in levels:
                    levels[head] = levels[tail] + 1
                    if head != _NO:
                        queue.append(head)
        return levels

    def _saturate(self, levels: dict[int, int]) -> None:
        """Dinic's blocking flow, along paths that go one level up at each step. The sink is on every level."""
        spare, path = self._spare, [_YES]
        untried: dict[int, list[int]] = {}
        while path:
            tail = path[-1]
            if tail == _NO:
                flow = min(spare[a][b] for a, b in pairwise(path))
                for a, b in pairwise(path):
                    spare[a][b] -= flow
                    spare[b][a] += flow
                del path[next(i for i in range(1, len(path)) if not spare[path[i - 1]][path[i]]) :]
                continue
            if tail not in untried:
                untried[tail] = [head for head in spare[tail] if levels.get(head) == levels[tail] + 1 and head != _NO]
                untried[tail] += [_NO] * (_NO in spare[tail])
            heads = untried[tail]
            while heads and (not spare[tail][heads[-1]] or untried.get(heads[-1]) == []):
                heads.pop()
            if heads:
                path.append(heads[-1])
            else:
                path.pop()
