"""`GraphBuilder`: a model being written or rewritten, with its shapes and the records of its changes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any, Literal, overload

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from onnxwright import serde
from onnxwright.build.literals import as_elem_type, as_tensor, type_name
from onnxwright.build.nodes import NodeMaker, Operand, suggest
from onnxwright.build.versions import lowest_ir_version
from onnxwright.dim import prove_ne
from onnxwright.errors import BuildError, ShapeError
from onnxwright.ir import (
    NEW,
    Change,
    Graph,
    LocalRewriting,
    Model,
    Node,
    Patch,
    Shape,
    Tensor,
    Value,
    clone_graph,
    commit,
)
from onnxwright.shapes import Inference, constant_type

DEFAULT_OPSET = 18

Source = ModelProto | str | PathLike[str]
DeclaredShape = Sequence[int | str | None] | None


class Operators:
    """`g.op.Relu(x)` is `g.make_node("Relu", [x])`."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        make_node = partial(self._builder.make_node, op_type)

        def call(*inputs: Operand, **keywords: Any) -> Any:
            return make_node(inputs, **keywords)

        setattr(self, op_type, call)
        return call


class GraphBuilder(NodeMaker):
    """Builds a new model, or extends the one given, which is never changed itself.

    Values are known by name. A call that fails has changed nothing.
    """

    def __init__(
        self,
        model: Source | Model | None = None,
        *,
        opsets: Mapping[str, int] | None = None,
        name: str = "main",
        base_dir: str | PathLike[str] | None = None,
    ) -> None:
        wanted = {"" if domain == "ai.onnx" else domain: version for domain, version in (opsets or {}).items()}
        if model is None:
            self.model = Model(Graph(name), {"": DEFAULT_OPSET} | wanted, 0, ModelProto(producer_name="onnxwright"))
        else:
            self.model = model if isinstance(model, Model) else serde.load(model, base_dir)
        for domain, version in wanted.items():
            if self.model.opsets.setdefault(domain, version) != version:
                raise BuildError(f"the model imports {domain!r} at {self.model.opsets[domain]}, not at {version}")
        self.graph = self.model.graph
        self.op = Operators(self)
        self.rewrites: list[LocalRewriting] = []
        """The changes committed so far."""
        self.draft: NodeMaker | None = None
        """What rewrites make their nodes with, once one has run."""
        self._outer: GraphBuilder | None = None
        self._values = self.model.values
        self._is_authored = model is None
        self._inference: Inference | None = None
        self._inferred_at = 0

    def subgraph(self, name: str = "body") -> GraphBuilder:
        """A builder for a body, which can read the values here. Pass it as an attribute, such as `then_branch=`."""
        body = object.__new__(GraphBuilder)
        body.model, body.graph, body.op = self.model, Graph(name), Operators(body)
        body._outer, body._values, body._inference = self, {}, self.inference
        return body

    def inp(self, name: str, elem_type: Any, shape: DeclaredShape) -> str:
        return self.make_input(name, elem_type, shape)

    def init(self, array: Any, name: str | None = None) -> str:
        return self.make_initializer(array, name)

    def out(self, name: str, elem_type: Any = None, shape: DeclaredShape = None) -> str:
        return self.make_output(name, elem_type, shape)

    def make_input(self, name: str, elem_type: Any, shape: DeclaredShape) -> str:
        """Declare an input. A size is an int, a name, or None for one that is unknown."""
        self._check_unused(name)
        value = Value(name, self.graph)
        value.declared = _declaration(name, as_elem_type(elem_type), shape)
        self.inference.declare(value)
        self.graph.inputs.append(value)
        self._define(value, name)
        return name

    def make_initializer(self, array: Any, name: str | None = None) -> str:
        if name is not None:
            self._check_unused(name)
        value = self._constant(as_tensor(array))
        self.graph.constants[value] = None
        return self._define(value, name)

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Operand],
        outputs: str | Sequence[str] | int | None = None,
        *,
        domain: str = "",
        name: str = "",
        **attributes: Any,
    ) -> Any:
        """Add a node. Returns the name of its output, or a tuple of names where there are several."""
        inference = self._inference or self.inference
        try:
            names = None if outputs is None else self._output_names(outputs)
            operands = [self.value(item) if type(item) is str and item else item for item in inputs]
            for key, given in attributes.items():
                if type(given) is GraphBuilder:
                    attributes[key] = self._body(given)
            domain = "" if domain == "ai.onnx" else domain
            node = self._make(op_type, operands, names and len(names), domain, attributes)  # type: ignore[arg-type]
            node.name = name
            if names:
                node.outputs = [None if wish == "" else value for value, wish in zip(node.outputs, names)]
                for value, wish in zip(node.outputs, names):
                    if value and wish:
                        value.name = wish  # For the message, should the shapes not fit.
            inference.infer(node, learn=self._outer is None)
        except BuildError as error:
            label = name or (outputs if isinstance(outputs, str) else f"#{len(self.graph.nodes)}")
            raise type(error)(f"{op_type} node {label!r}: {error}") from None
        self._append(node, names)
        results = [value.name if value else "" for value in node.outputs]
        return results[0] if len(results) == 1 else tuple(results)

    def make_output(self, name: str, elem_type: Any = None, shape: DeclaredShape = None) -> str:
        """Declare an output. What is not given is what inference found."""
        value = self.value(name)
        if value in self.graph.exit.inputs:
            raise BuildError(f"{name!r} is an output already")
        declared = self._describe_output(value, None if elem_type is None else as_elem_type(elem_type), shape)
        if self._outer is None:
            self.graph.exit.append_input(value)
        else:
            if value.graph is not self.graph or value.producer is None:  # Runtimes want a body to compute its outputs.
                value = self.value(self.make_node("Identity", [name]))
            self.graph.exit.inputs.append(value)
        self.graph.declared_outputs.append(declared)
        return name

    def value(self, name: str) -> Value:
        value = self._find(name)
        if value is None:
            raise BuildError(f"{name!r} is not defined{suggest(str(name), self._values)}")
        return value

    def shape(self, name: str) -> Shape | None:
        """Sizes are ints or expressions, which print as formulas. None where even the rank is unknown."""
        self.inference  # noqa: B018
        return self.value(name).type.shape

    def elem_type(self, name: str) -> int:
        """ONNX's number for it, 0 where it is unknown."""
        self.inference  # noqa: B018
        return self.value(name).type.elem_type

    @property
    def inference(self) -> Inference:
        """Runs when it is first needed, and follows every commit from then on."""
        if self._inference is None:
            inference = Inference(self.model)
            inference.run()
            self.model.observers.insert(0, inference.observe)
            self._inference, self._inferred_at = inference, len(self.rewrites)
        return self._inference

    def refresh_shapes(self) -> None:
        """Make the types follow from the graph as it stands, and not from how it came to be."""
        inference = self.inference
        if self._inferred_at != len(self.rewrites):
            inference.run()
            self._inferred_at = len(self.rewrites)

    def commit(self, patch: Patch) -> Change:
        """Change the model, and keep the record."""
        change = commit(self.model, patch)
        self.rewrites.append(LocalRewriting.of(change))
        return change

    @overload
    def to_onnx(self, kind: Literal["model"] = "model") -> ModelProto: ...
    @overload
    def to_onnx(self, kind: Literal["graph"]) -> GraphProto: ...
    def to_onnx(self, kind: str = "model") -> ModelProto | GraphProto:
        if kind not in ("model", "graph"):
            raise BuildError(f"a builder exports a 'model' or a 'graph', not {kind!r}")
        proto = serde.to_proto(self._finished())
        return proto if kind == "model" else proto.graph

    def build_graph(self) -> GraphProto:
        return self.to_onnx("graph")

    def save(self, path: str | PathLike[str], progress: Callable[[int, int], None] | None = None) -> None:
        """Write the model atomically, streaming its weights. `progress` gets the bytes done and the total."""
        serde.save(self._finished(), path, progress=progress)

    def _finished(self) -> Model:
        if self._outer is not None:
            raise BuildError("a body is exported with the model that holds it")
        self.refresh_shapes()
        if self._is_authored:
            self.model.ir_version = max(self.model.ir_version, lowest_ir_version(self.model))
        return self.model

    def _constant(self, tensor: Tensor) -> Value:
        value = Value("constant", self.graph, tensor)
        value.type = constant_type(tensor)
        return value

    def _find(self, name: str) -> Value | None:
        value = self._values.get(name)
        if value is not None and value.graph is self.graph:
            return value
        return self._outer._find(name) if self._outer else None

    def _check_unused(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise BuildError(f"{name!r} is not a name")
        if self._find(name):
            raise BuildError(f"{name!r} is defined already")

    def _output_names(self, outputs: str | Sequence[str] | int) -> list[str | None]:
        """None stands for any free name, and "" for an omitted output."""
        if isinstance(outputs, int) and outputs > 0:
            return [None] * outputs
        names = [outputs] if isinstance(outputs, str) else list(outputs) if isinstance(outputs, Sequence) else []
        given = [name for name in names if name != ""]
        if not given:
            raise BuildError(f"outputs must be a name, a sequence of names or a positive count, not {outputs!r}")
        for name in given:
            self._check_unused(name)
        if len(set(given)) < len(given):
            raise BuildError(f"the outputs {names} repeat a name")
        return list(names)

    def _body(self, body: GraphBuilder) -> Graph:
        if body._outer is not self:
            raise BuildError("a body must come from subgraph() of the builder that uses it")
        if not body.graph.outputs:
            raise BuildError(f"the body {body.graph.name!r} has no outputs")
        return clone_graph(body.graph, {})

    def _append(self, node: Node, names: Sequence[str | None] | None) -> None:
        for value in node.inputs:
            if (
                value
                and value.id == NEW
                and value.const
                and value.graph is self.graph
                and value not in self.graph.constants
            ):
                self.graph.constants[value] = None
                self._define(value, None)
        if self._outer is None:
            self.model.attach_node(node)
            for body in node.bodies:
                self.model.attach_graph(body)
        else:
            self.graph.nodes[node] = None
        for index, value in enumerate(node.outputs):
            if value is not None:
                self._define(value, names[index] if names else None)
        self.model.give_names()

    def _define(self, value: Value, name: str | None) -> str:
        """Give a new value its name, or a free one. A name is the user's to choose even if a body has it too."""
        if name is None:
            name = f"{value.name}_{len(self._values)}"
            while name in self._values or self._find(name):
                name += "_"
        if self._outer is None:
            if value.id == NEW:
                self.model.attach_value(value)
            self.model.claim_name(value, name)
        else:
            value.name = name
            self._values[name] = value
        return name

    def _describe_output(self, value: Value, elem_type: int | None, shape: DeclaredShape) -> ValueInfoProto:
        self.inference  # noqa: B018
        name, known = value.name, value.type
        if elem_type is None and shape is None and known.element is not None:
            return helper.make_value_info(name, serde.type_proto(known))
        if not (elem_type or known.elem_type) or (shape is None and known.shape is None and self._outer is None):
            raise BuildError(f"the type or rank of {name!r} cannot be inferred: give out() its elem_type and shape")
        if elem_type and known.elem_type and elem_type != known.elem_type:
            raise BuildError(f"{name!r} is {type_name(known.elem_type)}, not {type_name(elem_type)}")
        if shape is None:
            declared = helper.make_value_info(name, serde.type_proto(known))
            declared.type.tensor_type.elem_type = elem_type or known.elem_type
            return declared
        if known.shape is not None and (
            len(shape) != len(known.shape)
            or any(isinstance(size, int) and prove_ne(size, dim) for size, dim in zip(shape, known.shape))
        ):
            raise ShapeError(f"{name!r} has the shape [{', '.join(map(str, known.shape))}], not {list(shape)}")
        return _declaration(name, elem_type or known.elem_type, shape)


def _declaration(name: str, elem_type: int, shape: DeclaredShape) -> ValueInfoProto:
    if isinstance(shape, str | int):
        raise BuildError(f"the shape of {name!r} must be a sequence of sizes, not {shape!r}")
    sizes = None if shape is None else [_declared_size(name, size) for size in shape]
    return helper.make_tensor_value_info(name, elem_type, sizes)


def _declared_size(name: str, size: Any) -> int | str | None:
    if not hasattr(size, "__index__") and not isinstance(size, float):
        return None if size is None else str(size)
    if isinstance(size, float) or size < 0:
        raise BuildError(f"{size!r} is no size for {name!r}: give a count, a name or None")
    return int(size)
