"""Stores once a weight that the model holds twice, such as an embedding table that is also the last layer's matrix."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress

from onnxwright.build import GraphBuilder
from onnxwright.errors import Declined, require
from onnxwright.ir import Value
from onnxwright.ops.element_types import FLOATS
from onnxwright.ops.recipes import same_contents
from onnxwright.ops.recipes.equality import corners, is_transpose
from onnxwright.ops.traits import CHANNELS_FIRST, ELEMENTWISE
from onnxwright.rewrite import Const, Draft, Node, Stage, pattern
from onnxwright.rewrite.views import require_view

_MOST_CANDIDATES = 8
"""A weight is compared with at most this many others. Many pruned weights have the same first and last elements."""


class StoreWeightsOnce:
    """A weight that is a transpose, a view or a copy of another weight is read from that one

    This adds a few nodes, and makes the file smaller by the size of the weight.
    """

    name = "StoreWeightsOnce"
    stage = Stage.MAIN  # Before a pattern scales one of the two, or joins it to a third.

    def run(self, builder: GraphBuilder) -> bool:
        op, before = Draft.of(builder), len(builder.rewrites)
        weights = op.state(_SimilarWeights)
        for value in [value for graph in builder.graph.walk() for value in graph.constants]:
            for other in weights.candidates(value):
                # Keep the weight that a MatMul reads: a Gemm takes a transposed weight at no cost.
                for kept, copy in sorted([(other, value), (value, other)], key=lambda pair: _has_matmul(pair[1])):
                    if kept.alive and copy.alive:
                        with suppress(Declined):
                            self._replace(builder, kept, copy)
        return len(builder.rewrites) > before

    def _replace(self, builder: GraphBuilder, kept: Value, copy: Value) -> None:
        scopes = set(copy.graph.scopes())
        home = next(graph for graph in kept.graph.scopes() if graph in scopes)
        is_convolved = any(node.op in CHANNELS_FIRST for node in kept.uses)
        require(home is kept.graph or not is_convolved, "runtimes prepare only a convolution's own graph's weights")
        require(not (copy.is_output or kept.is_output), "it is an output")
        op = Draft.of(builder, home)
        shared = kept if home is kept.graph else op.constant(kept.tensor)
        form = _as_form_of(Draft.of(builder, copy.graph), shared, copy)
        redirects = {copy: form} | ({} if shared is kept else {kept: shared})
        op.commit(self.name, redirects, grows=True, rounds=form is not shared)


def _has_matmul(weight: Value) -> bool:
    return any(node.op == "MatMul" for node in weight.uses)


def _as_form_of(op: Draft, weight: Value, copy: Value) -> Value:
    """The weight, transposed or reshaped to replace `copy`. Declines if they differ, or a reader would get slower."""
    ours, theirs, readers = weight.tensor, copy.tensor, {node.op for node in copy.uses}
    if ours.shape == theirs.shape and readers.isdisjoint(CHANNELS_FIRST) and same_contents(ours, theirs):
        return weight
    require(not op.exact, "runtimes sum in another order where a weight is no constant of its own")
    is_factor = readers <= {"Gemm", "MatMul"} and all(index == 1 for index in copy.uses.values())
    if is_factor and is_transpose(ours, theirs):
        return op.unfolded("Transpose", weight, perm=[1, 0])
    require(readers <= {"Gather", "Gemm", "MatMul", *ELEMENTWISE}, "a reader needs a constant of its own")
    view = require_view(op, weight, copy.shape).const
    require(view and ours.shape != theirs.shape and same_contents(view, theirs), "the elements differ")
    return op.unfolded("Reshape", weight, list(theirs.shape))


class _SimilarWeights:
    """Groups the large float constants that may be equal. One is read only if another has its type and size."""

    def __init__(self, op: Draft) -> None:
        self._seen: set[Value] = set()
        self._first_of_size: dict[Hashable, Value | None] = {}
        self._alike: defaultdict[Hashable, list[Value]] = defaultdict(list)

    def candidates(self, value: Value) -> list[Value]:
        """The earlier weights that a new one may equal."""
        if value in self._seen or value.tensor.is_small or value.tensor.elem_type not in FLOATS:
            return []
        self._seen.add(value)
        size = value.tensor.elem_type, value.tensor.nbytes
        if (first := self._first_of_size.setdefault(size, value)) is value:
            return []
        if first:
            self._first_of_size[size] = None
            self._alike[size, corners(first.tensor)].append(first)
        alike = self._alike[size, corners(value.tensor)]
        alike[:] = [other for other in alike[-_MOST_CANDIDATES:] if other.alive] + [value]
        return alike[:-1]


@pattern("x @ Transpose(w, ...)", opset=11, rounds=True, shared=True, stage=Stage.LAYOUT)
def multiply_by_shared_weight(op: Draft, root: Node, x: Value, w: Const) -> Value | None:
    """x @ Transpose(w) = Gemm(x, w, transB=1) on the rows of x, where other readers keep w from being transposed ahead

    A runtime would otherwise transpose the weight when it loads the model, and hold it twice.
    """
    swap = root.operand(1).producer
    if w.rank != 2 or x.rank < 3 or w.tensor.is_small or swap is None or op.get(swap, "perm") != (1, 0):
        return None
    return op.view(op.Gemm(op.Flatten(x, axis=x.rank - 1), w, transB=1), root.output.shape, x)
