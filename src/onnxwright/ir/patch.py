"""A change to a model: as it is asked for (`Patch`), and as it was made (`Change`)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, final

from onnxwright.ir.graph import Graph, Node, Value

if TYPE_CHECKING:
    from onnx import FunctionProto, ValueInfoProto


@final
@dataclass(slots=True)
class Header:
    """Changes to what surrounds the nodes. None leaves a part as it is."""

    opsets: dict[str, int] | None = None
    ir_version: int | None = None
    functions: list[FunctionProto] | None = None
    assumptions: tuple[str, ...] | None = None
    inputs: list[Value] | None = None
    """The main graph's inputs. One that leaves must be redirected, or end up unused."""
    outputs: list[tuple[Value, ValueInfoProto]] | None = None
    """The main graph's outputs. Each value takes the name in its declaration."""
    kept: Sequence[Value] = ()
    declarations: Mapping[Value, ValueInfoProto] = field(default_factory=dict)
    """New declarations for values among `inputs`. A value takes the name in its declaration, if that changes."""
    plain_names: bool = False
    """Whether inner tensors and all nodes get the names that `ir.names.plain_names` gives."""


@dataclass(slots=True)
class Patch:
    """Says which values replace which. The rest follows from that.

    The detached nodes and constants that the new values need come along, and what nothing reads any more goes.
    """

    name: str
    """The pattern or pass that asks."""
    graph: Graph
    """Where the change is said to be. Each new node and value names its own graph."""
    redirects: Mapping[Value, Value]
    """Every reader of a key, new nodes included, will read its value instead."""
    unused: Sequence[Value] = ()
    """Values that nothing read even before, to be removed with what only they need."""
    header: Header | None = None


@dataclass(slots=True)
class Change:
    """What committing a patch did. Observers get it once the model is valid again."""

    patch: Patch
    redirects: dict[Value, Value]
    """Those that were made: chains are followed, unread values left out, and an `Identity` put where one must be."""
    unused: list[Value]
    """The patch's, and the unread values that it redirects."""
    added: list[Node]
    """In topological order, without the nodes of their bodies."""
    added_constants: list[Value]
    readers: list[Node] = field(default_factory=list)
    """Older nodes that now read another value. Some may be a `Graph.exit`, or have gone since."""
    removed: list[Node] = field(default_factory=list)
    """Without the nodes of their bodies."""
    removed_constants: list[Value] = field(default_factory=list)
    released: list[Value] = field(default_factory=list)
    """Values that lost a reader. Some may have gone since."""
    renames: list[tuple[str, str]] = field(default_factory=list)
    """The old and new name of each older value that took another."""
