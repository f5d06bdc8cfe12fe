"""The pass that chooses the order of axes, region by region. docs/layout.md explains the method."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from onnxwright.build import GraphBuilder
from onnxwright.errors import BuildError, Declined, ExpressionError, LimitError, ShapeError
from onnxwright.ir import Change, Graph, Node, Value
from onnxwright.layout.forms import conversion_of
from onnxwright.layout.prices import balance, cheapest_turns
from onnxwright.layout.region import MAX_VISITS, Net, Region, offers
from onnxwright.layout.turning import Turning, shape_through
from onnxwright.ops.shuffles import Perm, inverse
from onnxwright.rewrite import Draft, GraphPass, Ints, Stage, pattern


@pattern("Shape(Transpose(x, perm=p), ...)", stage=Stage.LAYOUT)
def shape_of_transpose(op: Draft, root: Node, x: Value, p: Ints) -> Value:
    """Shape(Transpose(x, p)) = Shape(x)[p]"""
    return shape_through(op, root, x, p)


class ChooseAxisOrder(GraphPass):
    """Connected operators work in the order of axes that leaves the least to transpose around them."""

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        op = Draft.of(builder, graph)
        seeds = [node for node in graph.nodes if conversion_of(node, op) is not None]
        if seeds:
            _Search(op, self.name).run(sorted(seeds, key=Node.order, reverse=True))


class _Search:
    """Each conversion proposes that the nodes behind it, or those before it, do without it."""

    def __init__(self, op: Draft, name: str) -> None:
        self._op = op
        self._name = name
        self._visits: Counter[Node | Value] = Counter()
        self._weighed: set[tuple[Node, Perm, Perm]] = set()

    def run(self, seeds: list[Node]) -> None:
        while seeds:
            node = seeds.pop()
            perm = conversion_of(node, self._op) if node.alive else None
            if perm is None or node.inputs[0] is None or perm == tuple(range(len(perm))):
                continue
            for change in self._propose(node.output, inverse(perm)) or self._propose(node.inputs[0], perm):
                seeds += reversed(change.added)

    def _propose(self, value: Value, perm: Perm) -> list[Change]:
        if self._visits[value] > MAX_VISITS or all(
            (node, *turn[1:]) in self._weighed for node, turn in offers(self._op, value, perm, {})
        ):
            self._visits[value] += 1
            return []
        region = Region(self._op, value, perm, self._visits)
        self._weighed.update((node, *turn[1:]) for node, turn in region.turns.items())
        region.find_nets()
        # Moving the fewest bytes may take more nodes, and neither may grow.
        for data_first in (True, False):
            nodes = cheapest_turns(region, data_first)
            changes = [change for part in _independent(region, nodes) if (change := self._commit(region, part))]
            if changes or not nodes:
                return changes
        return []

    def _commit(self, region: Region, nodes: Sequence[Node]) -> Change | None:
        slowed = [node.output for node in nodes if (turn := region.turns[node]).axes.is_slow(turn.inward)]
        try:
            redirects = Turning(region, nodes).redirects
            if not balance(redirects, slowed).is_gain:
                return None
            change = self._op.commit(self._name, redirects)
        except (Declined, BuildError, ExpressionError, LimitError, ShapeError):
            return None
        visits = min(self._visits[node] for node in nodes)
        for node in change.added:
            self._visits[node] = visits
        return change


def _independent(region: Region, nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """The nodes in groups that share no tensor, each of which must pay for itself."""
    nets: dict[Node, list[Net]] = {node: [] for node in nodes}
    for net in region.nets if nodes else ():
        for port in net.ports:
            if port.node in nets:
                nets[port.node].append(net)
    seen: set[Node | Net] = set()
    for first in nodes:
        if first not in seen:
            seen.add(first)
            group = [first]
            for node in group:
                for net in nets[node]:
                    if net not in seen:
                        seen.add(net)
                        found = dict.fromkeys(port.node for port in net.ports if port.node in nets)
                        group += [other for other in found if other not in seen]
                        seen.update(found)
            yield group
