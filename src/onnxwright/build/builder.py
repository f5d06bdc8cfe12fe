"""`GraphBuilder`: a model being written or rewritten, with its shapes and the records of its changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from types import EllipsisType
from typing import Literal, overload

from onnx import GraphProto, ModelProto, ValueInfoProto

from onnxwright import serde
from onnxwright.build.author import Author
from onnxwright.build.nodes import NodeMaker
from onnxwright.build.versions import checked_opsets, lowest_ir_version
from onnxwright.errors import BuildError
from onnxwright.ir import NEW, Change, Graph, LocalRewriting, Model, Node, Patch, Value, commit
from onnxwright.ops.validity import load_valid
from onnxwright.shapes import Inference, declare

DEFAULT_OPSET = 18

Source = ModelProto | str | PathLike[str]


class GraphBuilder(Author):
    """Builds a new model, or extends the one given, which is never changed itself.

    Values are known by name. A call that fails has changed nothing.
    """

    def __init__(
        self,
        model: Source | Model | EllipsisType = ...,
        *,
        opsets: Mapping[str, int] | None = None,
        name: str = "main",
        base_dir: str | PathLike[str] | None = None,
    ) -> None:
        wanted = checked_opsets({} if opsets is None else opsets)
        self._is_authored = model is ...
        if isinstance(model, EllipsisType):
            model = Model(Graph(name), {"": DEFAULT_OPSET} | wanted, 0, ModelProto(producer_name="onnxwright"))
        elif not isinstance(model, Model):
            model = load_valid(model, base_dir)
        for domain, version in wanted.items():
            if model.opsets.setdefault(domain, version) != version:
                raise BuildError(f"the model imports {domain!r} at {model.opsets[domain]}, not at {version}")
        super().__init__(model, model.graph, model.values)
        self.rewrites: list[LocalRewriting] = []
        """The changes committed so far."""
        self.draft: NodeMaker | None = None
        """What rewrites make their nodes with, once one has run."""
        self.notes_for_people = False
        """Whether the shape notes give each symbolic size its formula. Some runtimes refuse that, or run slower."""
        self._inference: Inference | None = None
        self._inferred_at = 0
        self._removed: list[Node] = []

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
        self._removed += change.removed
        return change

    def free_removed(self) -> None:
        """Part removed nodes from their outputs. The two form a cycle, and a run pauses the cycle collector."""
        for node in self._removed:
            for value in node.outputs:
                if value is not None:
                    value.producer = None
        self._removed.clear()

    @overload
    def to_onnx(self, kind: Literal["model"] = "model") -> ModelProto: ...
    @overload
    def to_onnx(self, kind: Literal["graph"]) -> GraphProto: ...
    def to_onnx(self, kind: str = "model") -> ModelProto | GraphProto:
        """Return the model as a proto, or only its graph."""
        if kind not in ("model", "graph"):
            raise BuildError(f"a builder exports a 'model' or a 'graph', not {kind!r}")
        with serde.collection_paused(), self._finished() as model:
            proto = serde.to_proto(model)
        return proto if kind == "model" else proto.graph

    def build_graph(self) -> GraphProto:
        """Return the graph as a proto."""
        return self.to_onnx("graph")

    def save(
        self,
        path: str | PathLike[str],
        progress: Callable[[int, int], None] | None = None,
        transaction: serde.Transaction | None = None,
        external_data: bool | None = None,
    ) -> None:
        """Write the model atomically, streaming its weights. `progress` gets the bytes done and the total."""
        with self._finished() as model:
            serde.save(model, path, progress, transaction, external_data)

    def saved_size(self) -> int:
        """The bytes that `save` writes in the binary format, external data included. No weight is read."""
        with self._finished() as model:
            return serde.saved_size(model)

    @contextmanager
    def _finished(self) -> Iterator[Model]:
        self.refresh_shapes()
        if self._is_authored:
            self.model.ir_version = max(self.model.ir_version, lowest_ir_version(self.model))
        self.model.declarations = declare(self.model, self.inference.exposure, self.notes_for_people)
        try:
            yield self.model
        finally:
            self.model.declarations = None

    def _find(self, name: str) -> Value | None:
        value = self._values.get(name)
        return value if value is not None and value.graph is self.graph else None

    def _add_value(self, value: Value) -> None:
        """A name is the user's to choose even if a body has it too."""
        if value.id == NEW:
            self.model.attach_value(value)
        self.model.claim_name(value, value.name)

    def _add_node(self, node: Node) -> None:
        self.model.attach_node(node)
        for body in node.bodies:
            self.model.attach_graph(body)
        for value in node.outputs:  # Before those of its bodies, which make way.
            if value is not None and self._values.setdefault(value.name, value) is not value:
                self._add_value(value)
        self.model.give_names()

    def _add_output(self, value: Value, declared: ValueInfoProto) -> None:
        if self.graph.exit in value.uses:
            raise BuildError(f"{value.name!r} is an output already")
        self.graph.exit.append_input(value)
        self.graph.declared_outputs.append(declared)
