"""New names for inputs, outputs and dimensions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from copy import deepcopy

from onnx import ValueInfoProto

from onnxwright.build import GraphBuilder
from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.ir import Graph, Header, Patch
from onnxwright.serde.types import dimension_names, dimensions


def interface_names(graph: Graph) -> tuple[set[str], set[str]]:
    """The names of the graph's inputs and outputs, and the names of their dimensions."""
    declarations = [*[value.declared for value in graph.inputs if value.declared], *graph.declared_outputs]
    sizes = {name for declared in declarations for name in dimension_names(declared.type) if name}
    return {value.name for value in (*graph.inputs, *graph.outputs)}, sizes


def rename(builder: GraphBuilder, names: Mapping[str, str]) -> None:
    """Applies all names at once, so that two can be swapped. An inner tensor that has a new name gives it up."""
    tensors, sizes = interface_names(builder.graph)
    holders = Counter(names.get(name, name) for name in tensors)
    for old, new in names.items():
        if old not in tensors | sizes:
            raise UsageError(f"no input, output or dimension is named {old!r}{suggest(old, tensors | sizes)}")
        if not (new and isinstance(new, str)):
            raise UsageError(f"the new name of {old!r} must be a text that is not empty, not {new!r}")
        if old in tensors and holders[new] > 1:
            raise UsageError(f"cannot rename {old!r} to {new!r}: another input or output has that name")
        if old in tensors and builder.model.is_kept(builder.model.values[old]):
            raise UsageError(f"cannot rename {old!r}: training or a quantization annotation refers to it")
    commit_names(builder, "Rename", names, {old: new for old, new in names.items() if old in sizes})


def commit_names(builder: GraphBuilder, record: str, tensors: Mapping[str, str], sizes: Mapping[str, str]) -> None:
    def renamed(name: str, old: ValueInfoProto) -> ValueInfoProto:
        new = deepcopy(old)
        new.name = tensors.get(name, name)
        for entry in dimensions(new.type):
            if text := entry.dim_param:  # It may be a formula, such as `past + seq`.
                entry.dim_param = sizes.get(text) or re.sub(r"[\w.]+", lambda word: sizes.get(word[0], word[0]), text)
        return new

    graph = builder.graph
    header = Header(
        inputs=list(graph.inputs),
        outputs=[(value, renamed(value.name, old)) for value, old in zip(graph.outputs, graph.declared_outputs)],
        declarations={value: renamed(value.name, value.declared) for value in graph.inputs if value.declared},
    )
    builder.commit(Patch(record, graph, {}, header=header))
