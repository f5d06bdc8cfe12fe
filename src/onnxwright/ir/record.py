"""A committed patch as plain data. It names nodes, values and graphs by id, so it fits any copy of the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from onnxwright.ir.attributes import Attributes
from onnxwright.ir.graph import Graph, Node, Position, Value
from onnxwright.ir.patch import Change, Header
from onnxwright.ir.tensor import Tensor

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, ValueInfoProto


class ValueRecord(NamedTuple):
    id: int
    name: str
    graph: int
    const: Tensor | None
    declared: ValueInfoProto | None

    @classmethod
    def of(cls, value: Value) -> ValueRecord:
        return cls(value.id, value.name, value.graph.id, value.const, value.declared)


class MatchedNode(NamedTuple):
    id: int
    op: str
    name: str
    position: Position


class AddedNode(NamedTuple):
    id: int
    op_type: str
    domain: str
    name: str
    graph: int
    position: Position
    inputs: list[int | None]
    outputs: list[ValueRecord | None]
    attrs: Attributes
    bodies: list[GraphRecord]
    source: NodeProto | None

    @classmethod
    def of(cls, node: Node) -> AddedNode:
        return cls(
            node.id,
            node.op_type,
            node.domain,
            node.name,
            node.graph.id,
            node.position,
            [value.id if value else None for value in node.inputs],
            [ValueRecord.of(value) if value else None for value in node.outputs],
            node.attrs,
            list(map(GraphRecord.of, node.bodies)),
            node.source,
        )


class GraphRecord(NamedTuple):
    """A body of an added node."""

    id: int
    name: str
    attribute: str
    listed: bool
    source: GraphProto | None
    inputs: list[tuple[ValueRecord, Tensor | None]]
    """Each with its default."""
    constants: list[ValueRecord]
    sparse: list[tuple[ValueRecord, SparseTensorProto]]
    nodes: list[AddedNode]
    outputs: list[tuple[int, ValueInfoProto]]

    @classmethod
    def of(cls, graph: Graph) -> GraphRecord:
        return cls(
            graph.id,
            graph.name,
            graph.attribute,
            graph.listed,
            graph.source,
            [(ValueRecord.of(value), graph.defaults.get(value)) for value in graph.inputs],
            list(map(ValueRecord.of, graph.constants)),
            [(ValueRecord.of(value), proto) for value, proto in graph.sparse.items()],
            list(map(AddedNode.of, graph.ordered())),
            [(value.id, declared) for value, declared in zip(graph.outputs, graph.declared_outputs)],
        )


class HeaderRecord(NamedTuple):
    opsets: dict[str, int] | None
    ir_version: int | None
    functions: list[FunctionProto] | None
    assumptions: tuple[str, ...] | None
    inputs: list[ValueRecord] | None
    outputs: list[tuple[int, ValueInfoProto]] | None
    kept: list[int]
    plain_names: bool = False

    @classmethod
    def of(cls, header: Header, graph: Graph) -> HeaderRecord:
        outputs = [(value.id, declared) for value, declared in zip(graph.outputs, graph.declared_outputs)]
        return cls(
            header.opsets,
            header.ir_version,
            header.functions,
            header.assumptions,
            None if header.inputs is None else list(map(ValueRecord.of, header.inputs)),
            None if header.outputs is None else outputs,
            [value.id for value in header.kept],
            header.plain_names,
        )


class LocalRewriting(NamedTuple):
    """The record of one change. Its size depends on the change, and not on the graph."""

    pattern_name: str
    """The rule or option that made the change."""
    graph_path: tuple[str, ...]
    """The way to the subgraph that changed. It is empty for the main graph."""
    matched_nodes: list[MatchedNode]
    """The nodes that were removed, each with its `id` and `position`."""
    added_nodes: list[AddedNode]
    """The nodes that were added, each with its `id` and `position`."""
    removed_initializers: list[str]
    """The names of the constants that were removed."""
    added_initializers: list[ValueRecord]
    """The constants that were added."""
    redirects: list[tuple[int, int]]
    """Pairs of value ids. The readers of the first value now read the second."""
    unused: list[int]
    """The ids of the values that nothing read, from which removal started."""
    value_renames: list[tuple[str, str]]
    """The old and the new name of each value that was renamed."""
    header: HeaderRecord | None
    """Any change to the opsets, the IR version, the functions, the inputs or the outputs."""

    @classmethod
    def of(cls, change: Change) -> LocalRewriting:
        patch = change.patch
        return cls(
            patch.name,
            patch.graph.path if patch.graph.owner else (),
            [MatchedNode(node.id, node.op, node.name, node.position) for node in change.removed],
            list(map(AddedNode.of, change.added)),
            [value.name for value in change.removed_constants],
            list(map(ValueRecord.of, change.added_constants)),
            [(old.id, new.id) for old, new in change.redirects.items()],
            [value.id for value in change.unused],
            change.renames,
            patch.header and HeaderRecord.of(patch.header, list(patch.graph.scopes())[-1]),
        )

    @property
    def former_nodes(self) -> list[MatchedNode]:
        """The matched nodes that were there before. A new node goes at once if the change also removes its readers."""
        added = {node.id for node in self.added_nodes}
        return [node for node in self.matched_nodes if node.id not in added]

    def __repr__(self) -> str:
        return (
            f"LocalRewriting(pattern={self.pattern_name}, graph_path={'/'.join(self.graph_path) or '<root>'}, "
            f"matched_nodes={len(self.matched_nodes)}, added_nodes={len(self.added_nodes)})"
        )
