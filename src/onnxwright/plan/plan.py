"""`Plan`: a model's nodes in the order in which they run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from onnx import ModelProto

from onnxwright.build import GraphBuilder
from onnxwright.build.builder import Source
from onnxwright.build.nodes import suggest
from onnxwright.errors import BuildError, CyclicGraphError, ModelError, UnresolvedInputError, UsageError
from onnxwright.ir import Array, Change, Graph, LocalRewriting, Node, Value, clone_graph
from onnxwright.ir.tensor import KNOWN_ELEM_TYPES
from onnxwright.plan.description import ExecutionNode, TensorInfo, describe_nodes, describe_tensor
from onnxwright.plan.feeds import arguments, owned
from onnxwright.plan.functions import spell_out_overloads
from onnxwright.plan.memory import Peak, predict_peak
from onnxwright.plan.program import Environment, Program
from onnxwright.plan.weights import LazyMapping, Weights, stored
from onnxwright.rewrite import Engine, Pattern
from onnxwright.serde import collection_paused

_KEPT_PROGRAMS = 8
"""Each choice of outputs has a program of its own, which holds the constants that it has computed."""


class NodeTime(NamedTuple):
    node: ExecutionNode
    seconds: float
    """0 for a node that did not run: it is constant, or no output needs it."""


def build_plan(model: Source, *, base_dir: str | PathLike[str] | None = None) -> Plan:
    """The plan of a model file or proto, which is never changed. `base_dir` is where a proto's external data is."""
    try:
        builder = GraphBuilder(model, base_dir=base_dir)
    except (CyclicGraphError, UnresolvedInputError):
        raise
    except (ModelError, UsageError) as error:
        raise BuildError(str(error)) from error
    for value, tensor in stored(builder.graph).items():
        if tensor.elem_type not in KNOWN_ELEM_TYPES:
            raise BuildError(f"the weight {value.name!r} has the unknown element type {tensor.elem_type}")
    return Plan(builder)


class Plan:
    """A model's nodes in the order in which they run. `build_plan` makes one, and only `rewrite` changes it."""

    __slots__ = ("_builder", "_ir_version", "_order", "_programs", "_stored", "_unfused", "_weights")

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._ir_version = builder.model.ir_version
        self._weights = Weights()
        self._unfused: Graph | None = None
        """The graph before the first rewrite, which still has the tensors that were fused away."""
        self._order: tuple[ExecutionNode, ...] | None = None
        self._stored: Mapping[str, Array] | None = None
        self._programs: dict[tuple[str, ...], Program] = {}

    @property
    def execution_order(self) -> tuple[ExecutionNode, ...]:
        """The nodes in the file's order, except that one which stands too late moves before its first reader."""
        if self._order is None:
            self._order = describe_nodes(self._builder.model, self._builder.graph, self._weights)
        return self._order

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs that must be fed. One with an initializer counts as a weight, though a feed can override it."""
        graph = self._builder.graph
        needed = [value for value in graph.inputs if value not in graph.defaults and value not in graph.sparse]
        return tuple(describe_tensor(value.name, value.declared) for value in needed)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The outputs, as the model declares them."""
        graph = self._builder.graph
        return tuple(describe_tensor(value.name, info) for value, info in zip(graph.outputs, graph.declared_outputs))

    @property
    def weights(self) -> Mapping[str, Array]:
        """The initializers as read-only arrays, each read when it is first used."""
        if self._stored is None:
            tensors = {value.name: tensor for value, tensor in stored(self._builder.graph).items()}
            self._stored = LazyMapping(tensors, self._weights.read)
        return self._stored

    @property
    def rewrites(self) -> list[LocalRewriting]:
        """The record of every change, in order."""
        return list(self._builder.rewrites)

    def rewrite(self, *patterns: Pattern) -> int:
        """Apply patterns until none matches, in subgraphs too, and return how often they fired."""
        for given in patterns:
            if not isinstance(given, Pattern):
                raise UsageError(f"a plan is rewritten by patterns, which @pattern makes, not by {given!r}")
        builder = self._builder
        engine = Engine(builder, patterns)
        builder.model.observers.append(self._forget)
        try:
            with collection_paused():
                self._unfused = self._unfused or clone_graph(builder.graph, {})
                engine.run()
        finally:
            builder.model.observers.remove(self._forget)
        return sum(engine.report[name].matches for name in {given.name for given in patterns})

    @overload
    def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, *, profile: Literal[False] = False
    ) -> list[Any]: ...
    @overload
    def run(
        self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, *, profile: Literal[True]
    ) -> tuple[list[Any], list[NodeTime]]: ...
    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None, *, profile: bool = False) -> Any:
        """The model's outputs in order, or the tensors that `outputs` names. Only the nodes that they need run.

        With `profile`, a pair of those and the time of each node of `execution_order`.
        """
        graph = self._builder.graph
        if outputs is None:
            outputs = [value.name for value in graph.outputs]
        names = tuple(outputs) if isinstance(outputs, Iterable) and not isinstance(outputs, str) else (outputs,)
        if not all(isinstance(name, str) for name in names):
            raise UsageError(f"outputs must be the names of tensors, not {outputs!r}")
        given = arguments(graph, feeds, self._weights)
        if profile and (gone := [name for name in names if name not in _tensors(graph)]):
            raise UsageError(f"no node of the execution order computes {gone[0]!r}, so that run cannot be profiled")
        seconds: dict[Node, float] = {}
        with np.errstate(all="ignore"):
            results = owned(self._program(names).run(given, seconds if profile else None), set())
        if not profile:
            return results
        nodes = zip(self.execution_order, graph.ordered())
        return results, [NodeTime(described, seconds.get(node, 0.0)) for described, node in nodes]

    def peak_memory(
        self, dims: Mapping[str, int] | None = None, shapes: Mapping[str, Sequence[int]] | None = None
    ) -> Peak:
        """Predict the peak memory of `run`, given sizes for named dimensions or the shapes of inputs."""
        return predict_peak(self._builder, dims or {}, shapes or {})

    def to_onnx(self) -> ModelProto:
        """The plan as a model, in which each fused node calls a local function made of standard operators."""
        with collection_paused():
            proto = self._builder.to_onnx()
        spell_out_overloads(proto, self._ir_version)
        return proto

    def __repr__(self) -> str:
        return f"<Plan: {len(self._builder.graph.nodes)} nodes>"

    def _forget(self, change: Change) -> None:
        self._order = self._stored = None
        self._programs.clear()

    def _program(self, names: tuple[str, ...]) -> Program:
        program = self._programs.get(names)
        if program is None:
            if len(self._programs) >= _KEPT_PROGRAMS:
                self._programs.clear()
            graph, wanted = self._find(names)
            environment = Environment(self._builder, self._weights, self._builder.model.opsets)
            with collection_paused():
                program = self._programs[names] = Program(
                    environment, graph.ordered(), graph.inputs, wanted, stored(graph)
                )
        return program

    def _find(self, names: Sequence[str]) -> tuple[Graph, list[Value]]:
        """The tensors, and a graph that has them all."""
        for graph in filter(None, (self._builder.graph, self._unfused)):
            tensors = _tensors(graph)
            missing = [name for name in names if name not in tensors]
            if not missing:
                return graph, [tensors[name] for name in names]
        raise UsageError(f"the main graph has no tensor {missing[0]!r}{suggest(str(missing[0]), tensors)}")


def _tensors(graph: Graph) -> dict[str, Value]:
    computed = [value for node in graph.nodes for value in node.outputs if value]
    return {value.name: value for value in (*graph.inputs, *graph.constants, *graph.sparse, *computed)}
