"""Shape inference as users call it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from onnx import GraphProto, ModelProto, TypeProto

from onnxwright import dim
from onnxwright.dim import Dim
from onnxwright.errors import ExpressionError, ShapeError, UsageError
from onnxwright.ir import Graph, Model, Shape, Type, commit
from onnxwright.ops.registry import ShapeRule
from onnxwright.serde import load, type_proto
from onnxwright.serde.types import dimension_names, is_statable
from onnxwright.shapes.inference import Inference
from onnxwright.shapes.inputs import fix_inputs


class ShapeInference:
    """The element type and the symbolic shape of each tensor of a model.

    >>> inference = ShapeInference()
    >>> inference.run_model("model.onnx")
    >>> inference.get_shape("logits")
    ('batch', 'past+new', 49152)
    >>> inference.evaluate_shape("logits", {"batch": 1, "past": 5, "new": 2})
    (1, 7, 49152)
    """

    def __init__(self) -> None:
        self._rules: dict[str, ShapeRule] = {}
        self._model: Model | None = None

    def register(self, domain: str, op_type: str, rule: ShapeRule) -> None:
        """Use `rule` for an operator in later runs. It takes a `Call`, and returns a type for each output."""
        self._rules[f"{domain}::{op_type}" if domain not in ("", "ai.onnx") else op_type] = rule

    def run_model(
        self,
        model: ModelProto | str | PathLike[str],
        *,
        dims: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        assume: Iterable[str] | None = None,
    ) -> None:
        """Infer a model, which is not changed. Its weights are not read."""
        self._model = None
        loaded = load(model)
        if patch := fix_inputs(loaded, dims, shapes, assume):
            commit(loaded, patch)
        Inference(loaded, dict(self._rules)).run()
        self._model = loaded

    @property
    def model(self) -> Model:
        """The model of the last run, with its inputs fixed and a type on each value."""
        if self._model is None:
            raise UsageError("call run_model first")
        return self._model

    def type_of(self, name: str) -> Type:
        """All that is known of a value."""
        value = self.model.values.get(name)
        if value is None:
            raise UsageError(f"the model has no value named {name!r}")
        return value.type

    def get_type(self, name: str) -> int:
        """The element type, as a `TensorProto` data type."""
        if not (elem_type := self.type_of(name).elem_type):
            raise ShapeError(f"the element type of {name!r} is unknown")
        return elem_type

    def get_rank(self, name: str) -> int:
        return len(self.get_expressions(name))

    def get_shape(self, name: str) -> tuple[int | str, ...]:
        """The shape, with each symbolic size as text."""
        return tuple(size if isinstance(size, int) else str(size) for size in self.get_expressions(name))

    def get_expressions(self, name: str) -> Shape:
        """The shape, with each symbolic size as an expression of `onnxwright.dim`."""
        known = self.type_of(name)
        if known.shape is None:
            is_tensor = known.kind in ("tensor", "other")
            raise ShapeError(f"the rank of {name!r} is unknown" if is_tensor else f"{name!r} is no tensor")
        return known.shape

    def evaluate_shape(self, name: str, dimensions: Mapping[str, int]) -> tuple[int, ...]:
        """The shape for given input sizes. An unnamed input dimension goes by its place, as in `image[2]`."""
        try:
            return tuple(_evaluate(size, dimensions) for size in self.get_expressions(name))
        except ExpressionError as error:
            raise ShapeError(f"cannot evaluate the shape of {name!r}: {error}") from None

    def update_shapes(self, model: ModelProto) -> None:
        """Replace the shape notes of the model that was inferred. Its inputs and outputs keep their dimension names."""
        inputs = [value.declared for value in self.model.graph.inputs if value.declared is not None]
        by_name = {declared.name: declared for declared in inputs}
        for declared in model.graph.input:
            if declared.name in by_name:
                declared.type.CopyFrom(by_name[declared.name].type)
        for declared, fixed in zip(model.graph.output, self.model.graph.declared_outputs):
            declared.type.CopyFrom(fixed.type)
        taken = {name for declared in (*inputs, *model.graph.output) for name in dimension_names(declared.type)}
        _write_notes(model.graph, self.model.graph, taken)


def _evaluate(size: Dim, dimensions: Mapping[str, int]) -> int:
    values: dict[Any, int] = {}
    for name in dim.symbols(size):
        label = name.name if dim.is_anonymous(name) and not name.name.endswith("]") else None
        if label is not None:
            raise ExpressionError(f"the size {size} depends on data")
        if name.name not in dimensions:
            raise ExpressionError(f"no value is given for dimension {name.name!r}")
        values[name] = dimensions[name.name]
    return dim.evaluate(size, values)


def _write_notes(proto: GraphProto, graph: Graph, taken: set[str]) -> None:
    """Nodes are paired through the protos that they were read from, since a body's names need not be unique."""
    nodes = {tuple(node.source.output): node for node in graph.nodes if node.source is not None}
    outputs = {declared.name for declared in proto.output}
    older = {note.name: note for note in proto.value_info}
    del proto.value_info[:]
    for node_proto in proto.node:
        node = nodes.get(tuple(node_proto.output))
        if node is None:
            raise UsageError(f"this is not the model that was inferred: that has no {node_proto.op_type} node like it")
        for name, value in zip(node_proto.output, node.outputs):
            if value is not None and name not in outputs and is_statable(value.type):
                note = proto.value_info.add()
                if name in older:
                    note.CopyFrom(older[name])
                note.name = name
                note.type.CopyFrom(type_proto(value.type, taken))
        for attribute in node_proto.attribute:
            bodies = [body for body in node.bodies if body.attribute == attribute.name]
            for body_proto, body in zip(attribute.graphs or [attribute.g], bodies):
                _write_notes(body_proto, body, taken)
    for declared, value in zip(proto.output, graph.outputs):
        if is_statable(value.type) and graph.owner is None:
            _complete(declared.type, type_proto(value.type, taken))


def _complete(declared: TypeProto, inferred: TypeProto) -> None:
    """Fill in what the declaration of an output leaves open."""
    old, new = declared.tensor_type.shape.dim, inferred.tensor_type.shape.dim
    if not inferred.tensor_type.HasField("shape"):
        return
    if not declared.tensor_type.HasField("shape") or len(old) != len(new):
        declared.CopyFrom(inferred)
        return
    for dimension, found in zip(old, new):
        if not dimension.dim_param and found.WhichOneof("value"):
            dimension.CopyFrom(found)
