"""Removes identities and repeated nodes, computes constant expressions, and inlines the branch that always runs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import islice

from onnxwright.analysis.sensitivity import reaches_discontinuity
from onnxwright.ir import UNKNOWN, Graph, Tensor, clone_nodes, needs_identity
from onnxwright.ops.element_types import HALF_FLOATS, IEEE_FLOATS
from onnxwright.ops.folding import FOLDABLE, fold, is_random
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.traits import COMMUTATIVE, VARIADIC
from onnxwright.rewrite import Declined, Draft, Node, Value, pattern, require
from onnxwright.rewrite.matcher import Outline

# Runtimes fuse a node with the quantization around it only where no other node shares that.
_NEVER_MERGED = frozenset({"QuantizeLinear", "DequantizeLinear", "Identity"})
_FEW_READERS = 8


@pattern("Identity(x)")
def remove_identity_nodes(op: Draft, root: Node, x: Value) -> Value:
    """Identity(x) = x"""
    require(not needs_identity(op.model, root.output, x), "a graph output needs a value of its own")
    return x


def _must_fold_exactly(node: Node) -> bool:
    """Whether a node may be folded only if we compute the very bits that a runtime would.

    NumPy's `exp` can differ from a runtime's in the last bit, and a later `Floor` turns that into a whole step. A
    runtime may also keep a chain of 16-bit arithmetic in float32, where each of our steps would round or overflow.
    """
    result = node.outputs[0]
    if result is None or node.op.startswith("Cast"):
        return False
    if result.type.elem_type in HALF_FLOATS:
        return True
    return (
        result.type.elem_type in IEEE_FLOATS
        and node.op not in ("Range", "Reciprocal")
        and reaches_discontinuity(result)
    )


class _Unfolded(dict[Value, Tensor]):
    """Remembers constant results that were too large to store, since what is computed from them may be small."""

    def __init__(self, op: Draft) -> None:
        super().__init__()
        self._op = op

    def compute(self, node: Node) -> dict[Value, Tensor] | None:
        inputs = []
        for value in node.inputs:
            tensor = value and (value.const or self.get(value))
            if tensor is None and value is not None:
                return None
            inputs.append(tensor)
        types = [value.type if value else UNKNOWN for value in node.outputs]
        exact = self._op.exact or _must_fold_exactly(node)
        tensors = fold(node.op, node.attrs, self._op.opset, inputs, types, exact)
        return {value: tensor for value, tensor in zip(node.outputs, tensors) if value} if tensors else None


def _may_be_constant(outline: Outline) -> bool:
    return outline[0] in FOLDABLE and outline[0] != "Identity" and outline[1:2] != (None,)


@pattern(_may_be_constant)
def fold_constants(op: Draft, root: Node) -> dict[Value, Value] | None:
    """f(constants) = a constant, unless that would make the file much larger"""
    unfolded = op.state(_Unfolded)
    results = unfolded.compute(root)
    if not results:
        return None
    unfolded.update(results)
    # A weight goes only if all its large slices are folded together. Its first reader does that, in linear time.
    weight = root.input(0)
    is_first = weight and not all(tensor.is_small for tensor in results.values()) and root is next(iter(weight.uses))
    if weight and is_first and all(node.graph is root.graph and node.op in ("Slice", "Gather") for node in weight.uses):
        for node in islice(weight.uses, 1, None):
            results |= unfolded.compute(node) or {}
    return {value: op.constant(tensor) for value, tensor in results.items()}


def _last_seen(op: Draft) -> dict[Hashable, Node]:
    """The latest node for each computation. An entry may be outdated, so it is checked before use."""
    return {}


def _computation(node: Node) -> tuple[Hashable, ...]:
    inputs = frozenset(node.inputs) if node.op in COMMUTATIVE and node.op not in VARIADIC else tuple(node.inputs)
    return node.op, node.attrs, inputs, len(node.outputs) == 1 or tuple(map(bool, node.outputs))


def _possible_twins(op: Draft, node: Node) -> Iterable[Node]:
    """The readers of any input that has few. Only a node with no such input needs a place in a table."""
    for value in node.inputs:
        if value is not None and len(value.uses) <= _FEW_READERS:
            return value.uses
    seen, computation = op.state(_last_seen), _computation(node)
    found = [twin for graph in node.graph.scopes() if (twin := seen.get((graph, computation)))]
    seen[node.graph, computation] = node
    return found


def _is_pure(op: Draft, node: Node) -> bool:
    """Whether the node always gives equal results for equal inputs. An unknown operator may be random."""
    if node.bodies or find_schema(node.op_type, op.model.opsets.get(node.domain, 0), node.domain) is None:
        return False
    given = [value for value in node.inputs[2:] if value]
    return not is_random(node.op, [value and value.const for value in node.inputs], 2 + len(given))


@pattern(lambda outline: outline[0] not in _NEVER_MERGED)
def merge_common_subexpressions(op: Draft, root: Node) -> dict[Value, Value] | None:
    """Equal nodes on the same inputs are one node"""
    for twin in _possible_twins(op, root):
        if twin.attrs is not root.attrs or twin.op != root.op or twin is root or not twin.alive:
            continue
        if _computation(twin) == _computation(root) and twin.graph in root.graph.scopes():
            require(_is_pure(op, root), "the operator may be random")
            kept, dropped = (root, twin) if twin.graph is root.graph and root.position < twin.position else (twin, root)
            return {old: new for old, new in zip(dropped.outputs, kept.outputs) if old and new}
    return None


def inline_body(op: Draft, body: Graph, inputs: list[Value]) -> list[Value]:
    """Copy a body's nodes into the draft's graph, and return what stands for its outputs."""
    require(not body.sparse, "the body has sparse initializers")
    copies = dict(zip(body.inputs, inputs))
    for value in body.constants:
        copy = copies[value] = op.pool.value(value.tensor, op.graph)
        if not copy.alive:
            copy.name = value.name
    clone_nodes(body.ordered(), op.graph, copies)
    return [copies.get(value, value) for value in body.outputs]


@pattern("If(condition)")
def inline_constant_if(op: Draft, root: Node, condition: Value) -> list[Value]:
    """If(c) = the branch that runs, where constants or shapes decide c, or the other branch cannot run

    The other branch and its weights are removed, and other rules can work across the border of the branch.
    """
    branches = [root.body("else_branch"), root.body("then_branch")]
    if condition.type.values in ((0,), (1,)):
        return inline_body(op, branches[condition.type.values[0]], [])
    possible = [body for body in branches if not op.builder.inference.is_impossible(body)]
    if len(possible) != 1:
        raise Declined("the condition is only known at run time")
    return inline_body(op, possible[0], [])
