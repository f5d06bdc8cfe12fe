"""Changes the layout of a model's inputs and outputs. The transposes that this adds cancel with the model's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from onnx import ValueInfoProto

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.ir import Header, Node, Patch, Value, attributes
from onnxwright.ops.axes import axes_of
from onnxwright.ops.shuffles import Perm, inverse, perm_of
from onnxwright.ops.traits import CHANNELS_FIRST, KEEPS_AXES

_Trace: TypeAlias = tuple[int | None, ...]
"""For each axis of an inner value, the axis of the model's input or output that it corresponds to."""


def set_layouts(builder: GraphBuilder, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """Each layout is `"TO"`, where the graph shows the present one, or `"FROM:TO"`."""
    builder.refresh_shapes()
    graph = builder.graph
    taken = dict(_changes(builder, "input", graph.inputs, inputs))
    given = dict(_changes(builder, "output", graph.outputs, outputs))
    if given:
        results = {value: _transposed(value, perm) for value, perm in given.items()}
        declared = [
            (results.get(value, value), _redeclared(old, given.get(value, ())))
            for value, old in zip(graph.outputs, graph.declared_outputs)
        ]
        for value, (_, declaration) in zip(graph.outputs, declared):
            declaration.name = value.name
        builder.commit(Patch("SetOutputLayouts", graph, {}, header=Header(outputs=declared)))
    if taken:
        new = {old: Value(old.name, graph) for old in taken}
        for old, value in new.items():
            assert old.declared is not None
            value.declared = _redeclared(old.declared, taken[old])
        redirects = {old: _transposed(value, inverse(taken[old])) for old, value in new.items()}
        header = Header(inputs=[new.get(value, value) for value in graph.inputs])
        builder.commit(Patch("SetInputLayouts", graph, redirects, header=header))


def _changes(
    builder: GraphBuilder, kind: str, values: list[Value], layouts: Mapping[str, str]
) -> Iterator[tuple[Value, Perm]]:
    if not isinstance(layouts, Mapping):
        raise UsageError(f"{kind}_layouts takes a dictionary such as {{'image': 'NCHW'}}, not {layouts!r}")
    by_name = {value.name: value for value in values}
    for name, text in layouts.items():
        if name not in by_name:
            raise UsageError(f"the model has no {kind} {name!r}{suggest(name, by_name)}")
        value, (present, wanted) = by_name[name], _parse(name, text)
        if value.type.kind != "tensor":
            raise UsageError(f"the {kind} {name!r} is no tensor, so it has no layout")
        if value.type.shape is not None and value.rank != len(wanted):
            raise UsageError(f"the {kind} {name!r} has rank {value.rank}, but {wanted} has {len(wanted)} letters")
        present = present or _present_layout(builder, value, wanted, forward=kind == "input")
        if present is None:
            example = {"NCHW": "NHWC", "NHWC": "NCHW"}.get(wanted, "FROM")
            raise UsageError(
                f"the graph does not show the present layout of the {kind} {name!r}: "
                f"give it first, as in {name}={example}:{wanted}"
            )
        if present == wanted:
            continue
        if value.is_output and value in builder.graph.inputs:
            raise UsageError(f"{name!r} is both an input and an output, so its layout cannot change")
        if value in builder.graph.defaults:
            raise UsageError(f"the input {name!r} has a default value, so its layout cannot change")
        yield value, tuple(map(present.index, wanted))


def _parse(name: str, text: str) -> tuple[str | None, str]:
    parts = text.upper().split(":") if isinstance(text, str) else []
    if len(parts) not in (1, 2) or not all(part.isalpha() and len(set(part)) == len(part) for part in parts):
        raise UsageError(f"{text!r} is no layout for {name!r}: give a letter for each axis, as in NCHW or NHWC:NCHW")
    if sorted(parts[0]) != sorted(parts[-1]):
        raise UsageError(f"the layouts {parts[0]} and {parts[-1]} of {name!r} must have the same letters")
    return parts[0] if len(parts) == 2 else None, parts[-1]


def _transposed(value: Value, perm: Perm) -> Value:
    return Node(value.graph, "Transpose", [value], [Value("Transpose", value.graph)], attributes({"perm": perm})).output


def _redeclared(declared: ValueInfoProto, perm: Perm) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(declared)
    sizes = declared.type.tensor_type.shape.dim
    if perm and len(sizes) == len(perm):
        del copy.type.tensor_type.shape.dim[:]
        copy.type.tensor_type.shape.dim.extend(sizes[axis] for axis in perm)
    return copy


def _present_layout(builder: GraphBuilder, border: Value, letters: str, forward: bool) -> str | None:
    """The layout that the nearest convolutions and pools imply for an input or output, if they all agree."""
    if border.type.shape is None:
        return None
    found: set[str | None] = set()
    long = {axis for axis, size in enumerate(border.shape) if size != 1}
    queue: list[tuple[Value, _Trace]] = [(border, tuple(range(border.rank)))]
    traces = {border: queue[0][1]}
    for value, trace in queue:
        for node in list(value.uses) if forward else filter(None, [value.producer]):
            if node.op in CHANNELS_FIRST:
                if not forward or node.inputs[0] is value:
                    found.add(_spell(trace, letters, long))
                continue
            for other, carried in _follow(node, value, trace, forward, builder.model.opset):
                if len(long.difference(carried)) > 1 or all(axis is None for axis in carried):
                    continue
                if other not in traces:
                    traces[other] = carried
                    queue.append((other, carried))
                elif any(None not in pair and pair[0] != pair[1] for pair in zip(traces[other], carried)):
                    return None
    return found.pop() if len(found) == 1 else None


def _follow(node: Node, value: Value, trace: _Trace, forward: bool, opset: int) -> Iterator[tuple[Value, _Trace]]:
    """The values on the node's other side, with their traces."""
    axes = axes_of(node, opset)
    if axes is None and node.op != "Transpose" and node.op not in KEEPS_AXES:
        return
    operands = node.inputs[: axes.operands if axes else 1]
    if forward and value not in operands:
        return
    for other in node.outputs[: None if axes else 1] if forward else operands:
        if other is None or other.const is not None or not other.type.shape:
            continue
        if node.op == "Transpose":
            perm = perm_of(node, len(trace))
            yield other, tuple([trace[axis] for axis in (perm if forward else inverse(perm))])
        elif axes and axes.links:
            here, there = axes.links if forward else axes.links[::-1]
            carried = [trace[here.index(labels)] if labels and labels in here else None for labels in there]
            if value.shape[0] == other.shape[0] == 1 and other.rank == value.rank:  # A batch of one stays in front.
                carried[0] = trace[0]
            yield other, tuple(carried)
        elif other.rank >= len(trace):
            yield other, (*[None] * (other.rank - len(trace)), *trace)


def _spell(trace: _Trace, letters: str, long: set[int]) -> str | None:
    """The letters of an input's or output's layout, given the trace of a tensor of [batch, channels, D, H, W].

    Only the `long` axes need to be told apart, since the others have size 1.
    """
    spatial = sorted(set(letters) - {"N", "C"})
    if len(spatial) != len(trace) - 2 or not (len(spatial) == 1 or set(spatial) <= set("DHW")):
        return None
    named = {axis: letter for axis, letter in zip(trace, ["N", "C", *spatial]) if axis is not None}
    unnamed = [letter for letter in ("N", *spatial, "C") if letter in letters and letter not in named.values()]
    if (len(unnamed) > 1 and not long.issubset(named)) or len(named) + len(unnamed) != len(letters):
        return None
    layout = "".join(named.get(axis) or unnamed.pop(0) for axis in range(len(letters)))
    # Where the model swaps the sides of an image, nothing says which is its height.
    return layout if [letter for letter in layout if letter in spatial] == spatial else None
