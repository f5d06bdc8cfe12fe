"""Changes the batch size of a model that was exported with a fixed one. Each item gets the result that it got before.

A tensor that depends on the items is called *batched*. In memory order its elements are `[outer, batch, rest]`, and so
are those of any view of it. So views are dropped, and every other node gets its operands in the shape that it needs.
That node must treat the positions along the batch's axis separately. All other tensors, including sizes, are called
*shared*, and keep their values.

With a batch above 1, the shapes show where the batch is. A batch of 1 disappears in a view from [1, 8, 64] to [8, 64].
But then any place for it is right, so it is put on an axis that the node treats separately, or on a new axis. A node
that works along the batch is refused only where the graph still shows that axis, since its author meant the items to
mix.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from onnx import TensorProto

from onnxwright.analysis.repeats import repeats
from onnxwright.analysis.slices import Cut, cuts_of
from onnxwright.analysis.views import with_rank
from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, exact_div, product
from onnxwright.errors import Declined, require
from onnxwright.ir import Graph, Node, Shape, Value, copy_of
from onnxwright.ops.axes import Track, describe_axes, track_axis
from onnxwright.ops.call import replaced
from onnxwright.ops.element_types import FLOATS
from onnxwright.ops.folding import is_random
from onnxwright.ops.shuffles import axes_holding
from onnxwright.ops.spelling import input_index
from onnxwright.ops.traits import ELEMENTWISE, PRODUCTS, VIEWS
from onnxwright.rewrite.views import sliced
from onnxwright.rules.interface.rebuilding import AnySizes, Rebuilder

_MIXES = "it is not known to treat the items of a batch apart and alike"


class Batched(NamedTuple):
    tensor: Value
    """The elements for all items, in any shape."""
    outer: Dim
    axis: int | None
    """The axis of the source's tensor that holds the batch and nothing else, if the graph shows one."""


class ChangeBatch(Rebuilder):
    record = "ChangeBatch"
    subject = "the batch"

    def __init__(self, builder: GraphBuilder, axes: Mapping[Value, int], size: int | str) -> None:
        super().__init__(builder, {value: {axis: size} for value, axis in axes.items()})
        first, axis = next(iter(axes.items()))
        self._old, self._new = first.shape[axis], self.inputs[first].shape[axis]
        self._batched = {old: Batched(self.inputs[old], product(old.shape[:at]), at) for old, at in axes.items()}

    def run(self) -> None:
        graph, results = self.builder.graph, {}
        self._walk(graph)
        for value in graph.outputs:
            with self.blaming(f"output {value.name!r}"):
                if value in self._batched:
                    results[value] = self._along(value, self._result_axis(value), 1)
                else:
                    is_table = value.type.elem_type in FLOATS and value.rank > 1 and self._old not in value.shape
                    require(is_table, "it does not depend on the items, but may depend on their number")
        self.commit(results)

    def _walk(self, graph: Graph) -> None:
        for node in graph.ordered():
            with self.blaming(node):
                constants = [value and value.const for value in node.inputs]
                require(not is_random(node.op, constants), "it draws random numbers")
                if any(value in self._batched for value in node.reads()):
                    self._visit(node)
                else:
                    for value in filter(None, node.outputs):
                        self.sizes.add(value)

    def _visit(self, node: Node) -> None:
        if node.op in ("Shape", "Size"):
            sizes = node.output.type.values or ()
            require(sizes and None not in sizes, "the sizes that it reads are not known")
            self.replace(node.output, self.view(self.sizes.vector(sizes), node.output.shape))
        elif node.op == "If" and node.operand() not in self._batched:
            self._branch(node)
        elif node.op in VIEWS:
            require(not any(value in self._batched for value in node.inputs[1:]), "its shape depends on the items")
            found = self._batched[node.operand()]
            self._batched[node.output] = found._replace(axis=self._axis_in_view(node, found))
        elif node.op == "Slice" and node.operand() in self._batched:
            self._slice(node)
        else:
            self._compute(node)

    def _slice(self, node: Node) -> None:
        """Drops the axes that a `Slice` takes whole, which exporters list too, as in `x[:batch, :length]`."""
        cuts, x = cuts_of(self.op, node), node.operand()
        if any(None in cut for cut in cuts.values()):
            return self._compute(node)
        if cuts:
            starts, ends, steps = map(self.sizes.vector, zip(*cuts.values()))
            strides = steps if any(cut.step != 1 for cut in cuts.values()) else None
            x = self.op.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=strides)
            assert x.producer is not None
            x.type, x.producer.name = node.output.type, node.name
            self._compute(x.producer)
            self.replace(node.output, self._batched[x].tensor)
        self._batched[node.output] = self._batched[x]
        return None

    def _axis_in_view(self, view: Node, found: Batched) -> int | None:
        before, after = view.operand().shape, view.output.shape
        if view.op in ("Squeeze", "Unsqueeze") and (listed := self.op.get(view, "axes")):
            kept = [axis for axis in range(max(len(before), len(after))) if axis not in listed]
            pairs = enumerate(kept) if view.op == "Unsqueeze" else zip(kept, range(len(kept)))
            return next((new for old, new in pairs if old == found.axis), None)
        units = [axis for axis, _ in axes_holding(after, found.outer, self._old) if after[axis] == self._old]
        return units[0] if len(units) == 1 and (found.axis is not None or units == [0]) else None

    def _compute(self, node: Node) -> None:
        """Rebuilds a node with the batch where it is, or else on a new axis, or else on any axis that passes."""
        require(node.outputs[0] and not node.bodies, _MIXES)
        shape = node.output.shape
        batched = {index: self._batched[value] for index, value in enumerate(node.inputs) if value in self._batched}
        tracks = {axis: track for axis in range(len(shape)) if (track := track_axis(node, axis, self.op.opset))}
        passing = {(index, at): axis for axis, track in tracks.items() for index, at in track.inputs.items()}
        axis = self._shown_axis(node, passing)
        natural = [
            (passing[index, at], within)
            for index, found in batched.items()
            for at, within in axes_holding(node.operand(index).shape, found.outer, self._old)
            if (index, at) in passing
        ]
        for place, within in natural if axis is None else [(axis, 1)]:
            if self._fits(node, place, within, tracks[place], copies=axis is not None):
                return self._rebuild(node, place, within, tracks[place], is_shown=axis is not None)
        # A product of items by items, such as their similarities, has the batch in its rows and in its columns.
        require(self._old == 1 and not (node.op in PRODUCTS and axis is not None and axis >= len(shape) - 2), _MIXES)
        if lifted := self._on_own_axis(node):
            return self._record(node, [Batched(value, outer, axis) for value, outer in lifted])
        for place, track in tracks.items():
            if self._fits(node, place, 1, track, copies=True):
                return self._rebuild(node, place, 1, track, is_shown=False)
        raise Declined(_MIXES)

    def _shown_axis(self, node: Node, passing: Mapping[tuple[int, int], int]) -> int | None:
        """The axis of the output that the graph shows to be the batch. The node must not work along it."""
        if self._old == 1 and node.op in ("GatherND", "ScatterND"):  # They are how `x[arange(batch), i]` is exported.
            return None
        shape, shown = node.output.shape, set()
        for index, value in enumerate(node.inputs):
            if value in self._batched and (at := self._batched[value].axis) is not None:
                axis = passing.get((index, at))
                if axis is not None and shape[axis] == self._old:
                    shown.add(axis)
                else:  # A simplifier drops the leading axes of a mask, which then broadcasts along its batch of 1.
                    require(axis is not None and value.rank < len(shape), _MIXES)
        require(len(shown) < 2, _MIXES)
        return shown.pop() if shown else None

    def _fits(self, node: Node, axis: int, within: Dim, track: Track, copies: bool) -> bool:
        """Whether the batch can lie in this axis. `copies` allows shared operands that must be repeated for that."""
        size = node.output.shape[axis]
        for index, value in enumerate(node.inputs):
            at = track.inputs.get(index)
            if value is None or (value not in self._batched and (at is None or value.shape[at] == 1)):
                continue
            if at is None or value.shape[at] != size:
                return False
            outer = product(value.shape[:at]) * within
            if self._old == 1:
                fits = copies or value in self._batched
            elif value in self._batched:
                fits = outer == self._batched[value].outer
            else:
                problem = f"it reads {value.name!r}, which is not known to be the same for all items"
                require(fits := repeats(value, outer, self._old, self.op.opset), problem)
            if not fits:
                return False
        return all(index in track.outputs for index, value in enumerate(node.outputs) if value)

    def _rebuild(self, node: Node, axis: int, within: Dim, track: Track, is_shown: bool) -> None:
        """The same node, with the batch in an axis that passes, after `within` positions of that axis."""
        inputs, shape = list(node.inputs), self._widened(node.output.shape, axis)
        broadcasts = node.op in ELEMENTWISE or node.op in ("Expand", "Gemm", "MatMul") or node.output.shape[axis] != 1
        for index, at in track.inputs.items():
            if (value := node.operand(index)) in self._batched or not (broadcasts and value.shape[at] == 1):
                inputs[index] = self._along(value, at, within)
        if (axes := describe_axes(node, self.op.opset)) and axes.sizes is not None:
            inputs[axes.sizes] = self.sizes.vector([shape[at] for at in node.attrs.get("axes", range(len(shape)))])
        results = []
        for index, (old, new) in enumerate(zip(node.outputs, self.op.rebuild_all(node, *inputs))):
            if old is not None:
                at = track.outputs[index]
                self.with_shape(new, self._widened(old.shape, at))
                results.append(Batched(new, product(old.shape[:at]) * within, at if is_shown else None))
        self._record(node, results)

    def _record(self, node: Node, results: list[Batched]) -> None:
        for old, found in zip(filter(None, node.outputs), results, strict=True):
            self._batched[old] = found
            self.replace(old, found.tensor)

    def _on_own_axis(self, node: Node) -> list[tuple[Value, Dim]]:
        """Rebuilds the node with a new axis for the batch. Returns each output with its `outer`, or [] if it cannot."""
        batched = [index for index, value in enumerate(node.inputs) if value in self._batched]
        axes, inputs = describe_axes(node, self.op.opset), list(node.inputs)
        if node.op == "MatMul":
            a, b = (value.shape for value in node.operands)
            for index, matrix in enumerate((with_rank(a, 2), b if len(b) > 1 else (*b, 1))):
                arrange = self._with_axis if index in batched else self.view
                inputs[index] = arrange(node.operand(index), with_rank(matrix, max(len(a), len(b))))
            return [(self.op.rebuild(node, *inputs), 1)]
        if node.op in ("GatherND", "ScatterND") or (node.op == "Gather" and 1 in batched):
            return self._indexing_on_own_axis(node, batched)
        if axes is None or batched[-1] >= axes.operands:
            return []
        if node.op in ELEMENTWISE or node.op == "Expand":
            for index in batched:
                inputs[index] = self._with_axis(value := node.operand(index), with_rank(value.shape, node.output.rank))
            return self._outputs(node, 0, inputs)
        if not axes.naming or node.op == "Resize":  # Runtimes resize only tensors of the usual ranks.
            return []
        inputs[: axes.operands] = [self._with_axis(value, value.shape) for value in node.operands[: axes.operands]]
        keywords = {}
        for name, named in axes.naming.items():
            shifted = named + 1 if isinstance(named, int) else [axis + 1 for axis in named]
            if isinstance(name, int):
                inputs[name] = self.op.constant(shifted, TensorProto.INT64)
            else:
                keywords[name], position = shifted, input_index(node.op, name, self.op.opset)
                inputs = [None if index == position else value for index, value in enumerate(inputs)]
        return self._outputs(node, 0, inputs, **keywords)

    def _indexing_on_own_axis(self, node: Node, batched: list[int]) -> list[tuple[Value, Dim]]:
        op, inputs, (data, indices, *_) = self.op, list(node.inputs), node.operands
        batch_dims = node.attrs.get("batch_dims", 0)
        if 1 not in batched and not batch_dims:  # Coordinates address the first axes, so the batch can come last.
            inputs[::2] = [self._with_axis(value, value.shape, value.rank) for value in node.operands[::2]]
            return self._outputs(node, node.output.rank, inputs)
        if node.op == "Gather" and 0 not in batched:
            return self._outputs(node, op.get(node, "axis"), [data, self._with_axis(indices, indices.shape)])
        if node.op == "ScatterND" or (node.op == "Gather" and op.get(node, "axis") != 0):
            return []
        # Each item looks up its own indices in its own data.
        coordinates = self._with_axis(indices, (*indices.shape, 1) if node.op == "Gather" else indices.shape)
        operands = self._with_axis(data, data.shape), op.Cast(coordinates, to=TensorProto.INT64)
        return [
            (self.with_shape(op.GatherND(*operands, batch_dims=batch_dims + 1), (self._new, *node.output.shape)), 1)
        ]

    def _outputs(
        self, node: Node, axis: int, inputs: list[Value | None], /, **keywords: Any
    ) -> list[tuple[Value, Dim]]:
        """The outputs of a copy of the node, on inputs that give each output a new axis for the batch at `axis`."""
        return [
            (self.with_shape(new, (*old.shape[:axis], self._new, *old.shape[axis:])), product(old.shape[:axis]))
            for old, new in zip(node.outputs, self.op.rebuild_all(node, *inputs, **keywords))
            if old is not None
        ]

    def _branch(self, node: Node) -> None:
        """All items take the same branch, so the node stays, and only its bodies change."""
        op, sizes, axes = self.op, self.sizes, dict[int, int]()
        scopes = {body: AnySizes(op, sizes.tensors) for body in node.bodies}
        for op.graph, self.sizes in scopes.items():
            self._walk(op.graph)
            axes |= {at: self._result_axis(v) for at, v in enumerate(op.graph.outputs) if v in self._batched}
        for op.graph, self.sizes in scopes.items():
            for index, axis in axes.items():
                value = op.graph.outputs[index]
                require(value.producer and value.graph is op.graph and not value.producer.bodies, _MIXES)
                require(value in self._batched, "only one of its branches depends on the items")
                self.redirects[value] = op.Identity(self._along(value, axis, 1))
        op.graph, self.sizes = node.graph, sizes
        for index, axis in axes.items():
            if old := node.outputs[index]:
                new = self.with_shape(copy_of(old), self._widened(old.shape, axis))
                self._batched[old] = Batched(new, product(old.shape[:axis]), None)

    def _result_axis(self, value: Value) -> int:
        """The axis along which the results of the items follow one another."""
        found, shape = self._batched[value], value.shape
        axes = [axis for axis, within in axes_holding(shape, found.outer, self._old) if within == 1]
        if self._old == 1:
            axes = [*[axis for axis in (*axes, *range(len(shape))) if shape[axis] == 1], *range(len(shape))]
        require(axes, "it has no axis for the batch")
        return axes[0] if found.axis is None else found.axis

    def _widened(self, shape: Shape, axis: int) -> Shape:
        return replaced(shape, axis, _quotient(shape[axis], self._old) * self._new)

    def _along(self, value: Value, axis: int, within: Dim) -> Value:
        """The value for all items, with the batch in one of its axes, after `within` positions of that."""
        shape = value.shape
        if value in self._batched:
            return self._arranged(value, self._widened(shape, axis), product(shape[:axis]) * within)
        parts = (*shape[:axis], within, self._old, _quotient(shape[axis], within * self._old), *shape[axis + 1 :])
        whole = (shape, axis) if shape[axis] == self._old else (parts, axis + 1)
        return self.view(self._repeated(value, *whole), self._widened(shape, axis))

    def _with_axis(self, value: Value, shape: Shape, axis: int = 0) -> Value:
        """The value for all items, each in this shape, with a new axis for the batch."""
        if value in self._batched:
            return self._arranged(value, (*shape[:axis], self._new, *shape[axis:]), product(shape[:axis]))
        return self._repeated(value, (*shape[:axis], 1, *shape[axis:]), axis)

    def _repeated(self, shared: Value, shape: Shape, axis: int) -> Value:
        """Repeats a shared value for the new batch. In this shape the value is the same all along the axis."""
        first = sliced(self.op, self.view(shared, shape), {} if shape[axis] == 1 else {axis: Cut(0, 1)})
        counts = self.sizes.vector(replaced((1,) * len(shape), axis, self._new))
        # The copy keeps this from being folded here. The rules fold it later, if the file does not grow much.
        return self.with_shape(self.op.Expand(copy_of(first), counts), replaced(shape, axis, self._new))

    def _arranged(self, value: Value, shape: Shape, outer: Dim) -> Value:
        tensor, present, _ = self._batched[value]
        require(present == outer or self._old == 1, _MIXES)
        for parts in _moves(present, outer, product(value.shape), self._new):
            tensor = self.op.Transpose(self.view(tensor, parts), perm=[1, 0, 2])
        return self.view(tensor, shape)


def _moves(present: Dim, wanted: Dim, count: Dim, batch: Dim) -> Iterator[Shape]:
    """Yields the views whose first two axes are swapped to bring the batch to the front, and then to its place."""
    if present not in (wanted, 1):
        yield present, batch, _quotient(count, present)
    if wanted not in (present, 1):
        yield batch, wanted, _quotient(count, wanted)


def _quotient(size: Dim, divisor: Dim) -> Dim:
    quotient = exact_div(size, divisor)
    if quotient is None:
        raise Declined(_MIXES)
    return quotient
