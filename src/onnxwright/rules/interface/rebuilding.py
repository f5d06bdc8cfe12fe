"""The common part of changing a batch and opening other sizes: both rebuild all nodes that depend on some inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import reduce

from onnx import TensorProto, ValueInfoProto

from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, Expr, exact_div, product, symbol_name, terms
from onnxwright.errors import BuildError, Declined, ExpressionError, LimitError, ShapeError, UsageError, require
from onnxwright.ir import Header, Node, Patch, Shape, Value, copy_of, tensor_type
from onnxwright.ops.schemas import is_understood
from onnxwright.rewrite import Draft
from onnxwright.rewrite.sizes import Sizes
from onnxwright.rewrite.views import constant_view, runtime_view
from onnxwright.serde.types import dimensions, type_proto
from onnxwright.shapes.declared import input_types
from onnxwright.shapes.inputs import set_size


class AnySizes(Sizes):
    """Like `Sizes`, but it can also compute the sums, products and quotients of sizes that a view may need."""

    def __init__(self, op: Draft, tensors: Iterable[Value] = ()) -> None:
        self.tensors: list[Value] = []
        self._listed: dict[Dim, tuple[Value, int]] = {}
        """Where the graph itself computes a size: the tensor that lists it, and its index there."""
        super().__init__(op, tensors)

    def add(self, tensor: Value) -> None:
        super().add(tensor)
        self.tensors.append(tensor)
        for index, size in enumerate(tensor.type.values or ()):
            if type(size) is Expr:
                self._listed.setdefault(size, (tensor, index))

    def compute(self, size: Dim, rank: int) -> Value:
        op = self.op
        if size in self._listed:
            tensor, index = self._listed[size]
            return op.Cast(op.Gather(op.Reshape(tensor, [-1]), [index]), to=TensorProto.INT64)
        known = [*self._holders, *self._listed]
        for other in known:
            if (factor := exact_div(size, other)) is not None:
                with suppress(Declined):
                    return op.Mul(self.vector([other]), self.vector([factor]))
            elif isinstance(divisor := exact_div(other, size), int):
                return op.Div(self.vector([other]), divisor)
        require(len(terms(size)) > 1, f"has the size {size}, which cannot be computed when the model runs")
        products = [coefficient * product(factors) for factors, coefficient in terms(size)]
        return reduce(op.Add, [self.vector([term]) for term in products])


class Rebuilder:
    """Rebuilds a graph in one record. `changes` gives, by input and axis, each new size as a number or a name."""

    record: str
    subject: str
    """Names what is being changed, in error messages."""

    def __init__(self, builder: GraphBuilder, changes: Mapping[Value, Mapping[int, int | str]]) -> None:
        if not is_understood(builder.model.opset):
            raise UsageError(
                f"cannot change {self.subject}: the operators of opset {builder.model.opset} are not known"
            )
        builder.refresh_shapes()
        self.builder, self.op, graph = builder, Draft.of(builder), builder.graph
        declarations = {old: deepcopy(old.declared) for old in changes if old.declared}
        self.inputs = {old: Value(old.name, graph) for old in changes}
        for old, axes in changes.items():
            for axis, size in axes.items():
                set_size(dimensions(declarations[old].type)[axis], size)
        types = input_types(graph, declarations)
        for old, new in self.inputs.items():
            declared = types[old].shape or ()
            sizes = [declared[axis] if axis in changes[old] else size for axis, size in enumerate(old.shape)]
            new.declared, new.type = declarations[old], tensor_type(old.elem_type, tuple(sizes))
        self.sizes = AnySizes(self.op, [self.inputs.get(value, value) for value in graph.inputs])
        self.redirects: dict[Value, Value] = {}

    @contextmanager
    def blaming(self, culprit: Node | str) -> Iterator[None]:
        try:
            yield
        except (Declined, BuildError, ExpressionError, LimitError, ShapeError) as error:
            raise UsageError(f"cannot change {self.subject}, because of the {culprit}: {error}") from None

    def view(self, x: Value, shape: Shape) -> Value:
        op = self.op
        result = constant_view(op, x, shape)
        if result is None:
            sizes = self.sizes.vector(shape)
            try:
                result = runtime_view(op, x, shape, sizes)
            except Declined:  # In this opset a size of 0 means a copy, as it did in the source's own views.
                result = op.Reshape(x, sizes)
        return result if result is x else self.with_shape(result, shape)

    def with_shape(self, value: Value, shape: Shape) -> Value:
        """State the shape of a new value, of which inference may know less."""
        if value.const is None:
            value.type = tensor_type(value.elem_type, shape)
            self.sizes.add(value)
        return value

    def replace(self, old: Value, new: Value) -> None:
        require(not self.builder.model.is_kept(old), "a quantization annotation refers to its output")
        if not old.is_output:
            self.redirects[old] = new

    def commit(self, results: Mapping[Value, Value]) -> None:
        """`results` has the new value of each output that changes."""
        graph, outputs = self.builder.graph, []
        results = {old: self.inputs.get(old) or copy_of(new) for old, new in results.items()}
        for old, declared in zip(graph.outputs, graph.declared_outputs):
            outputs.append(
                (results[old], _redeclared(declared, old, results[old])) if old in results else (old, declared)
            )
        header = Header(inputs=[self.inputs.get(value, value) for value in graph.inputs], outputs=outputs)
        self.builder.commit(Patch(self.record, graph, self.redirects, header=header))


def _redeclared(declared: ValueInfoProto, old: Value, new: Value) -> ValueInfoProto:
    """The declaration of an output with its new shape. The sizes that do not change keep their names."""
    revised = deepcopy(declared)
    revised.name = old.name
    if new.type.shape is not None:
        shape = type_proto(new.type, lambda size: symbol_name(size) or "").tensor_type.shape
        if len(entries := dimensions(declared.type)) == old.rank:
            for entry, former, before, after in zip(shape.dim, entries, old.shape, new.shape):
                entry.CopyFrom(former if before == after else entry)
        revised.type.tensor_type.shape.CopyFrom(shape)
    return revised
