"""Removes the copies that `Expand`, `Tile` and `ConstantOfShape` make, where broadcasting does the same for free."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from onnx import TensorProto

from onnxwright.analysis.neighbours import is_integer_division
from onnxwright.analysis.parameters import scalar
from onnxwright.analysis.sensitivity import require_same_bits
from onnxwright.analysis.views import with_rank
from onnxwright.dim import Dim
from onnxwright.ir import Shape
from onnxwright.ops.element_types import NUMBERS
from onnxwright.ops.traits import BROADCASTING, MOVES_DATA, PURE_ELEMENTWISE
from onnxwright.rewrite import Draft, Node, Stage, Value, pattern, require
from onnxwright.rewrite.matcher import Outline
from onnxwright.rewrite.views import constant_view

_FILLS = ("Expand", "ConstantOfShape")
_MAX_DEPTH = 4
_HIDES_ZERO = "an empty result may hide a division by 0"


def _broadcast_to(shapes: Iterable[Shape], full: Shape) -> bool:
    """Whether these shapes together broadcast to all of `full`, given that each of them fits into it."""
    shapes = list(shapes)
    return max(map(len, shapes)) == len(full) and all(
        size == 1 or any(shape[-back:][:1] == (size,) for shape in shapes if len(shape) >= back)
        for back, size in enumerate(reversed(full), 1)
    )


def _repeated_value(op: Draft, node: Node) -> Value:
    """The tensor that an `Expand` or a `ConstantOfShape` repeats."""
    if node.op == "Expand":
        return node.operand()
    fill = node.attrs.get("value")
    return op.constant(np.float32(0) if fill is None else fill.array().reshape(()))


def _uniform(op: Draft, value: Value, depth: int = _MAX_DEPTH) -> Value | None:
    """A scalar constant that all elements of the value equal, if there is one."""
    if (const := value.const) is not None:
        if not const.is_small or 0 in const.shape or const.elem_type not in NUMBERS:
            return None
        flat = const.array().ravel()
        return op.constant(flat[0]) if flat.tobytes() == flat[:1].tobytes() * flat.size else None
    node = value.producer
    if node is None or not depth:
        return None
    if node.op == "ConstantOfShape":
        return _repeated_value(op, node)
    return _uniform(op, node.operand(), depth - 1) if node.op in MOVES_DATA and node.op != "Concat" else None


def _unbroadcast(op: Draft, value: Value) -> Value:
    """A smaller value that broadcasts to this one, or the value itself if there is none."""
    node = value.producer
    if node is None or value.const:
        return value
    if node.op in _FILLS:
        return _repeated_value(op, node)
    if node.op == "Gather" and (table := node.inputs[0]) and table.const and (indices := node.inputs[1]):
        index = _uniform(op, indices)
        if index and op.get(node, "axis") == 0 and table.shape and op.proves_ge(table.shape[0], abs(scalar(index)) + 1):
            return op.Gather(table, index)
    return _uniform(op, value) or value


@pattern("(Expand | Tile)(x, _)")
def remove_expand(op: Draft, root: Node, x: Value) -> Value | None:
    """Expand(x) = x, or a view of it, where no axis grows; likewise Tile"""
    shape = root.output.shape
    return constant_view(op, x, shape) if with_rank(x.shape, len(shape)) == shape else None


@pattern("Tile(x, repeats)", opset=8)
def tile_to_expand(op: Draft, x: Value, repeats: Value) -> Value:
    """Tile(x) = Expand(x), where only axes of size 1 are repeated

    Unlike a `Tile`, an `Expand` can often be left to the broadcasting of the next operator.
    """
    times = repeats.type.values or (None,) * x.rank
    require(all(1 in pair for pair in zip(x.shape, times)), "a longer axis is repeated")
    return op.Expand(x, repeats)


def _constant_target(source: Shape, shape: Shape) -> list[Dim] | None:
    target = [1 if old == new else new for old, new in zip(with_rank(source, len(shape)), shape)]
    return target if all(isinstance(size, int) for size in target) else None


@pattern("Expand(x, target)")
def fix_expand_target(op: Draft, root: Node, x: Value, target: Value) -> Value | None:
    """Expand(x, computed shape) = Expand(x, constant shape), with 1 for each axis that stays as it is

    The nodes that computed the shape in each run can then be removed.
    """
    fixed = None if target.const else _constant_target(x.shape, root.output.shape)
    return None if fixed is None else op.rebuild(root, x, fixed)


@pattern("Expand(inner := (Expand | ConstantOfShape)(...), target)", shared=True)
def merge_expands(op: Draft, root: Node, inner: Node, target: Value) -> Value:
    """Expand(Expand(x)) = Expand(x)"""
    x, shape, sizes = _repeated_value(op, inner), root.output.shape, target.type.values
    if (fixed := _constant_target(x.shape, shape)) is not None:
        return op.rebuild(root, x, fixed)
    require(sizes is not None and _broadcast_to([x.shape, sizes], shape), "each of them makes another axis grow")
    return op.rebuild(root, x, target)


def _reads_repeats(outline: Outline) -> bool:
    return outline[0] in BROADCASTING and any(
        origin in (*_FILLS, "Gather", "Reshape", "Unsqueeze") for origin in outline[1:]
    )


@pattern(_reads_repeats, opset=8)
def broadcast_implicitly(op: Draft, root: Node) -> Value | None:
    """f(Expand(a), b) = f(a, b), where the result keeps its shape

    The operator broadcasts by itself, so the enlarged copy need not be made.
    """
    operands = root.operands
    for index, value in enumerate(operands):
        if (compact := _unbroadcast(op, value)) is not value:
            changed = [*operands[:index], compact, *operands[index + 1 :]]
            if _broadcast_to([operand.shape for operand in changed], root.output.shape):
                require(not (index and is_integer_division(root)) or scalar(compact), _HIDES_ZERO)
                require_same_bits(op, root)
                return op.rebuild(root, *changed)
    return None


@pattern(lambda outline: outline[0] in PURE_ELEMENTWISE and any(origin in _FILLS for origin in outline[1:]))
def expand_last(op: Draft, root: Node) -> Value | None:
    """f(Expand(a), b) = Expand(f(a, b)) for an element-wise f

    f then works on fewer elements, and the next operator may make the `Expand` needless.
    """
    for value in root.operands:
        fill = value.producer
        if fill is not None and fill.op in _FILLS and fill.graph is root.graph and len(value.uses) == 1:
            require(value.shape == root.output.shape, "more would be written out")
            require(not is_integer_division(root), _HIDES_ZERO)
            require(value.elem_type != TensorProto.STRING, "an empty result may hide text that is no number")
            require_same_bits(op, root)
            small = op.rebuild(root, *[_repeated_value(op, fill) if other is value else other for other in root.inputs])
            return op.Expand(small, fill.inputs[-1])
    return None


@pattern("Expand(a, _) @ b", "a @ Expand(b, _)", rounds=True, shared=True)
def broadcast_batches(op: Draft, root: Node, a: Value, b: Value) -> Value:
    """Expand(a) @ b = a @ b, where the Expand only adds batch axes that b has too"""
    for small, full in zip((a, b), root.operands):
        require(small.rank >= 2 and small.shape[-2:] == full.shape[-2:], "a matrix itself grows")
    require(_broadcast_to([a.shape[:-2], b.shape[:-2]], root.output.shape[:-2]), "the result would be smaller")
    return op.rebuild(root, a, b)


def _reads_new_axes(outline: Outline) -> bool:
    return (outline[0] in BROADCASTING or outline[0] == "MatMul") and "Unsqueeze" in outline[1:]


@pattern(_reads_new_axes, opset=8, stage=Stage.LATE)
def remove_leading_axes(op: Draft, root: Node) -> Value | None:
    """f(Unsqueeze(a, 0), b) = f(a, b), where b has at least as many axes, so that broadcasting adds them"""
    for value in root.operands:
        node = value.producer
        if node is not None and node.op == "Unsqueeze" and (a := node.inputs[0]):
            is_leading = value.shape == with_rank(a.shape, value.rank)
            if is_leading and any(other.rank >= value.rank for other in root.inputs if other and other is not value):
                require(root.op != "MatMul" or (a.rank >= 2 and not op.exact), "it would be another kind of product")
                return op.rebuild(root, *[a if other is value else other for other in root.inputs])
    return None
