"""Local rules for transposes next to transposes, views and products. `ChooseAxisOrder` treats whole regions."""

from __future__ import annotations

from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias

from onnxwright.analysis.neighbours import is_dequantized
from onnxwright.ir import Shape
from onnxwright.ops.shuffles import Perm, Shuffle, inverse, moves_data, perm_of, permuted
from onnxwright.ops.traits import VIEWS, any_of
from onnxwright.rewrite import Declined, Draft, Ints, Node, Value, pattern, require
from onnxwright.rewrite.views import constant_view, runtime_view

_MOVE = any_of({"Transpose", *VIEWS})
_LONGEST_CHAIN = 6
_HIGHEST_RANK = 6
"""A new transpose may have more axes than those it replaces, but no more than this, where some runtimes stop."""

_Move: TypeAlias = tuple[Shape, Perm]
"""A transpose, with the shape of its operand."""
_Cost: TypeAlias = tuple[int, int]
"""The number of transposes, and the number of all nodes."""


@pattern("Transpose(Transpose(x, perm=p), perm=q)", shared=True)
def merge_transposes(op: Draft, x: Value, p: Ints, q: Ints) -> Value:
    """Transpose(Transpose(x, p), q) = Transpose(x, p[q])

    The elements are then copied once. The inner transpose is removed when nothing else reads it.
    """
    return op.Transpose(x, perm=[p[axis] for axis in q])


@pattern("Transpose(x, ...)")
def remove_transpose(op: Draft, root: Node, x: Value) -> Value | None:
    """Transpose(x) = x where no axis moves, and a view of x where only axes of size 1 do

    A transpose copies every element, and a view copies none.
    """
    return None if moves_data(*_move_of(root)) else _view(op, x, root.output.shape)


@pattern(f"{_MOVE}(inner := {_MOVE}(_, ...), ...)", shared=True)
def shorten_transpose_chain(op: Draft, root: Node) -> Value | None:
    """A chain of transposes and views = at most a view, a transpose and a view"""
    chain = _chain_to(root)
    moves = tuple([_move_of(node) for node in chain if node.op == "Transpose"])
    while moves and len(chain) > 1:
        first, x = chain[0], chain[0].inputs[0]
        is_move = first.op == "Transpose"
        stays = len(first.output.uses) > 1  # Only the first node may have other readers.
        before = len(moves) - (stays and is_move), len(chain) - stays
        if x is not None and x.type.shape is not None:
            for cost, form in _forms(x.type.shape, moves, root.output.shape):
                if cost < before and cost[1] <= before[1] and (result := _build(op, x, form, chain)):
                    return result
        chain, moves = chain[1:], moves[is_move:]
    return None


def _chain_to(last: Node) -> list[Node]:
    chain = [last]
    while len(chain) < _LONGEST_CHAIN and (len(chain) == 1 or len(chain[-1].output.uses) == 1):
        source = chain[-1].inputs[0]
        node = source.producer if source else None
        if node is None or not (node.op == "Transpose" or node.op in VIEWS):
            break
        chain.append(node)
    return chain[::-1]


def _move_of(node: Node) -> _Move:
    shape = node.operand().shape
    return shape, perm_of(node, len(shape))


@lru_cache(maxsize=4096)
def _forms(source: Shape, steps: tuple[_Move, ...], target: Shape) -> list[tuple[_Cost, _Move | None]]:
    """The single transposes that do the work of all the steps, cheapest first. None stands for no transpose."""
    shuffle: Shuffle | None = Shuffle.none(source)
    for step in steps:
        shuffle = shuffle and shuffle.then(*step)
    if shuffle is None:
        return []
    if len(shuffle.perm) <= 1:
        return [((0, int(source != target)), None)]
    forms: list[_Move] = []
    for shape in (source, *[shape for shape, _ in steps]):
        if perm := shuffle.as_transpose(shape, target):
            forms.append((shape, perm))
    if perm := shuffle.undone().as_transpose(target, source):
        forms.append((permuted(target, perm), inverse(perm)))
    if len(shuffle.perm) <= max(_HIGHEST_RANK, *[len(perm) for _, perm in steps]):
        forms.append(shuffle)
    costs = [(1, 1 + (shape != source) + (permuted(shape, perm) != target)) for shape, perm in forms]
    return sorted(zip(costs, forms), key=itemgetter(0))


def _build(op: Draft, x: Value, form: _Move | None, chain: list[Node]) -> Value | None:
    if form is not None:
        operand = _view(op, x, form[0], *chain)
        if operand is None:
            return None
        x = op.Transpose(operand, perm=form[1])
    return _view(op, x, chain[-1].output.shape, *chain)


def _view(op: Draft, x: Value, shape: Shape, *nearby: Node) -> Value | None:
    """`x` in this shape by at most one node, whose target is a constant or is taken from a `Reshape` nearby."""
    if viewed := constant_view(op, x, shape):
        return viewed
    for node in nearby:
        target = node.input(1) if node.op == "Reshape" else None
        if target is not None and target.type.values == shape:
            try:
                return runtime_view(op, x, shape, target)
            except Declined:
                break
    return None


def _untransposed(op: Draft, matrix: Value) -> Value | None:
    """The matrix of which this one is the transpose."""
    node = matrix.producer
    return node.inputs[0] if node and node.op == "Transpose" and op.get(node, "perm") == (1, 0) else None


@pattern("(Gemm | MatMul)(Transpose(_, ...), _, ...) | (Gemm | MatMul)(_, Transpose(_, ...), ...)", rounds=True)
def transpose_to_gemm_flag(op: Draft, root: Node) -> Value | None:
    """Transpose(a) @ b = Gemm(a, b, transA=1), and the same for b"""
    a, b, *bias = root.operands
    left, right = _untransposed(op, a), _untransposed(op, b)
    if a.rank != 2 or b.rank != 2 or not (left or right):
        return None
    flip_a = int(bool(root.attrs.get("transA")) != bool(left)) or None
    flip_b = int(bool(root.attrs.get("transB")) != bool(right)) or None
    if root.op == "Gemm":
        return op.rebuild(root, left or a, right or b, *bias, transA=flip_a, transB=flip_b)
    require(op.opset >= 11, "Gemm needs a bias in this opset")
    require(not (is_dequantized(left or a) or is_dequantized(right or b)), "the product is quantized")
    return op.Gemm(left or a, right or b, transA=flip_a, transB=flip_b)
