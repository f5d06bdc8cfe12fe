"""Loads a model from a file or a proto."""

from __future__ import annotations

import os
from functools import partial
from itertools import chain
from pathlib import Path
from sys import intern

from onnx import GraphProto, ModelProto, NodeProto

from onnxwright.errors import LimitError, ModelError
from onnxwright.ir import Graph, Model
from onnxwright.serde.batches import BatchedModel
from onnxwright.serde.collector import collection_paused
from onnxwright.serde.formats import check_path, read_file
from onnxwright.serde.protos import copy_without, find_all, naming_faults
from onnxwright.serde.reader import Reader, standard_domain
from onnxwright.serde.sources import Held, as_source
from onnxwright.serde.storage import LoadedModel, Origin
from onnxwright.serde.tensors import embed_data


def load(held: Held, base_dir: str | os.PathLike[str] | None = None) -> LoadedModel:
    """Read a model, and leave its large tensors on disk. The result shares nothing with a proto that it came from.

    External data is looked for in `base_dir`, by default the file's folder.
    """
    source, folder = as_source(held)
    folder = folder and folder.resolve() if base_dir is None else Path(base_dir).resolve()
    if isinstance(source, ModelProto):
        with naming_faults([source]):
            own = BatchedModel(ModelProto(graph=copy_without(source.graph, "initializer")))
            return _build(source, own, Origin(folder))
    check_path(source, "a model must be a path, a ModelProto, bytes or a binary file")
    path = Path(source)
    try:
        origin = Origin(folder or Path(os.path.realpath(path.parent)))
        batched = read_file(path, origin)
        with naming_faults(batched.parts()):
            return _build(batched.proto, batched, origin)
    except (ModelError, LimitError) as error:
        raise type(error)(f"{os.fspath(source)!r}: {error}") from error.__cause__


@collection_paused()
def _build(proto: ModelProto, own: BatchedModel, origin: Origin) -> LoadedModel:
    """`proto` may be the caller's. `own` is ours to keep, and need only have the graph, without initializers."""
    if not proto.HasField("graph"):
        raise ModelError("it has no graph, so it is truncated or not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise ModelError("it imports no opset, so it is truncated or not a valid model")
    for entry in chain(proto.opset_import, *[function.opset_import for function in proto.functions]):
        if not 0 <= entry.version < 2**31:
            raise ModelError(f"it imports the domain {entry.domain!r} in the impossible version {entry.version}")
    opsets = {intern(standard_domain(entry.domain)): entry.version for entry in proto.opset_import}
    source = copy_without(proto, "graph", "opset_import", "ir_version", "functions")
    functions = [copy_without(function) for function in proto.functions]
    for message in (*functions, *source.training_info):
        embed_data(message, origin)

    bindings = [(*info.initialization_binding, *info.update_binding) for info in source.training_info]
    variables = {binding.key for binding in chain.from_iterable(bindings)}
    reader = Reader(proto.ir_version, origin)
    main = reader.main_graph(own, proto.graph.initializer, variables)
    model = LoadedModel(main, opsets, proto.ir_version, source)
    model.origin, model.tensors, model.functions = origin, reader.tensors, functions
    model.encodings = reader.encodings
    model.reload = partial(_build, proto, own, origin)
    _keep_named(model)
    return model


def _keep_named(model: Model) -> None:
    """Keep the values that quantization annotations and training refer to by name."""
    assert model.source is not None
    names = []
    for graph in model.graph.walk():
        notes = graph.source.quantization_annotation if graph.source else ()
        present = _suffixed_names(model, graph) if notes else {}
        for note in notes:
            note.tensor_name = present.get(note.tensor_name, note.tensor_name)
            for entry in note.quant_parameter_tensor_names:
                entry.value = present.get(entry.value, entry.value)
            names += [note.tensor_name, *(entry.value for entry in note.quant_parameter_tensor_names)]
    for info in model.source.training_info:
        names += [
            text for entry in (*info.initialization_binding, *info.update_binding) for text in (entry.key, entry.value)
        ]
        names += [name for node in find_all(info, NodeProto) for name in node.input]
        names += [output.name for graph in find_all(info, GraphProto) for output in graph.output]
    for name in dict.fromkeys(names):
        if name in model.values:
            model.keep(model.values[name])


def _suffixed_names(model: Model, graph: Graph) -> dict[str, str]:
    """The values in a subgraph's reach that got a suffix, since another graph has their name, by their old names."""
    names = {}
    for scope in reversed(list(graph.scopes())):
        outputs = [value for node in scope.nodes for value in node.outputs if value]
        for value in (*scope.inputs, *scope.constants, *outputs):
            holder = model.values.get(value.name.removesuffix(f"_{value.id}"))
            if holder is not None and holder.graph is not scope:
                names[holder.name] = value.name
    return names
