"""Shape inference as users call it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxwright import dim
from onnxwright.dim import Dim
from onnxwright.errors import ExpressionError, ShapeError, UsageError
from onnxwright.ir import Declarations, Graph, Model, Node, Shape, Type, commit
from onnxwright.ops.registry import ShapeRule
from onnxwright.ops.validity import load_valid
from onnxwright.serde.types import dimension_names
from onnxwright.shapes.declared import place
from onnxwright.shapes.inference import Inference
from onnxwright.shapes.inputs import fix_inputs
from onnxwright.shapes.policy import declare


class ShapeInference:
    """Infers the element type and the symbolic shape of each tensor of a model. Call `run_model` first."""

    def __init__(self) -> None:
        self._rules: dict[str, ShapeRule] = {}
        self._inference: Inference | None = None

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
        """Infer the shapes of a model, without changing it or reading its weights.

        `dims`, `shapes` and `assume` fix input sizes and state facts about them, as they do for `optimize`.
        """
        self._inference = None
        loaded = load_valid(model)
        if patch := fix_inputs(loaded, dims, shapes, assume):
            commit(loaded, patch)
        inference = Inference(loaded, dict(self._rules))
        inference.run()
        inference.settle_disputes()
        self._inference = inference

    @property
    def model(self) -> Model:
        """The model of the last run, with its inputs fixed and a type on each value."""
        return self._last_run.model

    @property
    def _last_run(self) -> Inference:
        if self._inference is None:
            raise UsageError("call run_model first")
        return self._inference

    def type_of(self, name: str) -> Type:
        """All that is known of a value, including the contents of a small tensor and the items of a sequence."""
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
        """The number of axes."""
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
        """The shape as integers, for the given input sizes. If one is missing, a `ShapeError` names it.

        An anonymous input dimension is named by its place, as in `image[2]`.
        """
        by_place = {
            place(value, axis): dimensions[label]
            for value in self.model.graph.inputs
            for axis, label in enumerate(dimension_names(value.declared.type) if value.declared else ())
            if label in dimensions
        }
        try:
            return tuple(_evaluate(size, {**by_place, **dimensions}) for size in self.get_expressions(name))
        except ExpressionError as error:
            raise ShapeError(f"cannot evaluate the shape of {name!r}: {error}") from None

    def update_shapes(self, model: ModelProto) -> None:
        """Write the inferred shapes into the proto as notes. Its inputs and outputs keep their dimension names."""
        inference = self._last_run
        if inference.exposure.disputed:
            inference.run()
        declarations = declare(self.model, inference.exposure, for_people=True)
        inference.settle_disputes()
        _write(model.graph, self.model.graph, declarations)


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


def _write(proto: GraphProto, graph: Graph, declarations: Declarations) -> None:
    nodes = {_output_names(node): node for node in graph.nodes}
    inputs = {value.declared.name: declarations.values[value] for value in graph.inputs if value.declared}
    for declared in proto.input:
        _retype(declared, inputs.get(declared.name, declared))
    for declared, revised in zip(proto.output, declarations.outputs[graph]):
        _retype(declared, revised)
    older = {note.name: note for note in proto.value_info}
    del proto.value_info[:]
    for node_proto in proto.node:
        node = nodes.get(tuple(node_proto.output))
        if node is None:
            raise UsageError(f"this is not the model that was inferred: that has no {node_proto.op_type} node like it")
        for name, value in zip(node_proto.output, node.outputs):
            if value is not None and value in declarations.values:
                proto.value_info.append(older.get(name, ValueInfoProto(name=name)))
                _retype(proto.value_info[-1], declarations.values[value])
        for attribute in node_proto.attribute:
            bodies = [body for body in node.bodies if body.attribute == attribute.name]
            for body_proto, body in zip(attribute.graphs or [attribute.g], bodies):
                _write(body_proto, body, declarations)


def _output_names(node: Node) -> tuple[str, ...]:
    """As the file has them. Only in a body may values have taken others, and there each node has its proto."""
    return tuple(node.source.output if node.source else [value.name if value else "" for value in node.outputs])


def _retype(declared: ValueInfoProto, revised: ValueInfoProto) -> None:
    if declared.type != revised.type:
        declared.type.CopyFrom(revised.type)
