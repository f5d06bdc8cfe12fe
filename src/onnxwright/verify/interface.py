"""Compares what two models declare of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from onnxwright.ir import Graph, Type
from onnxwright.log.steps import describe_type
from onnxwright.shapes.declared import from_proto, input_type


def _declared(graph: Graph) -> Iterator[list[tuple[str, Type]]]:
    yield [(value.name, input_type(value)) for value in graph.inputs]
    yield [(value.name, from_proto(info.type, None)) for value, info in zip(graph.outputs, graph.declared_outputs)]


def interface_difference(source: Graph, result: Graph) -> str:
    """Empty if callers of the one can call the other. The shapes of outputs are left to the runs."""
    for side, wanted, found in zip(("input", "output"), _declared(source), _declared(result)):
        for place, (want, got) in enumerate(zip_longest(wanted, found)):
            if want is None or got is None or want[0] != got[0]:
                names = [repr(entry[0]) if entry else "absent" for entry in (got, want)]
                return f"{side} {place} is {names[0]}, not {names[1]}"
            if _conflict(want[1], got[1]):
                return f"the {side} {want[0]!r} is {describe_type(got[1])}, not {describe_type(want[1])}"
    optional = [{value.name for value in graph.defaults} for graph in (source, result)]
    lost = sorted(optional[0] - optional[1])
    return f"the input {lost[0]!r} has lost its default" if lost else ""


def _conflict(want: Type, got: Type) -> bool:
    if want.kind != got.kind or want.elem_type != got.elem_type:
        return True
    if want.element is not None and got.element is not None:
        return _conflict(want.element, got.element)
    if want.shape is None or got.shape is None:
        return False
    fixed = [(a, b) for a, b in zip(want.shape, got.shape) if isinstance(a, int) and isinstance(b, int)]
    return len(want.shape) != len(got.shape) or any(a != b for a, b in fixed)


def narrowed_sizes(source: Graph, result: Graph) -> dict[tuple[str, int], int]:
    """By input and axis, the sizes that only the result fixes."""
    return {
        (old.name, axis): after
        for old, new in zip(source.inputs, result.inputs)
        for axis, (before, after) in enumerate(zip(input_type(old).shape or (), input_type(new).shape or ()))
        if isinstance(after, int) and not isinstance(before, int)
    }
