"""Compares what two models declare of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from onnx import ValueInfoProto

from onnxwright.ir import Graph, Type
from onnxwright.log.steps import describe_type
from onnxwright.shapes.declared import default_shape, from_proto, input_types


def _declared(graph: Graph) -> Iterator[list[tuple[str, Type]]]:
    yield [(value.name, known) for value, known in input_types(graph).items()]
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
    optional = [{each.name for each in graph.inputs if default_shape(each) is not None} for graph in (source, result)]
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


def narrowed_input(source: Graph, result: Graph) -> str:
    """Empty if the result takes each size that the source takes."""
    for (old, want), got in zip(input_types(source).items(), input_types(result).values()):
        if any(isinstance(b, int) and not isinstance(a, int) for a, b in zip(want.shape or (), got.shape or ())):
            return f"the input {old.name!r} is {describe_type(got)}, not {describe_type(want)}"
    return ""


def false_declaration(source: Graph, result: Graph, outputs: Mapping[str, Any]) -> str:
    """Empty if the outputs have the shapes that the result declares, wherever they have those of the source."""
    for value, old, new in zip(source.outputs, source.declared_outputs, result.declared_outputs):
        declared, real = _sizes(new), getattr(outputs[value.name], "shape", None)
        if declared is None or real is None or not _fits(_sizes(old), real) or _fits(declared, real):
            continue
        shown = ",".join(str(size or "?") for size in declared)
        return f"the output {value.name!r} is declared with the shape [{shown}], but has {list(real)}"
    return ""


def _sizes(info: ValueInfoProto) -> list[int] | None:
    """An open one is 0."""
    tensor = info.type.tensor_type
    return [max(dim.dim_value, 0) for dim in tensor.shape.dim] if tensor.HasField("shape") else None


def _fits(declared: list[int] | None, real: tuple[int, ...]) -> bool:
    return declared is None or (len(declared) == len(real) and all(a in (0, b) for a, b in zip(declared, real)))
