"""Values, nodes and graphs.

They are made detached (`id == NEW`), and join a model through `Model.attach_*` or `commit`. From then on only `commit`
changes them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, TypeAlias, final

from onnxwright.errors import Declined
from onnxwright.ir.attributes import NO_ATTRIBUTES, Attributes
from onnxwright.ir.tensor import Tensor
from onnxwright.ir.types import UNKNOWN, Shape, Type

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, SparseTensorProto, ValueInfoProto

NEW = -1
"""The id of what no model has taken in yet."""

SEVERAL = -1
"""In `Value.uses`: the node reads the value in more than one place."""


class _Several(int):
    """Equals `SEVERAL`, and lists the places, so that a redirect need not search the inputs of a wide node."""

    indices: list[int]


Position: TypeAlias = tuple[float, ...]
"""A key that sorts the nodes of one graph topologically. It ends in `inf`, which leaves room before any node:
`(5, 90, inf)` and `(5, 91, inf)` were put before `(5, inf)`, in that order."""

LAST: Position = (inf,)


@final
class Value:
    """An input, a constant, or an output of a node. Its name is unique in the whole model."""

    __slots__ = ("alive", "const", "declared", "graph", "id", "name", "producer", "type", "uses")

    def __init__(self, name: str, graph: Graph, const: Tensor | None = None) -> None:
        self.id = NEW
        self.alive = False
        self.name = name
        self.graph = graph
        self.const = const
        """Its contents, if it is an initializer that callers cannot override or the output of a `Constant`."""
        self.producer: Node | None = None
        """The node that computes it, or None for an input or an initializer."""
        self.uses: dict[Node, int] = {}
        """Each reader, with the index of its input. Readers in subgraphs, `Graph.exit` and `Model.keeper` count."""
        self.type: Type = UNKNOWN
        self.declared: ValueInfoProto | None = None
        """What the file says of it. That binds for an input, and is only a note for any other value."""

    @property
    def elem_type(self) -> int:
        """ONNX's number for its element type. A pattern that asks declines where that is not known."""
        if not self.type.elem_type:
            raise Declined("an element type is unknown")
        return self.type.elem_type

    @property
    def shape(self) -> Shape:
        """Its sizes, as integers and expressions. A pattern that asks declines where the rank is not known."""
        if self.type.shape is None:
            raise Declined("a rank is unknown")
        return self.type.shape

    @property
    def rank(self) -> int:
        """Its number of axes. A pattern that asks declines where that is not known."""
        return len(self.shape)

    @property
    def tensor(self) -> Tensor:
        """Its contents. A pattern that asks declines where the value is not constant."""
        if self.const is None:
            raise Declined("a value is not constant")
        return self.const

    @property
    def is_output(self) -> bool:
        return self.graph.exit in self.uses

    def add_use(self, reader: Node, index: int) -> None:
        known = self.uses.setdefault(reader, index)
        if known != index:
            if not isinstance(known, _Several):
                first, known = known, _Several(SEVERAL)
                self.uses[reader], known.indices = known, [first]
            known.indices.append(index)

    def hand_over_uses(self, new: Value) -> None:
        """For `commit`: each reader reads the new value instead."""
        for reader, place in self.uses.items():
            for index in place.indices if isinstance(place, _Several) else (place,):
                reader.inputs[index] = new
                new.add_use(reader, index)
        self.uses = {}

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


@final
class Node:
    """One call of an operator. An omitted optional input or output is None."""

    __slots__ = (
        *("alive", "attrs", "bodies", "domain", "graph", "id", "inputs"),
        *("name", "op", "op_type", "outputs", "position", "source"),
    )

    def __init__(
        self,
        graph: Graph,
        op_type: str,
        inputs: list[Value | None],
        outputs: Sequence[Value | None],
        attrs: Attributes = NO_ATTRIBUTES,
        domain: str = "",
        bodies: tuple[Graph, ...] = (),
        name: str = "",
        source: NodeProto | None = None,
    ) -> None:
        self.id = NEW
        self.alive = False
        self.position = LAST
        self.graph = graph
        self.op_type = op_type
        self.domain = domain
        self.op = f"{domain}::{op_type}" if domain else op_type
        """The operator with its domain, such as `Relu` or `com.microsoft::Gelu`. Compare this, and not `op_type`."""
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = attrs
        self.bodies = bodies
        self.name = name
        self.source = source
        """The proto that it was read from, if that has what we only carry along: doc string, metadata, overload."""
        for value in outputs:
            if value is not None:
                value.producer = self
        for body in bodies:
            body.owner = self

    @property
    def output(self) -> Value:
        """The first output."""
        value = self.outputs[0]
        if value is None:
            raise Declined("the first output is omitted")
        return value

    def input(self, index: int) -> Value | None:
        """The input at this index, or None where it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int = 0) -> Value:
        """An input that must be there. A pattern that asks declines where it is omitted."""
        value = self.input(index)
        if value is None:
            raise Declined("an input is omitted")
        return value

    @property
    def operands(self) -> list[Value]:
        """The inputs that are not omitted."""
        return [value for value in self.inputs if value is not None]

    def add_uses(self) -> None:
        for index, value in enumerate(self.inputs):
            if value is not None:
                value.add_use(self, index)

    def append_input(self, value: Value) -> None:
        """For an attached `Graph.exit` or `Model.keeper`."""
        value.add_use(self, len(self.inputs))
        self.inputs.append(value)

    def body(self, attribute: str) -> Graph:
        return next(body for body in self.bodies if body.attribute == attribute)

    def reads(self) -> Sequence[Value | None]:
        """Its inputs, and the values that its bodies capture."""
        if not self.bodies:
            return self.inputs
        return [*self.inputs, *(value for body in self.bodies for value in body.captures())]

    def order(self) -> Position:
        """Like `position`, but across graphs: the nodes of a body come right after its owner."""
        owner = self.graph.owner
        return owner.order() + self.position if owner else self.position

    def __str__(self) -> str:
        label = self.name or next((value.name for value in self.outputs if value is not None), "")
        return f"{self.op} node {label!r}"

    def __repr__(self) -> str:
        return f"<{self}>"


class Graph:
    """The main graph, or a body of a node. Its dictionaries serve as ordered sets."""

    __slots__ = (
        *("attribute", "constants", "declared_outputs", "defaults", "exit", "id"),
        *("inputs", "listed", "name", "nodes", "owner", "source", "sparse"),
    )

    def __init__(self, name: str, attribute: str = "", source: GraphProto | None = None) -> None:
        self.id = NEW
        self.name = name
        self.owner: Node | None = None
        self.attribute = attribute
        """The attribute of `owner` that holds it."""
        self.listed = False
        """Whether that attribute is a list of graphs."""
        self.source = source
        """A proto with only what we carry along: doc string, metadata, quantization annotations."""
        self.inputs: list[Value] = []
        self.defaults: dict[Value, Tensor] = {}
        """The initializers of inputs, which are no constants."""
        self.constants: dict[Value, None] = {}
        self.sparse: dict[Value, SparseTensorProto] = {}
        self.nodes: dict[Node, None] = {}
        """In topological order only while the graph is detached; see `ordered`."""
        self.exit = Node(self, "<outputs>", [], ())
        """Reads the graph's outputs, so that being an output is an ordinary use."""
        self.declared_outputs: list[ValueInfoProto] = []
        """Type and metadata for each output. The name is that of the value."""

    @property
    def outputs(self) -> list[Value]:
        return [value for value in self.exit.inputs if value is not None]

    def ordered(self) -> list[Node]:
        return sorted(self.nodes, key=attrgetter("position"))

    def walk(self) -> Iterator[Graph]:
        """This graph and all within it, outer ones first."""
        graphs = [self]
        for graph in graphs:
            yield graph
            owners = sorted([node for node in graph.nodes if node.bodies], key=attrgetter("position"))
            graphs.extend(body for node in owners for body in node.bodies)

    def all_nodes(self) -> list[Node]:
        """Those of its subgraphs too: in topological order, each body right before the node that holds it."""
        nodes = []
        for node in self.ordered():
            for body in node.bodies:
                nodes += body.all_nodes()
            nodes.append(node)
        return nodes

    def scopes(self) -> Iterator[Graph]:
        """This graph and those around it, whose values it can read."""
        graph: Graph | None = self
        while graph is not None:
            yield graph
            graph = graph.owner.graph if graph.owner else None

    def captures(self) -> dict[Value, None]:
        """The outer values that are read in here, at any depth."""
        inside = dict.fromkeys(self.walk())
        readers = (node for graph in inside for node in (*graph.nodes, graph.exit))
        return {v: None for node in readers for v in node.inputs if v is not None and v.graph not in inside}

    @property
    def path(self) -> tuple[str, ...]:
        """The steps from the main graph to this one, such as `("If#12.then_branch",)`."""
        steps = [f"{g.owner.op_type}#{g.owner.id}.{g.attribute}" for g in self.scopes() if g.owner]
        return tuple(reversed(steps))
