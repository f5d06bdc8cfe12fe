"""Removes views around element-wise operators, which work in any shape, and reductions, which have `keepdims`."""

from __future__ import annotations

from onnxwright.analysis.moments import axes_reduced_by
from onnxwright.analysis.neighbours import require_not_dequantized
from onnxwright.analysis.regions import private_ancestors
from onnxwright.analysis.sensitivity import require_same_bits
from onnxwright.analysis.views import broadcast_in_view
from onnxwright.ir import Shape
from onnxwright.ops.traits import ARG_REDUCTIONS, BROADCASTING, PURE_ELEMENTWISE, REDUCTIONS, VIEWS, any_of
from onnxwright.rewrite import Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.views import constant_view, require_view
from onnxwright.rules.views import VIEW

_REDUCING = REDUCTIONS | ARG_REDUCTIONS
_MAX_REGION = 16


def _flipped(op: Draft, node: Node, shape: Shape) -> Value | None:
    """The same reduction with the opposite `keepdims`, if its result then has this shape."""
    x = node.operand()
    axes, keeps = axes_reduced_by(op, node), not op.get(node, "keepdims")
    result = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes])
    return op.rebuild(node, *node.inputs, keepdims=int(keeps)) if result == shape else None


@pattern(f"{VIEW}(reduction := {any_of(_REDUCING)}(...), ...)")
def fold_view_into_reduction(op: Draft, root: Node, reduction: Node) -> Value | None:
    """view(Reduce(x)) = Reduce(x) with the other keepdims, where the view adds or drops the reduced axes"""
    return _flipped(op, reduction, root.output.shape)


@pattern("(ReduceSum | ReduceMean | ReduceProd | ReduceMax | ReduceMin)(x, ...)", flips_zero=True)
def remove_reduction_of_one(op: Draft, root: Node, x: Value) -> Value | None:
    """Reduce(x) = a view of x, over axes of size 1

    There is nothing to combine, and a view copies no element.
    """
    if any(x.shape[axis] != 1 for axis in axes_reduced_by(op, root)):
        return None
    require_not_dequantized(x)
    return constant_view(op, x, root.output.shape)


@pattern(lambda outline: outline[0] in VIEWS and outline[1] in PURE_ELEMENTWISE, opset=8, stage=Stage.LATE)
def compute_in_final_shape(op: Draft, root: Node) -> Value | None:
    """view(f(view(a), b)) = f(a, view(b)), for any element-wise formula f, where that leaves fewer views"""
    result = root.operand()
    if result.type.values is not None or len(result.uses) > 1:
        return None
    region = list(private_ancestors(root, PURE_ELEMENTWISE, _MAX_REGION))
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
        shape, node = broadcast_in_view(leaf.shape, result.shape, root.output.shape), absorbing.get(leaf)
        is_view = node is not None and node.op in VIEWS
        if node is not None and not is_view and node.graph is root.graph and (flipped := _flipped(op, node, shape)):
            made[leaf] = flipped
            continue
        source = node.inputs[0] if node and is_view and node.inputs[0] else leaf
        made[leaf] = require_view(op, source, shape)
        if made[leaf] is not leaf:
            require_not_dequantized(leaf)
        saved += is_view - (made[leaf] is not source and made[leaf].const is None)
    require(saved > 0, "as many views would stay")
    for node in reversed(region):
        require_same_bits(op, node)
        made[node.output] = op.rebuild(node, *[value and made[value] for value in node.inputs])
    require(made[result].shape == root.output.shape, "the formula alone does not give the shape")
    return made[result]


@pattern(f"{any_of(BROADCASTING - {'Where'})}(left := {VIEW}(a, ...), right := {VIEW}(b, ...), ...)")
def share_view(op: Draft, root: Node, left: Node, right: Node, a: Value, b: Value) -> Value | None:
    """f(view(a), view(b)) = view(f(a, b)), where a and b have one shape"""
    if [left.output, right.output] != root.inputs or left is right or root.output.type.values is not None:
        return None
    require(a.shape == b.shape and left.output.shape == right.output.shape, "the views differ")
    return op.rebuild(left, op.rebuild(root, a, b), *left.inputs[1:])
