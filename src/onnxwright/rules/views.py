"""Views: `Reshape`, `Flatten`, `Squeeze` and `Unsqueeze` only give the same elements another shape."""

from __future__ import annotations

from onnxwright.analysis.views import computed_target
from onnxwright.ops.traits import VIEWS, any_of
from onnxwright.rewrite import Draft, Ints, Node, Value, pattern, require
from onnxwright.rewrite.views import constant_target, constant_view, require_view, runtime_view

VIEW = any_of(VIEWS)
"""Matches any view."""


@pattern(f"{VIEW}(x, ...)")
def remove_view(op: Draft, root: Node, x: Value) -> Value | None:
    """view(x) = x, where the shape stays"""
    return x if x.type.shape is not None and x.type.shape == root.output.type.shape else None


@pattern(f"{VIEW}(inner := {VIEW}(x, ...), ...)", shared=True)
def merge_views(op: Draft, root: Node, inner: Value, x: Value) -> Value:
    """view(view(x)) = view(x)

    Only the last shape matters. The inner view is removed when nothing else reads it.
    """
    shape = root.output.shape
    if merged := constant_view(op, x, shape):
        return merged
    if target := computed_target(root):
        return runtime_view(op, x, shape, target)
    # Computing the new target takes a node, but all layers share it, and the old targets may become unused.
    assert inner.producer is not None
    old_targets = [node.inputs[1] for node in (root, inner.producer) if node.op == "Reshape"]
    require(len(inner.uses) == 1 and any(v and v.const is None for v in old_targets), "it would need sizes at run time")
    return op.view(x, shape)


@pattern("(Squeeze | Unsqueeze)(x, axes=axes)")
def count_axes_from_front(op: Draft, root: Node, x: Value, axes: Ints) -> Value | None:
    """Unsqueeze(x, axes=[-1]) = Unsqueeze(x, axes=[rank]) before opset 11; likewise Squeeze

    Old exporters wrote negative axes, which runtimes accept. ONNX's checker ignores them, and then rejects the model's
    correct shapes.
    """
    return op.rebuild(root, x, axes=axes) if op.opset < 11 and axes != root.attrs["axes"] else None


@pattern("Reshape(x, target, ...)")
def fix_reshape_target(op: Draft, root: Node, x: Value, target: Value) -> Value | None:
    """Reshape(x, computed) = a view with constant parameters, in which 0 copies a size and -1 stands for the rest

    The shape is then no longer computed in each run, and the nodes that computed it go with their last reader.
    """
    if target.const is not None:
        return None
    shape = root.output.shape
    if (fixed := constant_target(op, x.type.shape or (), shape)) is not None:
        return op.rebuild(root, x, fixed, allowzero=None)
    return require_view(op, x, shape)
