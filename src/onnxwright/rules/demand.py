"""Computes only what is read: a `Slice` or a `Gather` moves upstream as far as it can."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import Any

from onnxwright.analysis.demand import SELECTIONS, Demand, rounds
from onnxwright.analysis.forecast import Forecast
from onnxwright.analysis.guesses import GUESSES, size_in_bytes
from onnxwright.analysis.neighbours import made_by
from onnxwright.analysis.parts import Lookup, Need, Part, narrowed, unexpanded
from onnxwright.analysis.slices import Cut
from onnxwright.build import GraphBuilder
from onnxwright.dim import product
from onnxwright.errors import CANNOT_REPLACE
from onnxwright.ir import Graph, Node, Shape, Value, tensor_type
from onnxwright.ops.axes import Window, describe_axes
from onnxwright.ops.call import replaced
from onnxwright.ops.shuffles import inverse
from onnxwright.ops.spelling import END
from onnxwright.ops.traits import ACTIVATIONS, MOVES_DATA, POOLS, PRODUCTS, TRANSCENDENTAL, VIEWS
from onnxwright.rewrite import Draft, GraphPass
from onnxwright.rewrite.views import sliced

_PRODUCT_COST = 16
"""Computing an element of a product or a pool is taken to cost as much as copying this many elements."""
_MOST_HOLDERS = 4
"""A view that needs sizes at run time looks for them in the shapes of at most this many inputs of the region."""
_MOST_ROUNDS = 32
"""A selection that needs other rules to clear its way advances one node in each round, so those rounds are limited."""


def _rounds_with_changes(op: Draft) -> Counter[Graph]:
    return Counter()


class ComputeOnlyWhatIsRead(GraphPass):
    """f(x)[part] = f(x[part]), for all nodes before a Slice or Gather that compute each position separately

    For example, a classifier that reads one token computes its last layer for that token alone.
    """

    rounds = True

    def rewrite(self, builder: GraphBuilder, graph: Graph) -> None:
        op, before = Draft.of(builder, graph), len(builder.rewrites)
        changes = op.state(_rounds_with_changes)
        if changes[graph] >= _MOST_ROUNDS or not any(node.op in SELECTIONS for node in graph.nodes):
            return
        demand = Demand(op)
        for region in demand.regions():
            if all(node.op in MOVES_DATA for node in region):  # Other rules simplify pure data movement.
                continue
            with suppress(*CANNOT_REPLACE):
                redirects = _NarrowedRegion(op, demand, region).redirects
                forecast = Forecast(redirects)
                if _is_gain(forecast):
                    op.commit(self.name, redirects, rounds=any(rounds(op, node) for node in forecast.removed))
        changes[graph] += len(builder.rewrites) > before


def _is_gain(forecast: Forecast) -> bool:
    """Whether the work that is saved outweighs the new slices, each of which copies a part of an input."""
    spared = [node for node in forecast.removed if node.op not in MOVES_DATA and _work(node, GUESSES[0])]
    bounds = (value for node in forecast.added if node.op == "Slice" for value in node.operands[1:])
    if any(value.type.values is None for value in bounds):
        # The size of the part depends on data, but it is no larger than the whole.
        return any(node.op in PRODUCTS or node.op in ACTIVATIONS or node.op in TRANSCENDENTAL for node in spared)
    return bool(spared) and all(
        sum(_work(node, guess) for node in forecast.added) < sum(_work(node, guess) for node in forecast.removed)
        for guess in GUESSES
    )


def _work(node: Node, guess: int) -> int:
    """The cost of a node, in bytes copied. An activation after a convolution is free, since runtimes fuse the two."""
    if node.op in VIEWS or (node.op in ACTIVATIONS and made_by(node.input(0), "Conv", "Gemm")):
        return 0
    written = sum(size_in_bytes(value.type, guess) for value in node.outputs if value)
    return written * (_PRODUCT_COST if node.op in PRODUCTS or node.op in POOLS else 1)


class _NarrowedRegion:
    """Rebuilds each node of a region on the needed parts of its inputs. Committing `redirects` makes the change."""

    def __init__(self, op: Draft, demand: Demand, region: list[Node]) -> None:
        self._op, self._demand = op, demand
        self._parts: dict[Value, Value] = {}
        """For each value of which only a part is computed, the new value that holds this part."""
        self._taken: dict[tuple[Value, frozenset[Part]], Value] = {}
        self.redirects: dict[Value, Value] = {}
        for node in region:
            with suppress(*CANNOT_REPLACE):  # The node then stays as it is, and its readers take from its whole result.
                self._rebuild(node)

    def _rebuild(self, node: Node) -> None:
        op, demand = self._op, self._demand
        wanted, result = demand.wanted[node], demand.selections.get(node)
        if result and result not in demand.computed and node.operand() not in self._parts:
            return
        inputs = [value and self._take(value, wanted.get(index, {})) for index, value in enumerate(node.inputs)]
        olds = [result] if result else node.outputs
        shapes = {old: narrowed(old.shape, demand.computed.get(old, {})) for old in olds if old and old.uses}
        if (result or node.op in VIEWS) and (x := inputs[0]):
            news: Any = [op.view(x, shape, *islice(self._taken.values(), _MOST_HOLDERS)) for shape in shapes.values()]
        else:
            news = op.rebuild_all(node, *inputs, **_window_attributes(op, node, demand.windows.get(node)))
        for old, new in zip(olds, news):
            if old in shapes:
                (self._parts if old in demand.computed else self.redirects)[old] = _in_shape(new, shapes[old])

    def _take(self, value: Value, need: Need) -> Value:
        key = value, frozenset(need.values())
        if key not in self._taken:
            x, have = (self._parts[value], self._demand.computed[value]) if value in self._parts else (value, {})
            rest = {axis: _within(part, have.get(axis)) for axis, part in need.items() if part != have.get(axis)}
            self._taken[key] = _part_of(self._op, x, rest)
        return self._taken[key]


def _in_shape(value: Value, shape: Shape) -> Value:
    """States the shape of a new value, since inference would give new names to sizes that depend on data."""
    if not value.alive and value.const is None and value.type.values is None:
        value.type = tensor_type(value.elem_type, shape)
    return value


def _window_attributes(op: Draft, node: Node, changed: dict[int, Window] | None) -> dict[str, Any]:
    axes = describe_axes(node, op.opset)
    if not (changed and axes):
        return {}
    _, strides, _, before, after = zip(*{**axes.windows, **changed}.values())
    return {"strides": strides, "pads": before + after, "auto_pad": None}


def _within(part: Part, crop: Part | None) -> Part:
    """The same positions as `part`, counted from the start of a crop that contains them."""
    if not (crop and crop.margins and part.margins and isinstance(part.choice, Cut)):
        return part
    front, back = (own - cropped for own, cropped in zip(part.margins, crop.margins))
    return Part(part.place._replace(size=crop.size), Cut(front, -back or END, part.choice.step), part.size)


def _part_of(op: Draft, x: Value, need: Need) -> Value:
    cuts = {a: part.choice for a, part in need.items() if isinstance(part.choice, Cut) and part.place.is_whole_axis}
    x = _in_shape(sliced(op, x, cuts), narrowed(x.shape, {axis: need[axis] for axis in cuts})) if cuts else x
    # A lookup may add axes in front, so it comes last.
    for axis in sorted(need.keys() - cuts, key=lambda axis: isinstance(need[axis].choice, Lookup)):
        part = need[axis]
        shape, place = narrowed(x.shape, {axis: part}), part.place
        if isinstance(part.choice, Lookup):
            x = _looked_up(op, x, part, part.choice)
        else:
            factors = [place.outer] * (place.outer != 1) + [place.size] + [place.inner] * (place.inner != 1)
            x = op.view(x, replaced(x.shape, axis, *factors))
            axis += place.outer != 1
            x = _in_shape(_chosen(op, x, axis, part.choice), replaced(x.shape, axis, part.size))
        x = op.view(x, shape)
    return x


def _chosen(op: Draft, x: Value, axis: int, choice: Cut | Node) -> Value:
    if isinstance(choice, Cut):
        return sliced(op, x, {axis: choice})
    first = choice.operand(1)
    if choice.op == "Slice":
        return op.Slice(x, first, choice.input(2), op.constant([axis], first.elem_type), choice.input(4))
    return op.Gather(x, op.view(first, (product(first.shape),)), axis=axis)


def _looked_up(op: Draft, x: Value, part: Part, lookup: Lookup) -> Value:
    """Takes one position of `x` for each item. It uses the model's own operator, which needs those two axes first."""
    gather, batch, _ = lookup
    items, indices = part.items.axis if part.items else -1, gather.operand(1)
    added = max(-items, 0)
    x = op.view(x, (1,) * added + x.shape)
    first = [items + added, part.place.axis + added]
    perm = first + [axis for axis in range(x.rank) if axis not in first]
    x = x if perm == sorted(perm) else op.Transpose(x, perm=perm)
    rest, ones = x.shape[2:], (1,) * (x.rank - 1)
    if x.shape[0] == 1 != batch:
        x = op.Expand(x, op.sizes((batch, *ones), indices))
    if gather.op == "Gather":
        x = op.Flatten(x, axis=2)
    elif gather.op == "GatherElements":
        indices = op.Expand(op.view(unexpanded(indices), (batch, *ones)), op.sizes((1, 1, *rest), x))
    axis = {"axis": int(gather.op == "GatherElements")} if gather.op != "GatherND" else {}
    rows = op.view(op.rebuild(gather, x, indices, **axis), (batch, 1, *rest), x)
    return rows if perm == sorted(perm) else op.Transpose(rows, perm=inverse(perm))
