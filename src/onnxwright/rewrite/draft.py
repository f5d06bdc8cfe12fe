"""The `op` that patterns and passes make new nodes with. Nothing that it makes is in the graph before a commit."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Protocol, cast, overload

import onnxwright.rewrite.admission as admission
from onnxwright.analysis.context import Context
from onnxwright.build import GraphBuilder, NodeMaker, Operand
from onnxwright.build.literals import as_tensor
from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import UNKNOWN, Change, Graph, Node, Patch, Tensor, Value, dtype_of
from onnxwright.ops.folding import fold
from onnxwright.rewrite.admission import Effects
from onnxwright.rewrite.pool import ConstantPool
from onnxwright.rewrite.sizes import Sizes
from onnxwright.rewrite.views import constant_view, runtime_view
from onnxwright.shapes import constant_type


class Operator(Protocol):
    """`op.Mul` and its like. Give `outputs` to one that has several."""

    @overload
    def __call__(self, *inputs: Operand, outputs: None = None, **keywords: Any) -> Value: ...
    @overload
    def __call__(self, *inputs: Operand, outputs: int, **keywords: Any) -> tuple[Value, ...]: ...


class Draft(Context, NodeMaker):
    """The `op` with which patterns and passes make nodes, as in `op.Mul(x, 2)`. Their types are inferred at once.

    A call on constants gives a constant. A small one is computed now, and a large one when the model is saved.
    """

    def __init__(self, builder: GraphBuilder, pool: ConstantPool | None = None) -> None:
        super().__init__(builder)
        self.pool = pool or ConstantPool(self.model)
        self.same_arithmetic = False
        """A pattern that `rounds` sets this to True for a match whose replacement changes no bit."""
        self._made_weights = False
        self._made_unsupported = False
        """Since the last commit. Most changes do neither, and need no forecast."""
        self._reusable: dict[Hashable, Value] = {}

    @classmethod
    def of(cls, builder: GraphBuilder, graph: Graph | None = None) -> Draft:
        """The builder's one draft, set to make nodes in `graph` or in the main graph."""
        if not isinstance(builder.draft, cls):
            builder.draft = cls(builder)
        builder.draft.graph = graph or builder.graph
        return builder.draft

    def __getattr__(self, op_type: str) -> Operator:
        if not op_type[:1].isupper():
            raise AttributeError(op_type)
        call = self.operator(op_type)
        setattr(self, op_type, call)
        return call

    def call(
        self, op_type: str, *inputs: Operand, outputs: int | None = None, domain: str = "", **keywords: Any
    ) -> Value | tuple[Value | None, ...]:
        """The output of a new node, or a tuple of them where it has several or `outputs` counts them."""
        results = self._finish(self._make(op_type, inputs, outputs, domain, keywords))
        return results[0] if outputs is None and len(results) == 1 and results[0] else tuple(results)

    def operator(self, op_type: str) -> Operator:
        """Look an operator up by name: `op.operator("Mul")` is `op.Mul`."""
        return cast(Operator, partial(self.call, op_type))

    def unfolded(self, op_type: str, *inputs: Operand, **keywords: Any) -> Value:
        """Make a node that is not folded into a constant, although its inputs are constant."""
        node = self._make(op_type, inputs, None, "", keywords)
        self.builder.inference.infer(node)
        self._kept(node)
        return node.output

    def rebuild(self, node: Node, *inputs: Operand, **keywords: Any) -> Value:
        """Copy `node` with its name and metadata, but on these inputs and with these attributes changed.

        None removes an attribute. A node with several outputs gives a tuple, so use `rebuild_all` for it.
        """
        results = self.rebuild_all(node, *inputs, **keywords)
        return cast(Value, results[0] if len(results) == 1 else results)

    def rebuild_all(self, node: Node, *inputs: Operand, **keywords: Any) -> tuple[Value, ...]:
        """Like `rebuild`, but return all outputs. One that the node omits is None."""
        copy = self._make(node.op_type, inputs, len(node.outputs), node.domain, {**node.attrs, **keywords})
        copy.name, copy.source = node.name, node.source
        if None in node.outputs:
            copy.outputs = [old and new for old, new in zip(node.outputs, copy.outputs)]
        return cast("tuple[Value, ...]", tuple(self._finish(copy)))

    def constant(self, contents: Any, elem_type: int | None = None) -> Value:
        """Make a constant from an array, or from Python numbers of the given type. An equal one is reused."""
        return self._constant(as_tensor(contents, elem_type))

    def cast(self, x: Value, elem_type: int) -> Value:
        """Give `x` that element type, by a `Cast` unless it has it already."""
        return x if x.elem_type == elem_type else self.Cast(x, to=elem_type)

    def view(self, x: Value, shape: Sequence[Dim], *tensors: Value) -> Value:
        """Give `x` another shape, by the simplest node that can. Open sizes are computed as by `sizes`."""
        shape = tuple(shape)
        return constant_view(self, x, shape) or runtime_view(self, x, shape, self.sizes(shape, *tensors, x))

    def sizes(self, sizes: Sequence[Dim], *tensors: Value) -> Value:
        """Make an int64 vector of these sizes, from the shapes of the model's inputs or of these tensors."""
        wanted = set(sizes)
        inputs = (value for value in self.model.graph.inputs if not wanted.isdisjoint(value.type.shape or ()))
        return Sizes(self, (*islice(inputs, 8), *tensors)).vector(sizes)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return what `make` gave for this key before, if that is still in the graph, and else call it."""
        value = self._reusable.get((self.graph, key))
        if value is None or not value.alive:
            value = self._reusable[self.graph, key] = make()
        return value

    def commit(
        self,
        name: str,
        redirects: Mapping[Value, Value],
        grows: bool = False,
        rounds: bool = False,
        flips_zero: bool = False,
    ) -> Change:
        """Replace values, as one record, or raise `Declined`. The flags are those of `pattern`."""
        self.check(redirects, Effects(rounds, flips_zero, grows))
        self._made_weights = self._made_unsupported = False
        return self.builder.commit(Patch(name, self.graph, redirects))

    def check(self, redirects: Mapping[Value, Value], effects: Effects) -> None:
        """Decline a change that breaks a promise, or that the target could not take."""
        admission.check_options(self, redirects)
        for old, new in redirects.items():
            admission.check_effects(self, old, effects)
            admission.check_quantization(old, new)
            admission.check_output(self, old, redirects)
            if reason := self.builder.inference.objection(old, new) or self.veto(old, new):
                raise Declined(reason)
        if self._made_unsupported:
            admission.check_support(self, redirects)
        if self._made_weights and not effects.grows:
            admission.check_growth(redirects)

    def veto(self, old: Value, new: Value) -> str | None:
        """Why the target could not take one replacement. A pass that makes many at once leaves that one out."""
        for veto in self.target.vetoes:
            if reason := veto(old, new, self.opset, self.exact):
                return reason
        return None

    def _constant(self, tensor: Tensor) -> Value:
        value = self.pool.value(tensor, self.graph)
        if not value.alive:
            # There a new constant must be a `Constant` node, which holds only floats before opset 9.
            if self.model.ir_version in range(1, 4) and self.opset < 9 and dtype_of(tensor.elem_type).kind != "f":
                raise Declined("this IR version and opset cannot hold a new constant of that type")
            self._made_weights |= not tensor.is_small
        if value.type is UNKNOWN:
            value.type = constant_type(tensor)
        return value

    def _finish(self, node: Node) -> Sequence[Value | None]:
        self.builder.inference.infer(node)
        for value in node.inputs:
            if value is not None and value.const is None:
                return self._kept(node)
        inputs = [value and value.const for value in node.inputs]
        types = [value.type if value else UNKNOWN for value in node.outputs]
        tensors = fold(node.op, node.attrs, self.opset, inputs, types, self.exact)
        return self._kept(node) if tensors is None else list(map(self._constant, tensors))

    def _kept(self, node: Node) -> Sequence[Value | None]:
        if self.target.avoids.objection_to(node, self.opset):
            self._made_unsupported = True
        return node.outputs
