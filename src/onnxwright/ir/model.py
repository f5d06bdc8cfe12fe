"""A model: the main graph, what surrounds it, and the spaces of ids and names that all of its graphs share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from onnxwright.ir.graph import LAST, Graph, Node, Value
from onnxwright.ir.tensor import Tensor

if TYPE_CHECKING:
    from onnx import FunctionProto, ModelProto, ValueInfoProto

    from onnxwright.ir.patch import Change


class Declarations(NamedTuple):
    """What a file says of its values. Each takes the name of its value, whatever the proto has."""

    values: Mapping[Value, ValueInfoProto]
    """For the inputs of each graph, and for the values that get a note."""
    outputs: Mapping[Graph, Sequence[ValueInfoProto]]


class Model:
    def __init__(self, graph: Graph, opsets: dict[str, int], ir_version: int, source: ModelProto | None = None) -> None:
        self.graph = graph
        self.opsets = opsets
        self.ir_version = ir_version
        self.source = source
        """A proto with only what we carry along: producer, doc string, metadata."""
        self.functions: list[FunctionProto] = []
        self.assumptions: tuple[str, ...] = ()
        """The user's facts about dimensions."""
        self.former_declarations: list[tuple[Value, ValueInfoProto]] = []
        """What was declared of inputs before their sizes were fixed or renamed."""
        self.declarations: Declarations | None = None
        """What to write in place of the source's declarations and notes. It is set only while the model is written."""
        self.tensors: list[Tensor] = []
        """The tensors of the source, by `source_id`."""
        self.keeper = Node(graph, "<kept>", [], ())
        """Reads the values that must stay as they are."""
        self.observers: list[Callable[[Change], None]] = []
        self.values: dict[str, Value] = {}
        self.clock = 0
        """The last number given to a position."""
        self._ids = count()
        self._unnamed: list[Value] = []
        self.attach_graph(graph)
        self.give_names()

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)

    def keep(self, value: Value) -> None:
        self.keeper.append_input(value)

    def is_kept(self, value: Value) -> bool:
        return self.keeper in value.uses

    def free_name(self, wish: str, suffix: int) -> str:
        """`wish`, or something like it that no value has."""
        name = wish
        while name in self.values:
            name = f"{name}_{suffix}"
        return name

    def attach_value(self, value: Value) -> None:
        """Take a value in. Its name is a wish until `give_names`, by when the present holder may have gone."""
        value.id = next(self._ids)
        value.alive = True
        self._unnamed.append(value)

    def attach_constant(self, value: Value) -> None:
        value.graph.constants[value] = None
        self.attach_value(value)

    def attach_node(self, node: Node) -> None:
        """Take a node in, at the end of its graph unless it has a position. Its bodies are the caller's to attach."""
        node.id = next(self._ids)
        node.alive = True
        if node.position is LAST:
            self.clock += 1
            node.position = (self.clock, inf)
        node.graph.nodes[node] = None
        node.add_uses()
        for value in node.outputs:
            if value is not None:
                self.attach_value(value)

    def attach_graph(self, outermost: Graph) -> None:
        """Take in a detached graph, outer values first so that they keep their names.

        Stored logs name the source's graphs, values and nodes by these ids: never change their order.
        """
        for graph in outermost.walk():
            graph.id = next(self._ids)
            for value in (*graph.inputs, *graph.constants, *graph.sparse):
                self.attach_value(value)
            for node in graph.nodes:
                self.attach_node(node)
            graph.exit.add_uses()

    def give_names(self) -> None:
        values = self.values
        for value in self._unnamed:
            if value.alive and (values.setdefault(value.name, value) is not value):
                value.name = self.free_name(value.name, value.id)
                values[value.name] = value
        self._unnamed.clear()

    def claim_name(self, value: Value, name: str) -> list[tuple[str, str]]:
        """Give a value this very name, whoever has it now. Returns the old and new names of those that had one."""
        holder = self.values.get(name)
        if holder is value:
            return []
        renames = []
        for renamed, new_name in ((holder, self.free_name(name, value.id)), (value, name)):
            if renamed is not None:
                if self.values.get(renamed.name) is renamed:
                    del self.values[renamed.name]
                    renames.append((renamed.name, new_name))
                renamed.name = new_name
                self.values[new_name] = renamed
        return renames
