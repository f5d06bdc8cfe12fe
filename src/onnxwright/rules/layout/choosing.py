"""The pass that chooses the order of axes, region by region. docs/layout.md explains the method."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter

from onnxwright.build import GraphBuilder
from onnxwright.errors import BuildError, Declined, ExpressionError, LimitError, ShapeError
from onnxwright.ir import Graph, Node, Value
from onnxwright.ops.shuffles import Perm, inverse
from onnxwright.rewrite import Draft, GraphPass, Ints, Stage, pattern
from onnxwright.rules.layout.costs import cheapest_nodes_to_permute, is_gain
from onnxwright.rules.layout.forms import CONVERSIONS, conversion_of
from onnxwright.rules.layout.nets import Net, Nets
from onnxwright.rules.layout.permuting import PermutedPart, shape_through
from onnxwright.rules.layout.region import Region, RegionFinder

_NEARBY = 6


@pattern("Shape(Transpose(x, perm=p), ...)", stage=Stage.LAYOUT)
def shape_of_transpose(op: Draft, root: Node, x: Value, p: Ints) -> Value:
    """Shape(Transpose(x, p)) = Shape(x)[p]

    A transpose whose result is only measured need not copy any data.
    """
    return shape_through(op, root, x, p)


class ChooseAxisOrder(GraphPass):
    """Connected operators work in the order of axes that leaves the least to transpose around them

    This removes the transposes around each convolution of a model that was converted from a channels-last framework.
    """

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        op = Draft.of(builder, graph)
        finder = RegionFinder(op)
        seeds = sorted(
            [node for node in graph.nodes if node.op in CONVERSIONS], key=attrgetter("position"), reverse=True
        )
        while seeds:
            node = seeds.pop()
            perm = conversion_of(node, op) if node.alive else None
            if perm is None or list(perm) == sorted(perm):
                continue
            for value, wanted in _proposals(op, node, perm):
                region = finder.region(value, wanted)
                if region and (added := self._improve(op, finder, region)) is not None:
                    seeds += reversed(added)
                    builder.free_removed()
                    break

    def _improve(self, op: Draft, finder: RegionFinder, region: Region) -> list[Node] | None:
        """Permute the parts of a region that gain by it, and return the new nodes. None if there are no such parts."""
        nets = Nets(op, region)
        # Moving the fewest bytes may take more nodes, and neither may grow.
        for data_first in (True, False):
            nodes, changes = cheapest_nodes_to_permute(op, region, nets, data_first), []
            if not nodes:
                break
            for part in _independent(nets, nodes):
                try:
                    permuted_part = PermutedPart(op, {node: region[node] for node in part}, nets)
                    if not is_gain(op, permuted_part.redirects, permuted_part.slowed):
                        continue
                    changes.append(op.commit(self.name, permuted_part.redirects))
                except (Declined, BuildError, ExpressionError, LimitError, ShapeError):
                    continue
                for old, new in permuted_part.copies.items():
                    finder.note_permuted(old, new, region[old])
            if changes:
                finder.forget(node for change in changes for node in change.removed)
                return [node for change in changes for node in change.added]
        return None


def _proposals(op: Draft, conversion: Node, perm: Perm) -> list[tuple[Value, Perm]]:
    """The two ways to remove a transpose: reorder the nodes after it, or reorder the nodes before it."""
    source = conversion.operand()
    origin: Value | None = source
    if not op.target.fuses(conversion):
        return [(conversion.output, inverse(perm)), (source, perm)]
    # The target fuses this transpose, so it pays to move it only if it can be folded into a constant nearby.
    for _ in range(_NEARBY):
        origin = origin.producer.input(0) if origin and origin.producer else None
        if origin and origin.const:
            return [(source, perm)]
    return []


def _independent(nets: Nets, nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Divides the nodes into groups that share no tensor. Each group is changed only if it gains by itself."""
    touched: dict[Node, list[Net]] = {node: [] for node in nodes}
    for net in nets:
        for node, _, _ in net.ports:
            touched.get(node, []).append(net)
    crossed: set[Net] = set()
    for first in nodes:
        group = [(first, touched.pop(first))] if first in touched else []
        for _, its_nets in group:
            for net in its_nets:
                if net not in crossed:
                    crossed.add(net)
                    group += [(node, touched.pop(node)) for node, _, _ in net.ports if node in touched]
        if group:
            yield [node for node, _ in group]
