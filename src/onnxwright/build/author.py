"""Writing a graph by the names of its values: what a model's builder and that of a body have in common."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnxwright import serde
from onnxwright.build.conformance import check_conformance, question
from onnxwright.build.declarations import DeclaredShape, declare_input, declare_output
from onnxwright.build.literals import as_tensor
from onnxwright.build.nodes import NodeMaker, Operand, suggest
from onnxwright.errors import BuildError, ModelError
from onnxwright.ir import UNKNOWN, Graph, Model, Node, Shape, Tensor, Type, Value, clone_graph
from onnxwright.serde.attributes import constant_tensor
from onnxwright.shapes import Inference, constant_type


class Operators:
    """`g.op.Relu(x)` is `g.make_node("Relu", [x])`."""

    def __init__(self, author: Author) -> None:
        self._author = author

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        call = partial(self._call, op_type)
        setattr(self, op_type, call)
        return call

    def _call(self, op_type: str, /, *inputs: Operand, **keywords: Any) -> Any:
        return self._author.make_node(op_type, inputs, **keywords)


class Author(NodeMaker):
    """A call that fails has changed nothing. Subclasses say how values, nodes and outputs join the graph."""

    def __init__(self, model: Model, graph: Graph, values: dict[str, Value]) -> None:
        self.model = model
        self.graph = graph
        self.op = Operators(self)
        """Adds nodes: `g.op.Relu(x)` is short for `g.make_node("Relu", [x])`."""
        self._values = values
        self._conforming: set[Hashable] = set()

    def subgraph(self, name: str = "body") -> Body:
        """A builder for a body, which can read the values here. Pass it as an attribute, such as `then_branch=`."""
        return Body(self, name)

    def inp(self, name: str, elem_type: Any, shape: DeclaredShape) -> str:
        """Short for `make_input`."""
        return self.make_input(name, elem_type, shape)

    def init(self, array: Any, name: str | None = None) -> str:
        """Short for `make_initializer`."""
        return self.make_initializer(array, name)

    def out(self, name: str, elem_type: Any = None, shape: DeclaredShape = None) -> str:
        """Short for `make_output`."""
        return self.make_output(name, elem_type, shape)

    def make_input(self, name: str, elem_type: Any, shape: DeclaredShape) -> str:
        """Declare an input. A size is an int, a name, or None for one that is unknown."""
        value = Value(self._unused(name), self.graph)
        value.declared = declare_input(value.name, elem_type, shape)
        inference = self.inference
        self.graph.inputs.append(value)
        self._add_value(value)
        inference.declare(value)
        return value.name

    def make_initializer(self, array: Any, name: str | None = None) -> str:
        """Add a copy of an array, or of a `TensorProto`, as a constant."""
        if isinstance(array, str) and not isinstance(name, str | None):
            raise BuildError(f"give the array first, and then its name {array!r}")
        if name is None and isinstance(array, TensorProto):
            name = array.name or None
        value = self._constant(as_tensor(array))
        value.name = self._free_name("constant") if name is None else self._unused(name)
        self._add_constant(value)
        return value.name

    def make_node(
        self,
        op_type: str,
        inputs: Sequence[Operand] = (),
        outputs: str | Sequence[str] | int | None = None,
        *,
        domain: str | None = "",
        name: str | None = "",
        doc_string: str | None = "",
        attributes: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> Any:
        """Add a node. Returns the name of its output, or a tuple of names where there are several.

        Attributes are keywords. `attributes` takes them as a dictionary, and so also one that is called `name`.
        """
        if not isinstance(op_type, str) or not isinstance(name or "", str):
            raise BuildError(f"an operator and a node's name are text, not {type(op_type)} and {type(name)}")
        inference = self.inference
        try:
            names = None if outputs is None else self._output_names(outputs)
            if keywords or attributes:
                keywords = self._keywords({**keywords, **(attributes or {})})
            domain = serde.standard_domain(domain) if domain else ""
            node = self._assemble(op_type, self._operands(inputs), len(names) if names else None, domain, keywords)
            node.name, node.source = name or "", NodeProto(doc_string=doc_string) if doc_string else None
            self._name_outputs(node, names)
            if node.op == "Constant":
                node.output.const = constant_tensor(node.attrs)
            if (asked := question(node)) not in self._conforming:
                self._check_schema(node)
                inference.infer(node)  # Ours says more about sizes that do not fit, so it speaks first.
                check_conformance(node, self.model)
                self._conforming.add(asked)
            inference.infer(node, learn=self.graph is self.model.graph)
        except (BuildError, ModelError) as error:
            first = outputs[0] if isinstance(outputs, list | tuple) and outputs else outputs
            label = name or (first if first and isinstance(first, str) else f"#{len(self.graph.nodes)}")
            kind = type(error) if isinstance(error, BuildError) else BuildError
            raise kind(f"{op_type} node {label!r}: {error}") from None
        self._add_node(node)
        for value in node.inputs:  # Those made for arrays and numbers are not in any graph yet.
            if value and value.producer is None and value.const and value not in value.graph.constants:
                value.name = self._free_name("constant")
                self._add_constant(value)
        if len(node.outputs) == 1:
            return node.output.name
        return tuple([value.name if value else "" for value in node.outputs])

    def make_output(self, name: str, elem_type: Any = None, shape: DeclaredShape = None) -> str:
        """Declare an output. Its element type and shape are the inferred ones, unless they are given."""
        self._type(name)
        value = self.value(name)
        # The checker wants the ranks of a model's inputs and outputs. Runtimes do not, so a user may go without both.
        needs_rank = self.graph is self.model.graph and all(
            given.type.kind != "tensor" or given.type.shape is not None for given in self.graph.inputs
        )
        declared = declare_output(value, elem_type, shape, needs_rank)
        self._add_output(value, declared)
        if value.type is UNKNOWN:  # Of a custom operator, so later nodes go by the user's word.
            value.declared = declared
            self.inference.declare(value)
        return name

    def value(self, name: str) -> Value:
        if not isinstance(name, str):
            raise BuildError(f"{name!r} is not the name of one value")
        value = self._find(name)
        if value is None:
            raise BuildError(f"{name!r} is not defined{suggest(name, self._values)}")
        return value

    def shape(self, name: str) -> Shape | None:
        """A value's sizes, as integers and expressions. It is None where even the rank is unknown."""
        return self._type(name).shape

    def elem_type(self, name: str) -> int:
        """ONNX's number for a value's element type, or 0 where that is unknown."""
        return self._type(name).elem_type

    @property
    def inference(self) -> Inference:
        raise NotImplementedError

    def build_graph(self) -> GraphProto:
        raise NotImplementedError

    def _find(self, name: str) -> Value | None:
        raise NotImplementedError

    def _add_value(self, value: Value) -> None:
        raise NotImplementedError

    def _add_node(self, node: Node) -> None:
        raise NotImplementedError

    def _add_output(self, value: Value, declared: ValueInfoProto) -> None:
        raise NotImplementedError

    def _add_constant(self, value: Value) -> None:
        self.graph.constants[value] = None
        self._add_value(value)

    def _constant(self, tensor: Tensor) -> Value:
        value = Value("constant", self.graph, tensor)
        value.type = constant_type(tensor)
        return value

    def _type(self, name: str) -> Type:
        self.inference  # noqa: B018 (its first use runs it)
        return self.value(name).type

    def _operands(self, inputs: Sequence[Operand]) -> list[Operand]:
        if type(inputs) is not tuple and (isinstance(inputs, str) or not isinstance(inputs, Sequence)):
            inputs = (inputs,)
        operands = []
        for item in inputs:
            if isinstance(item, str):
                item = (self._find(item) or self.value(item)) if item else None
            elif isinstance(item, (tuple, list)) and any(isinstance(part, str) for part in item):
                raise BuildError(f"{item!r} is not one input: unpack names with *, and give strings as a NumPy array")
            operands.append(item)
        return operands

    def _keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: self._body(item) if isinstance(item, (Author, GraphProto)) else item for key, item in given.items()
        }

    def _body(self, body: Author | GraphProto) -> Graph:
        if isinstance(body, Body):
            if body.outer is not self:
                raise BuildError("a body must come from subgraph() of the builder that uses it")
            graph = clone_graph(body.graph, {})
        else:
            graph = serde.read_body(body if isinstance(body, GraphProto) else body.build_graph(), self._find)
        if not graph.outputs:
            raise BuildError(f"the body {graph.name!r} has no outputs")
        return graph

    def _unused(self, name: object) -> str:
        if not isinstance(name, str) or not name:
            raise BuildError(f"{name!r} is not a name")
        if self._find(name) is not None:
            raise BuildError(f"{name!r} is defined already")
        return str(name)

    def _free_name(self, stem: str, skipped: int = 0) -> str:
        name = f"{stem}_{len(self._values) + skipped}"
        while self._find(name):
            name += "_"
        return name

    def _output_names(self, outputs: object) -> Sequence[str | None]:
        """None stands for any free name, and "" for an omitted output."""
        if isinstance(outputs, str):
            return [self._unused(outputs)]
        names = list(outputs) if isinstance(outputs, Iterable) else []
        given = [self._unused(name) for name in names if name != ""]
        if len(set(given)) < len(given):
            raise BuildError(f"the outputs {names} repeat a name")
        if given:
            return list(map(str, names))
        if isinstance(outputs, Integral) and int(outputs) > 0:
            return [None] * int(outputs)
        raise BuildError(f"outputs must be a name, a sequence of names or a positive count, not {outputs!r}")

    def _name_outputs(self, node: Node, names: Sequence[str | None] | None) -> None:
        if names and "" in names:
            node.outputs = [None if name == "" else value for value, name in zip(node.outputs, names)]
        for index, value in enumerate(node.outputs):
            if value is not None:
                value.name = (names[index] if names else None) or self._free_name(node.op_type, index)


class Body(Author):
    """The builder of a subgraph. It stays apart from the model, and each node that it is given to gets a copy."""

    def __init__(self, outer: Author, name: str) -> None:
        super().__init__(outer.model, Graph(name), {})
        self.outer = outer

    @property
    def inference(self) -> Inference:
        return self.outer.inference

    def build_graph(self) -> GraphProto:
        return serde.graph_to_proto(self.graph)

    def _find(self, name: str) -> Value | None:
        return self._values.get(name) or self.outer._find(name)

    def _add_value(self, value: Value) -> None:
        self._values[value.name] = value

    def _add_node(self, node: Node) -> None:
        self.graph.nodes[node] = None
        self._values.update({value.name: value for value in node.outputs if value})

    def _add_output(self, value: Value, declared: ValueInfoProto) -> None:
        # Runtimes want a body to compute each of its outputs.
        if value.graph is not self.graph or value.producer is None or value in self.graph.exit.inputs:
            value = self.value(self.make_node("Identity", [value.name]))
            declared.name = value.name
        self.graph.exit.inputs.append(value)
        self.graph.declared_outputs.append(declared)
