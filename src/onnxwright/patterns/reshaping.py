"""Views around other operators: element-wise ones, which work in any shape, and reductions, which have `keepdims`."""

from __future__ import annotations

from collections.abc import Iterator

from onnxwright.ir import Shape
from onnxwright.ops.spelling import REDUCTIONS
from onnxwright.patterns.broadcasts import BROADCASTING, POINTWISE, require_same_bits
from onnxwright.patterns.quantization import require_not_dequantized
from onnxwright.patterns.views import VIEW
from onnxwright.rewrite import Declined, Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import VIEWS, added_axes, constant_view, viewed

_REDUCING = (*REDUCTIONS, "ArgMax", "ArgMin")
_MAX_REGION = 16


def data_inputs(node: Node) -> list[Value]:
    """Of an element-wise or a moving operator: without sizes, axes and indices."""
    return [
        value for value in (node.inputs if node.op in POINTWISE or node.op == "Concat" else node.inputs[:1]) if value
    ]


def private_ancestors(reader: Node, ops: frozenset[str], limit: int) -> Iterator[Node]:
    """Latest first, the nodes of these operators that serve only `reader`, through each other's data inputs."""
    inside, waiting = {reader}, {value.producer for value in data_inputs(reader)}
    while max(len(inside), len(waiting)) <= limit:
        nodes = [node for node in waiting if node and node.op in ops and node.graph is reader.graph]
        if not nodes:
            return
        node = max(nodes, key=lambda node: node.position)
        waiting = {other for other in nodes if other is not node}
        if all(inside.issuperset(output.uses) for output in node.outputs if output):
            inside.add(node)
            waiting.update(operand.producer for operand in data_inputs(node))
            yield node


def _reduced_axes(op: Draft, node: Node, x: Value) -> tuple[int, ...]:
    if node.op in ("ArgMax", "ArgMin"):
        return (op.get(node, "axis"),)
    return op.get(node, "axes") or (() if node.attrs.get("noop_with_empty_axes") else tuple(range(x.rank)))


def _flipped(op: Draft, node: Node, shape: Shape) -> Value | None:
    """The reduction with the other `keepdims`, if that has this shape."""
    x = node.inputs[0]
    assert x is not None
    axes, keeps = _reduced_axes(op, node, x), not op.get(node, "keepdims")
    result = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes])
    return op.rebuild(node, *node.inputs, keepdims=int(keeps)) if result == shape else None


@pattern(f"{VIEW}(reduction := ({' | '.join(_REDUCING)})(...), ...)")
def fold_view_into_reduction(op: Draft, root: Node, reduction: Node) -> Value | None:
    """view(Reduce(x)) = Reduce(x) with the other keepdims, where the view adds or drops the reduced axes"""
    return _flipped(op, reduction, root.output.shape)


@pattern("(ReduceSum | ReduceMean | ReduceProd | ReduceMax | ReduceMin)(x, ...)", rounds=True)
def remove_reduction_of_one(op: Draft, root: Node, x: Value) -> Value | None:
    """Reduce(x) = a view of x, over axes of size 1"""
    if any(x.shape[axis] != 1 for axis in _reduced_axes(op, root, x)):
        return None
    require_not_dequantized(x)
    return constant_view(op, x, root.output.shape)


def _operand_shape(shape: Shape, before: Shape, after: Shape) -> Shape:
    """What broadcasts to `after` as `shape` does to `before`, which is another view of the same elements."""
    if shape == before:
        return after
    tail = shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]
    if not tail or before[-len(tail) :] == after[-len(tail) :]:
        return shape if len(shape) <= len(after) else tail
    aligned = [1] * (len(before) - len(shape)) + list(shape)
    if (axes := added_axes(before, after)) is not None:
        for axis in axes:
            aligned.insert(axis, 1)
        return tuple(aligned)
    if (axes := added_axes(after, before)) is not None:
        return tuple([size for axis, size in enumerate(aligned) if axis not in axes])
    raise Declined("an operand broadcasts along axes that the view regroups")


@pattern(lambda outline: outline[0] in VIEWS and outline[1] in POINTWISE, opset=8, stage=Stage.LATE)
def compute_in_final_shape(op: Draft, root: Node) -> Value | None:
    """view(f(view(a), b)) = f(a, view(b)), for any element-wise formula f, where that leaves fewer views"""
    result = root.inputs[0]
    assert result is not None
    if result.type.values is not None or len(result.uses) > 1:
        return None
    region = list(private_ancestors(root, POINTWISE, _MAX_REGION))
    inside = set(region)
    leaves = {value: None for node in region for value in node.inputs if value and value.producer not in inside}
    absorbing = {
        leaf: node
        for leaf in leaves
        if (node := leaf.producer) and (node.op in VIEWS or node.op in _REDUCING) and inside.issuperset(leaf.uses)
    }
    if not absorbing:
        return None
    made, saved = {}, 1
    for leaf in leaves:
        shape, node = _operand_shape(leaf.shape, result.shape, root.output.shape), absorbing.get(leaf)
        is_view = node is not None and node.op in VIEWS
        if node is not None and not is_view and node.graph is root.graph and (flipped := _flipped(op, node, shape)):
            made[leaf] = flipped
            continue
        source = node.inputs[0] if node and is_view and node.inputs[0] else leaf
        made[leaf] = viewed(op, source, shape)
        if made[leaf] is not leaf:
            require_not_dequantized(leaf)
        saved += is_view - (made[leaf] is not source and made[leaf].const is None)
    require(saved > 0, "as many views would stay")
    for node in reversed(region):
        require_same_bits(op, node)
        made[node.output] = op.rebuild(node, *[value and made[value] for value in node.inputs])
    require(made[result].shape == root.output.shape, "the formula alone does not give the shape")
    return made[result]


@pattern(f"({' | '.join(sorted(BROADCASTING - {'Where'}))})(left := {VIEW}(a, ...), right := {VIEW}(b, ...), ...)")
def share_view(op: Draft, root: Node, left: Node, right: Node, a: Value, b: Value) -> Value | None:
    """f(view(a), view(b)) = view(f(a, b)), where a and b have one shape"""
    if [left.output, right.output] != root.inputs or left is right or root.output.type.values is not None:
        return None
    require(a.shape == b.shape and left.output.shape == right.output.shape, "the views differ")
    return op.rebuild(left, op.rebuild(root, a, b), *left.inputs[1:])  # type: ignore[no-any-return]
