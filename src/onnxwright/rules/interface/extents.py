"""Makes fixed sizes other than the batch symbolic, such as the height of an image.

A node may work along such an axis, as a convolution does, but nothing in it may depend on the old size. The sizes that
an exporter has written into a view, an `Expand` or a `Resize` are replaced, where it is clear what they stand for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product as combinations
from typing import Any, TypeAlias

from onnxwright.analysis.repeats import repeats
from onnxwright.analysis.slices import Cut
from onnxwright.analysis.views import with_rank
from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, anonymous, product, symbols
from onnxwright.errors import Declined, require
from onnxwright.ir import Node, Shape, Value
from onnxwright.ops import traits
from onnxwright.ops.axes import track_axis
from onnxwright.ops.call import Call, Unknown, replaced
from onnxwright.ops.facts import Contradiction, Facts
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.shuffles import common_factors
from onnxwright.ops.spelling import NO_END
from onnxwright.rewrite.views import sliced
from onnxwright.rules.interface.rebuilding import Rebuilder

_Parts: TypeAlias = tuple[tuple[Dim, Dim], ...]
"""The factors of an axis in order, each with its old and its new size."""

_TAKE_ANY_SIZE = {
    *(traits.ELEMENTWISE | traits.PRODUCTS | traits.NORMALIZATIONS),
    *(traits.REDUCTIONS - traits.EXPANSIVE),  # A sum may be divided by the old size later on.
    *(traits.CHANNELS_FIRST | traits.KEEPS_AXES | traits.VIEWS | traits.QUANTIZERS | traits.ARG_REDUCTIONS),
    *("Concat", "CumSum", "DequantizeLinear", "LogSoftmax", "Shape", "Size", "Softmax"),
    *("MatMulInteger", "QLinearMatMul"),
}


class _EqualSizes(Call):
    """Collects the sizes that a shape rule needs to be equal."""

    pairs: list[tuple[Dim, Dim]]

    def require_equal(self, a: Dim, b: Dim) -> Dim:
        self.pairs.append((a, b))
        return a

    def broadcast(self, shapes: Iterable[Shape]) -> Shape:
        shapes = list(shapes)
        for a, b in combinations(shapes, shapes):
            self.pairs += [pair for pair in zip(a[::-1], b[::-1]) if 1 not in pair]
        return super().broadcast(shapes)


class OpenSizes(Rebuilder):
    record = "OpenSizes"
    subject = "these sizes"

    def __init__(self, builder: GraphBuilder, names: Mapping[Value, Mapping[int, str]]) -> None:
        super().__init__(builder, names)
        self._new = dict(self.inputs)
        self._opened = {name for old, new in self._new.items() for at in names[old] for name in symbols(new.shape[at])}
        self._merged: defaultdict[Dim, set[_Parts]] = defaultdict(set)
        """For each size that a view has made by merging axes, the factors that it was made of."""
        self._latest: dict[tuple[int, int, Dim], Dim] = {}
        """For a rank, an axis and an old size, the new size in the latest tensor that had those."""
        for old, new in self.inputs.items():
            self._record(old, new)

    def run(self) -> None:
        graph = self.builder.graph
        for node in graph.ordered():
            if any(value in self._new for value in node.reads()):
                with self.blaming(node):
                    for old, new in zip(node.outputs, self._rebuilt(node)):
                        if old is not None:
                            self._record(old, new)
                            self.replace(old, new)
        self.commit({value: self._new[value] for value in graph.outputs if value in self._new})

    def _changes(self, *sizes: Any) -> bool:
        return any(size is not None and not self._opened.isdisjoint(symbols(size)) for size in sizes)

    def _changing_axes(self, old: Value) -> list[int]:
        shape = self._new[old].type.shape if old in self._new else None
        return [axis for axis, size in enumerate(shape or ()) if self._changes(size)]

    def _record(self, old: Value, new: Value) -> None:
        require(len(new.shape) == len(old.shape), "its rank would change")
        self._new[old] = new
        self.sizes.add(new)
        for axis, (before, after) in enumerate(zip(old.shape, new.shape)):
            require(self._changes(after) or after == before or type(before) is not int, "its size would be unknown")
            if self._changes(after):
                # Simplifiers remove what does nothing on one position, such as a pool, and the file does not say so.
                require(before != 1, "that axis shrinks to 1 there, so the graph may have lost what it did along it")
                self._latest[old.rank, axis, before] = after

    def _rebuilt(self, node: Node) -> tuple[Value, ...]:
        require(not node.bodies, "its subgraphs may depend on the old size")
        inputs = [value and self._new.get(value, value) for value in node.inputs]
        if not any(map(self._changing_axes, node.operands)):
            return self.op.rebuild_all(node, *inputs)
        is_computed = any(self._changes(*value.type.values or ()) for value in inputs[1:] if value)
        if node.op in traits.VIEWS and node.op != "Unsqueeze" and not is_computed:
            return (self.view(self._new[node.operand()], self._viewed(node)),)
        self._stretch_operands(node, inputs, is_computed)
        if node.op == "Expand" and not is_computed:
            shape, own = node.output.shape, with_rank(self._new[node.operand()].shape, node.output.rank)
            inputs[1] = self.sizes.vector([1 if self._changes(new) else old for old, new in zip(shape, own)])
        elif node.op == "Resize" and (sizes := node.input(3)) and sizes.shape != (0,) and not is_computed:
            axes = [axis % node.output.rank for axis in node.attrs.get("axes", range(node.output.rank))]
            inputs[3] = self.sizes.vector([self._resized(node, axis) for axis in axes])
        self._require_no_fixed_size(node, inputs)
        return self.op.rebuild_all(node, *inputs)

    def _stretch_operands(self, node: Node, inputs: list[Value | None], is_computed: bool) -> None:
        """Expands each operand that has the old size to the new one. It must be constant along that axis."""
        opset, passing = self.op.opset, set[tuple[int, int]]()
        for axis in range(node.output.rank):
            track = track_axis(node, axis, opset)
            places = [(index, node.operand(index), at) for index, at in track.inputs.items()] if track else []
            passing.update((index, at) for index, _, at in places)
            sizes = [self._new[old].shape[at] for _, old, at in places if at in self._changing_axes(old)]
            for index, old, at in places if sizes else ():
                if (new := inputs[index]) and old.shape[at] != 1 and at not in self._changing_axes(old):
                    problem = f"it reads {old.name!r}, which has the fixed size {old.shape[at]} along that axis"
                    require(repeats(old, product(old.shape[:at]), old.shape[at], opset), problem)
                    counts = self.sizes.vector(replaced((1,) * old.rank, at, sizes[0]))
                    inputs[index] = self.op.Expand(sliced(self.op, new, {at: Cut(0, 1)}), counts)
        for index, value in enumerate(node.inputs):
            for at in self._changing_axes(value) if value else ():
                if (index, at) not in passing and not (is_computed and node.op in traits.MOVES_DATA):
                    require(self._takes_any_size(node, at), "it is not known to do the same on another size")

    def _takes_any_size(self, node: Node, axis: int) -> bool:
        op = self.op
        if node.op == "Gather":
            return node.operand(1).type.values in ((0,), (-1,))
        if node.op == "Slice":  # Only bounds next to an end cannot depend on the old size.
            starts, ends, steps = op.get(node, "starts"), op.get(node, "ends"), op.get(node, "steps")
            at = list(op.get(node, "axes") or range(len(starts))).index(axis)
            return bool(-1 <= starts[at] <= (steps[at] if steps else 1) and (ends[at] == -1 or ends[at] >= NO_END[0]))
        return node.op in _TAKE_ANY_SIZE and "output_shape" not in node.attrs

    def _require_no_fixed_size(self, node: Node, inputs: list[Value | None]) -> None:
        types, rule = [value and value.type for value in inputs], shape_rule.find(node.op)
        call = _EqualSizes(
            node.op, node.attrs, self.op.opset, types, len(node.outputs), Facts(), partial(anonymous, "size")
        )
        call.pairs = []
        if node.op in traits.TRAILING_NORMALIZATIONS:
            call.broadcast([value.shape for value in inputs if value])
        try:
            require(rule and rule(call), "its shapes are not known")
        except (Unknown, Contradiction):
            raise Declined("its shapes are not known") from None
        for pair in call.pairs:
            fixed = [size for size in pair if not self._changes(size)]
            require(len(fixed) != 1, f"it needs the fixed size {fixed and fixed[0]}")

    def _viewed(self, view: Node) -> Shape:
        """The new shape of a view. A changing axis may be merged, and split again in the same way, but in no other."""
        old, shape = view.operand(), view.output.shape
        parts: list[tuple[Dim, Dim]] = []
        for before, after in zip(old.shape, self._new[old].shape):
            parts += next(iter(self._merged[after])) if len(self._merged[after]) == 1 else [(before, after)]
        factors = common_factors(tuple([before for before, _ in parts]), shape) or ()
        for index, (before, after) in enumerate(parts):
            count = sum(factor.before == index for factor in factors)
            require(count == 1 or not self._changes(after), f"it is not clear what becomes of the size {before} in it")
        made: list[_Parts] = [() for _ in shape]
        for size, source, axis in factors:
            made[axis] += (parts[source] if self._changes(parts[source][1]) else (size, size),)
        sizes = tuple([product([after for _, after in found]) for found in made])
        for size, found in zip(sizes, made):
            if len(found) > 1 and self._changes(size):
                self._merged[size].add(found)
        return sizes

    def _resized(self, resize: Node, axis: int) -> Dim:
        """The new size of a `Resize` along an axis. Its fixed size is taken to be that of an earlier tensor."""
        x, size = resize.operand(), resize.output.shape[axis]
        if axis not in self._changing_axes(x):
            return size
        found, own = self._latest.get((x.rank, axis, size), size), self._new[x].shape[axis]
        require(symbols(found) == symbols(own), f"it is not clear whether its size {size} is to change too")
        return found
