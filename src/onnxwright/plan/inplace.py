"""Runs the parts of a fused node in the one buffer that holds its result.

The parts form a tree of fillers, each of which can tell the shape of its result and write it into a buffer that it is
given. The tree follows from the parts alone, so the name of a fused node promises nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxwright.ir import Array, Node, Value
from onnxwright.ops.families.convolution import BUFFER_ELEMENTS, MIN_COLUMNS
from onnxwright.ops.families.windows import windows
from onnxwright.ops.kernels import Bound, along, axis_of, bind

Arguments: TypeAlias = list[Any]
"""The arguments of the fused node, followed by the inner values that are slices of its result."""
Sizes: TypeAlias = tuple[int, ...]


class _Filler(NamedTuple):
    shape: Callable[[Arguments], Sizes]
    fill: Callable[[Arguments, Array], object]


class _NoFiller(Exception):
    """The parts must run one by one."""


def is_pointwise(conv: Node) -> bool:
    """Whether a `Conv` multiplies the channels at each position by one matrix."""
    weights, attrs = conv.input(1), conv.attrs
    shape = weights and (weights.const.shape if weights.const else weights.type.shape)
    if shape is None or attrs.get("group", 1) != 1 or any(attrs.get("pads", ())):
        return False
    return all(size == 1 for size in (*shape[2:], *attrs.get("strides", ())))


def bind_in_place(call: Node, result: Value, opset: int) -> Bound | None:
    """The kernel for a call whose parts compute `result`, or None where its parts cannot share a buffer."""
    tree = _Tree(call, opset)
    try:
        shape, fill = tree.filler(result)
    except _NoFiller:
        return None
    room = [None] * (tree.size - len(call.inputs))

    def fused(*arguments: Array) -> tuple[Array]:
        given = [*arguments, *room]
        out = np.empty(shape(given), arguments[0].dtype)  # These operators have one type throughout.
        fill(given, out)
        return (out,)

    return fused


class _Tree:
    def __init__(self, call: Node, opset: int) -> None:
        self._places = {value: place for place, value in enumerate(call.inputs)}
        self._opset = opset
        self.size = len(call.inputs)

    def share(self, value: Value | None) -> int:
        """Adds a place among the arguments for an inner value, from which fillers that are made later read it."""
        self._places.setdefault(value, self.size)
        self.size += 1
        return self.size - 1

    def filler(self, value: Value | None) -> _Filler:
        if value in self._places:
            place = self._places[value]
            return _Filler(lambda given: given[place].shape, lambda given, out: np.copyto(out, given[place], "no"))
        node = value.producer if value else None
        if node is None or node.op not in _FILLERS:
            raise _NoFiller
        return _FILLERS[node.op](self, node)

    def inner(self, value: Value | None, op: str) -> Node | None:
        """The part that computes a value, if it is of that operator."""
        node = value.producer if value and value not in self._places else None
        return node if node and node.op == op else None

    def places(self, values: Sequence[Value | None]) -> list[int]:
        """The indices of these values among the fused node's arguments."""
        if not all(value in self._places for value in values if value):
            raise _NoFiller
        return [self._places[value] for value in values if value]

    def kernel(self, node: Node) -> Bound:
        kernel = bind(node.op, node.attrs, self._opset, quiet=False)
        if kernel is None:
            raise _NoFiller
        return kernel


def _convolution(tree: _Tree, node: Node) -> _Filler:
    first = tree.inner(node.inputs[0], "Conv")
    if first is not None and is_pointwise(first) and is_pointwise(node):
        return _pair(tree, first, node)
    conv, places = tree.kernel(node), tree.places(node.inputs)
    geometry = node.attrs.get("auto_pad", "NOTSET"), *map(node.attrs.get, ("pads", "strides", "dilations"))

    def shape(given: Arguments) -> Sizes:
        x, w = given[places[0]], given[places[1]]
        return len(x), len(w), *[axis.count for axis in windows(x.shape[2:], w.shape[2:], *geometry)]

    return _Filler(shape, lambda given, out: conv(*[given[place] for place in places], out=out))


def _pair(tree: _Tree, first: Node, second: Node) -> _Filler:
    """Runs two pointwise convolutions a few rows at a time, so that the tensor between them is never whole."""
    (source, *early), late = tree.places(first.inputs), tree.places(second.inputs[1:])
    before, after = tree.kernel(first), tree.kernel(second)

    def shape(given: Arguments) -> Sizes:
        return len(given[source]), len(given[late[0]]), *given[source].shape[2:]

    def fill(given: Arguments, out: Array) -> None:
        columns = max(BUFFER_ELEMENTS // max(len(given[early[0]]), 1), MIN_COLUMNS)
        rows = -(-columns // max(prod(out.shape[3:]), 1))
        for image, start in product(range(len(out)), range(0, out.shape[2], rows)):
            strip = np.s_[image : image + 1, :, start : start + rows]
            (middle,) = before(given[source][strip], *[given[place] for place in early])
            after(middle, *[given[place] for place in late], out=out[strip])

    return _Filler(shape, fill)


def _activation(tree: _Tree, node: Node) -> _Filler:
    source, activate, slopes = tree.filler(node.inputs[0]), tree.kernel(node), tree.places(node.inputs[1:])

    def fill(given: Arguments, out: Array) -> None:
        source.fill(given, out)
        activate(out, *[given[place] for place in slopes], out=out)

    return _Filler(source.shape, fill)


def _mul_add(tree: _Tree, node: Node) -> _Filler:
    scaled, term = node.inputs if tree.inner(node.inputs[0], "Mul") else reversed(node.inputs)
    mul = tree.inner(scaled, "Mul")
    if mul is None:
        raise _NoFiller
    a, b, c = tree.places([*mul.inputs, term])
    return _Filler(
        lambda given: np.broadcast(given[a], given[b], given[c]).shape,
        lambda given, out: np.add(np.multiply(given[a], given[b], out=out), given[c], out=out),
    )


def _concatenation(tree: _Tree, node: Node) -> _Filler:
    """An inner `Concat` is filled first, so that a convolution can read it where it lies."""
    order = sorted(enumerate(node.inputs), key=lambda item: tree.inner(item[1], "Concat") is None)
    pieces = [(index, tree.filler(value), tree.share(value)) for index, value in order]

    def shapes(given: Arguments) -> list[Sizes]:
        found = {}
        for index, piece, place in pieces:
            found[index] = piece.shape(given)
            given[place] = np.broadcast_to(0, found[index])
        return [found[index] for index in range(len(pieces))]

    def shape(given: Arguments) -> Sizes:
        first, *_ = each = shapes(given)
        axis = axis_of(node.attrs["axis"], len(first))
        if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in each}) > 1:
            raise ValueError(f"the shapes {each} cannot be joined on axis {axis}")
        return *first[:axis], sum(shape[axis] for shape in each), *first[axis + 1 :]

    def fill(given: Arguments, out: Array) -> None:
        axis = axis_of(node.attrs["axis"], out.ndim)
        ends = [0, *accumulate(shape[axis] for shape in shapes(given))]
        for index, piece, place in pieces:
            given[place] = out[along(axis, slice(ends[index], ends[index + 1]))]
            piece.fill(given, given[place])

    return _Filler(shape, fill)


_FILLERS: dict[str, Callable[[_Tree, Node], _Filler]] = {
    "Add": _mul_add,
    "Concat": _concatenation,
    "Conv": _convolution,
    "LeakyRelu": _activation,
    "PRelu": _activation,
}
