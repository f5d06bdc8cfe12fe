"""Chooses which tensors are the model's inputs and outputs, and which ones no rule may change."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from types import EllipsisType
from typing import TypeAlias

from onnx import ValueInfoProto, helper

from onnxwright.analysis.slices import Cut
from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import BuildError, ShapeError, UsageError
from onnxwright.ir import Header, Patch, Value, copy_of
from onnxwright.ops.spelling import END
from onnxwright.rewrite import Draft
from onnxwright.rewrite.views import sliced
from onnxwright.rules.cleanup.constants import RemoveUnusedNodes
from onnxwright.serde import type_proto

Index: TypeAlias = tuple[int | slice | EllipsisType, ...]

OTHER_OUTPUTS = "..."

_NUMBER = r"([+-]?[0-9]{1,18})"
_SLICE = re.compile(rf"{_NUMBER}?:{_NUMBER}?(?::([1-9][0-9]{{0,17}})?)?")


def keep(builder: GraphBuilder, names: Sequence[str]) -> None:
    """Protects these tensors, the nodes that compute them, and these nodes from all rules."""
    nodes = {node.name: node for node in builder.graph.all_nodes() if node.name}
    values = builder.model.values
    kept: list[Value] = []
    for name in names:
        if name not in values and name not in nodes:
            raise UsageError(f"cannot keep {name!r}: no node or tensor has that name{suggest(name, [*nodes, *values])}")
        kept += [values[name]] if name in values else []
        kept += filter(None, nodes[name].outputs if name in nodes else ())
    builder.commit(Patch("Keep", builder.graph, {}, header=Header(kept=kept)))


def freeze(builder: GraphBuilder) -> None:
    """Inputs with a default become constants, except those that training or a quantization annotation refers to."""
    graph = builder.graph
    defaults = {value: tensor for value, tensor in graph.defaults.items() if not builder.model.is_kept(value)}
    if constants := {value: Value(value.name, graph, tensor) for value, tensor in defaults.items()}:
        inputs = [value for value in graph.inputs if value not in constants]
        builder.commit(Patch("Freeze", graph, constants, header=Header(inputs=inputs)))


def read_output(text: str, tensors: Container[str]) -> tuple[str, Index]:
    """Splits `name[:,-1:]` into a name and an index. A text that is itself the name of a tensor is never split."""
    name, _, items = str(text).rpartition("[")
    if text in tensors or not (name and items.endswith("]")):
        return text, ()
    index: list[int | slice | EllipsisType] = []
    for item in items[:-1].replace(" ", "").split(","):
        if bounds := _SLICE.fullmatch(item):
            index.append(slice(*[None if bound is None else int(bound) for bound in bounds.groups()]))
        elif re.fullmatch(_NUMBER, item):
            index.append(int(item))
        elif item == "..." and ... not in index:
            index.append(...)
        else:
            raise UsageError(f"cannot read {item!r} in {text!r}: give an index, or start:stop:step with a step above 0")
    return name, tuple(index)


def wanted_outputs(builder: GraphBuilder, texts: Sequence[str]) -> dict[str, tuple[str, Index]]:
    """Maps the name of each output that the texts ask for to a tensor's name and an index into that tensor.

    With `...` among the texts, the present outputs stay where they are, and a slice of one takes its place.
    """
    values = builder.model.values
    keeps_others = OTHER_OUTPUTS in texts and OTHER_OUTPUTS not in values
    asked = {text: read_output(text, values) for text in texts if not (keeps_others and text == OTHER_OUTPUTS)}
    tensors = [name for name, _ in asked.values()]
    wanted: dict[str, tuple[str, Index]] = {v.name: (v.name, ()) for v in builder.graph.outputs if keeps_others}
    for text, (name, index) in asked.items():
        takes_name = tensors.count(name) == 1 and _tensor(builder, name, "cut at") not in builder.graph.inputs
        wanted[name if takes_name else text] = name, index
    return wanted


def cut(builder: GraphBuilder, start_at: Sequence[str], outputs: Sequence[str]) -> None:
    """Make some tensors inputs, and others the outputs. The present inputs stay."""
    graph = builder.graph
    starts = [_tensor(builder, name, "start at") for name in dict.fromkeys(start_at)]
    inputs = {old: Value(old.name, graph) for old in starts if old not in graph.inputs}
    for old, new in inputs.items():
        new.declared = _declaration(builder, old, old.name)
    if outputs:
        _select_outputs(builder, outputs)
    for old, new in inputs.items():
        if not (old.alive and old.uses):
            raise UsageError(f"cannot start at {new.name!r}: no output depends on it")
        if any(output.name == new.name for output in graph.outputs) or builder.model.is_kept(old):
            raise UsageError(f"cannot start at {new.name!r}: it is an output, or an annotation refers to it")
    if inputs:
        builder.commit(Patch("StartAt", graph, inputs, header=Header(inputs=[*graph.inputs, *inputs.values()])))


def drop_unused_inputs(builder: GraphBuilder, spared: Container[str]) -> None:
    graph = builder.graph
    RemoveUnusedNodes().run(builder)
    inputs = [value for value in graph.inputs if value.uses or value.name in spared or value in graph.sparse]
    if len(inputs) < len(graph.inputs):
        builder.commit(Patch("DropUnusedInputs", graph, {}, header=Header(inputs=inputs)))


def _select_outputs(builder: GraphBuilder, texts: Sequence[str]) -> None:
    graph = builder.graph
    present = dict(zip(graph.outputs, graph.declared_outputs))
    outputs = []
    for label, (name, index) in wanted_outputs(builder, texts).items():
        value = _tensor(builder, name, "cut at")
        if index:
            value = _indexed(builder, value, index)
        outputs.append((value, present[value] if value in present else _declaration(builder, value, label)))
    builder.commit(Patch("SelectOutputs", graph, {}, header=Header(outputs=outputs)))


def _indexed(builder: GraphBuilder, value: Value, index: Index) -> Value:
    """What NumPy makes of `value[index]`, as a value of its own."""
    builder.refresh_shapes()
    op, shape, problem = Draft.of(builder), value.type.shape, f"cannot take that slice of {value.name!r}"
    leading = index.index(...) if ... in index else len(index)
    items = dict(enumerate(index[:leading])) | {-axis: item for axis, item in enumerate(index[:leading:-1], 1)}
    if shape is not None:
        if len(items) > len(shape):
            raise UsageError(f"{problem}: it has only {len(shape)} axes")
        items = {axis % len(shape): item for axis, item in items.items()}
    cuts = {
        axis: Cut(item.start or 0, END if item.stop is None else item.stop, item.step or 1)
        for axis, item in items.items()
        if isinstance(item, slice) and item != slice(None)
    }
    try:
        part = sliced(op, value, cuts)
        # A `Gather` removes its axis, so the axes whose numbers that would change are indexed first.
        for axis in sorted(items, key=abs, reverse=True):
            if isinstance(position := items[axis], int):
                if shape and isinstance(size := shape[axis], int) and not -size <= position < size:
                    raise UsageError(f"{problem}: axis {axis} has the size {size}, and no index {position}")
                part = op.Gather(part, position, axis=axis)
    except (BuildError, ShapeError) as error:
        raise UsageError(f"{problem}: {error}") from None
    return copy_of(part) if part is value or part.const else part


def _tensor(builder: GraphBuilder, name: str, purpose: str) -> Value:
    value = builder.model.values.get(name)
    if value is None or value.graph is not builder.graph:
        raise UsageError(f"the main graph has no tensor {name!r} to {purpose}{suggest(name, builder.model.values)}")
    return value


def _declaration(builder: GraphBuilder, value: Value, name: str) -> ValueInfoProto:
    builder.refresh_shapes()
    if value.type.shape is None and value.declared is not None:
        return helper.make_value_info(name, value.declared.type)
    if not value.type.elem_type and value.type.element is None:
        raise UsageError(f"cannot cut at {name!r}: its type is not known")
    return helper.make_value_info(name, type_proto(value.type))
