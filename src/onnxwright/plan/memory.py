"""Predicts from symbolic shapes how much memory the executor's activations take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxwright.build import GraphBuilder
from onnxwright.dim import Dim, Expr, evaluate
from onnxwright.errors import Declined, ExpressionError, UsageError
from onnxwright.ir import Graph, Node, Type, Value, dtype_of
from onnxwright.plan.liveness import schedule
from onnxwright.shapes import fix_inputs
from onnxwright.shapes.declared import input_types

_STRIDED = frozenset({"ConstantOfShape", "Expand", "Slice", "Split", "Transpose"})
"""Their kernels give views whose elements may not be in order."""
_ALIASES = frozenset({"Dropout", "Identity", "Squeeze", "Unsqueeze"})
_RESHAPES = frozenset({"Flatten", "Reshape"})
"""Their kernels give views of elements that are in order, and copy others."""


class Peak(NamedTuple):
    """The most memory that the activations of a run take at once."""

    bytes: int
    """The size of the tensors that are alive at once. Feeds, weights and scratch space are not counted."""
    tensor: str
    """The tensor that is being computed at the peak."""
    unknown: tuple[str, ...]
    """The tensors that are left out, since their sizes depend on data."""


def predict_peak(builder: GraphBuilder, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> Peak:
    sizes = _input_sizes(builder, dims, shapes)
    builder.refresh_shapes()
    return _peak(builder, builder.graph, sizes)


def _input_sizes(builder: GraphBuilder, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> dict[Dim, int]:
    patch = fix_inputs(builder.model, dims, shapes)
    sizes = {}
    fixed = input_types(builder.graph, patch.header.declarations if patch and patch.header else None)
    for value, known in input_types(builder.graph).items():
        for symbol, size in zip(known.shape or (), fixed[value].shape or ()):
            if isinstance(size, Expr):
                raise UsageError(f"the peak memory depends on dimension {str(size)!r} of {value.name!r}: give its size")
            sizes[symbol] = size
    return sizes


def _peak(builder: GraphBuilder, graph: Graph, sizes: Mapping[Dim, int]) -> Peak:
    buffers: dict[Value | None, Value] = {}
    """Maps each activation to the one that owns its memory, which is another if it is a view."""
    holders: Counter[Value] = Counter()
    held: dict[Value, int] = {}
    strided: set[Value | None] = set()
    varying: set[Value | None] = {*graph.inputs, *(value for value in graph.captures() if value.const is None)}
    peak, at, total, unknown = 0, "", 0, []
    for node, reads, released in schedule(graph.ordered(), graph.outputs):
        if varying.isdisjoint(reads) and not node.bodies:
            continue
        varying.update(outputs := [value for value in node.outputs if value])
        source = node.input(0)
        for value in outputs:
            if _is_view(node, source in strided):
                buffers[value] = buffers.get(source, value)
                if node.op in _STRIDED or source in strided:
                    strided.add(value)
            else:
                buffers[value], size = value, _size(value.type, sizes)
                held[value] = size or 0
                total += held[value]
                unknown += [value.name] * (size is None)
            holders[buffers[value]] += 1
        inner = [_peak(builder, body, sizes) for body in node.bodies if not builder.inference.is_impossible(body)]
        unknown += [name for body in inner for name in body.unknown]
        if (now := total + max((body.bytes for body in inner), default=0)) > peak:
            peak, at = now, outputs[0].name
        for buffer in filter(None, map(buffers.get, released)):
            holders[buffer] -= 1
            if not holders[buffer]:
                total -= held.pop(buffer, 0)
    return Peak(peak, at, tuple(unknown))


def _is_view(node: Node, of_strided: bool) -> bool:
    if node.op == "Cast":
        return bool((source := node.input(0)) and source.type.elem_type == node.attrs.get("to"))
    return node.op in _STRIDED or node.op in _ALIASES or (node.op in _RESHAPES and not of_strided)


def _size(known: Type, sizes: Mapping[Dim, int]) -> int | None:
    if known.shape is None:
        return None
    try:
        size = dtype_of(known.elem_type).itemsize
        for dimension in known.shape:
            size *= max(evaluate(dimension, sizes), 0)
    except (Declined, ExpressionError):
        return None
    return size
