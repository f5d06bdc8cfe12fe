"""The `op` that patterns and passes make new nodes with. Nothing that it makes is in the graph before a commit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from math import inf
from typing import Any, TypeVar

from onnx import TensorProto

from onnxwright.build import GraphBuilder, NodeMaker, Operand
from onnxwright.build.literals import as_tensor
from onnxwright.dim import Dim
from onnxwright.errors import Declined
from onnxwright.ir import NEW, UNKNOWN, Change, Graph, Node, Patch, Tensor, Type, Value, dtype_of, needs_identity
from onnxwright.ops.folding import fold
from onnxwright.rewrite.growth import check_growth
from onnxwright.rewrite.operands import parameter
from onnxwright.rewrite.pool import ConstantPool
from onnxwright.rewrite.sizes import Sizes
from onnxwright.rewrite.views import constant_view, runtime_view
from onnxwright.shapes import constant_type

State = TypeVar("State")

_PACKING = {"MatMul": 1, "Gemm": 1, "ConvTranspose": 1, "LSTM": 2, "GRU": 2}
"""How many weights follow the first input."""
_QUANTIZED_THROUGH = ("Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
_NO_STEP = ("Identity", "Dropout", "DequantizeLinear")


def require(condition: object, reason: str) -> None:
    """Decline unless the condition holds. The reason, which the report counts, says what is the case instead."""
    if not condition:
        raise Declined(reason)


def _is_packed(value: Value) -> bool:
    """Whether it is a float weight of a product, which onnxruntime rearranges ahead of time if it is constant."""
    is_weight = any(
        reader.op in _PACKING and value in reader.inputs[1 : _PACKING[reader.op] + 1] for reader in value.uses
    )
    return is_weight and dtype_of(value.elem_type).kind == "f"


def _requantizes(old: Value, new: Value) -> bool:
    """Whether a `DequantizeLinear` would come to feed a `QuantizeLinear` with other steps, which runtimes merge."""
    source = new.producer
    if source is None or source.op != "DequantizeLinear" or old.producer is None or old.producer.op in _NO_STEP:
        return False
    return any(reader.op == "QuantizeLinear" and reader.inputs[1:] != source.inputs[1:] for reader in old.uses)


def _moves_dequantized(old: Value, new: Value) -> bool:
    """Whether a new node moves dequantized int8 data that is not quantized right after.

    onnxruntime adds a quantization there, and from opset 21 on fails to load what it has made.
    """
    node, is_last = new.producer, True
    while node is not None and node.id == NEW and (x := node.input(0)) is not None:
        source = x.producer
        if source is not None and source.op == "DequantizeLinear" and node.op in _QUANTIZED_THROUGH:
            is_quantized = is_last and all(reader.op == "QuantizeLinear" for reader in old.uses)
            return not is_quantized and any(v and v.type.elem_type == TensorProto.INT8 for v in source.inputs)
        node, is_last = source, False
    return False


def _identity_opset(known: Type | None) -> float:
    """The first opset in which `Identity` takes this type."""
    if known is None:
        return 0
    return max({"sequence": 14, "optional": 16, "map": inf}.get(known.kind, 0), _identity_opset(known.element))


class Draft(NodeMaker):
    """`op.Mul(x, 2)` works as the builder's does, but on values, whose types are inferred at once.

    A call on constants gives a constant: computed now if it is small, and a recipe otherwise.
    """

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.model = builder.model
        self.graph = builder.graph
        """Where new nodes go. A pass sets it."""
        self.exact = False
        """Whether every floating-point result must keep its bits."""
        self.pool = ConstantPool(self.model)
        self._states: dict[object, Any] = {}
        self._made_weights = False

    @classmethod
    def of(cls, builder: GraphBuilder, graph: Graph | None = None) -> Draft:
        """The builder's one draft, set to make nodes in `graph` or in the main graph."""
        if not isinstance(builder.draft, cls):
            builder.draft = cls(builder)
        builder.draft.graph = graph or builder.graph
        return builder.draft

    @property
    def opset(self) -> int:
        return self.model.opset

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[:1].isupper():
            raise AttributeError(op_type)
        call = partial(self.call, op_type)
        setattr(self, op_type, call)
        return call

    def call(
        self, op_type: str, *inputs: Operand, outputs: int | None = None, domain: str = "", **keywords: Any
    ) -> Any:
        """The output of a new node, or a tuple of them where it has several or `outputs` counts them."""
        results = self._finish(self._make(op_type, inputs, outputs, domain, keywords))
        return results[0] if outputs is None and len(results) == 1 else tuple(results)

    def rebuild(self, node: Node, *inputs: Operand, **keywords: Any) -> Any:
        """Like `node`, and with its name and metadata, but on these inputs and with these attributes changed.

        None removes an attribute. The result is a value, or a tuple where the node has several outputs.
        """
        keywords = {**node.attrs, **keywords}
        copy = self._make(node.op_type, inputs, len(node.outputs), node.domain, keywords)
        copy.name, copy.source = node.name, node.source
        if None in node.outputs:
            copy.outputs = [old and new for old, new in zip(node.outputs, copy.outputs)]
        results = self._finish(copy)
        return results[0] if len(results) == 1 else tuple(results)

    def constant(self, contents: Any, elem_type: int | None = None) -> Value:
        """From an array, a `Tensor`, or Python numbers of the given type."""
        return self._constant(as_tensor(contents, elem_type))

    def view(self, x: Value, shape: Sequence[Dim], *tensors: Value) -> Value:
        """`x` in a shape with as many elements. Sizes that must be read at run time are found as by `sizes`."""
        shape = tuple(shape)
        return constant_view(self, x, shape) or runtime_view(self, x, shape, self.sizes(shape, *tensors, x))

    def sizes(self, sizes: Sequence[Dim], *tensors: Value) -> Value:
        """An int64 vector, read from the shapes of the model's inputs or of these tensors, if they have them all."""
        wanted = set(sizes)
        inputs = (value for value in self.model.graph.inputs if not wanted.isdisjoint(value.type.shape or ()))
        return Sizes(self, (*islice(inputs, 8), *tensors)).vector(sizes)

    def proves_ge(self, a: Dim, b: Dim) -> bool:
        """Whether `a >= b` whenever the draft's graph runs."""
        return self.builder.inference.facts(self.graph).proves_ge(a, b)

    def get(self, node: Node, name: str) -> Any:
        """A node's parameter, as a keyword in a match would bind it. Declines where it is only known at run time."""
        found = parameter(node, name, self.model.opset)
        if type(found) is Value:
            raise Declined(f"{name} is not constant")
        return found

    def state(self, make: Callable[[Draft], State]) -> State:
        """What `make` returned when it was first asked for on this model: an index that a pattern keeps, say."""
        if make not in self._states:
            self._states[make] = make(self)
        return self._states[make]  # type: ignore[no-any-return]

    def commit(self, name: str, redirects: Mapping[Value, Value], grows: bool = False) -> Change:
        """Replace values, as one record, unless `check` declines."""
        self.check(redirects, grows)
        self._made_weights = False
        return self.builder.commit(Patch(name, self.graph, redirects))

    def check(self, redirects: Mapping[Value, Value], grows: bool = False) -> None:
        """Decline what the user's options forbid, and what would grow the file unless it `grows`."""
        keeper = self.model.keeper
        if keeper.inputs:
            holders = {scope.owner for value in keeper.inputs if value for scope in value.graph.scopes() if scope.owner}
            if any(keeper in old.uses or old.producer in holders for old in redirects):
                raise Declined("a value must be kept")
        if self.exact and any(new.const and not old.const and _is_packed(old) for old, new in redirects.items()):
            raise Declined("a runtime would sum a product with a constant in another order")
        if any(_requantizes(old, new) for old, new in redirects.items()):
            raise Declined("it is the one operator between two quantizations")
        if self.opset >= 21 and any(_moves_dequantized(old, new) for old, new in redirects.items()):
            raise Declined("onnxruntime could not load a new view of dequantized data")
        if not all(self._can_stand_for(old, new, redirects) for old, new in redirects.items()):
            raise Declined("an output would need an Identity, which cannot take its type in this opset")
        if self._made_weights and not grows:
            check_growth(redirects)

    def _can_stand_for(self, old: Value, new: Value, redirects: Mapping[Value, Value]) -> bool:
        """A container that is an output needs a value of its own, where no `Identity` can make one."""
        if not old.is_output or self.opset >= _identity_opset(old.type):
            return True
        is_shared = any(other is not old and other.is_output and redirects[other] is new for other in redirects)
        return not (is_shared or needs_identity(self.model, old, new))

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
                return node.outputs
        inputs = [value and value.const for value in node.inputs]
        types = [value.type if value else UNKNOWN for value in node.outputs]
        tensors = fold(node.op, node.attrs, self.opset, inputs, types, self.exact)
        return node.outputs if tensors is None else list(map(self._constant, tensors))
