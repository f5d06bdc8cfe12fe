"""What ties a log to its source and its result. Stored logs depend on each rule here: never change one.

Nothing enters that a later release may do differently: not the order or the inner names of the result's nodes, no
shape note, no computed weight, and not how a tensor is written to a file.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from hashlib import blake2b
from typing import Any, cast

from onnx import TensorProto
from xxhash import xxh3_128, xxh3_128_hexdigest

from onnxwright.ir import Graph, Model, Node, Tensor, Value
from onnxwright.log.values import attributes_to_json, proto_to_json
from onnxwright.ops.recipes import Recipe
from onnxwright.serde.reader import NUMBERED_ABOVE
from onnxwright.serde.storage import CHUNK_BYTES, FileTensor, SourceFile
from onnxwright.serde.strings import to_bytes

_MAX_THREADS = 4
_SAMPLE_BYTES = 2048

_encoder = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False)


def compact_json(data: Any) -> bytes:
    return _encoder.encode(data).encode()


def source_id(tensor: Tensor, tensors: Collection[Tensor]) -> int | None:
    """`tensors` are the source's: a pattern may have taken one from another model."""
    return tensor.source_id if tensor in tensors else None


def as_recipe(tensor: Tensor) -> Recipe | None:
    """The tensor's recipe, if it is large. A small tensor is identified by its contents, however it was made."""
    return tensor if isinstance(tensor, Recipe) and tensor.nbytes > NUMBERED_ABOVE else None


def graph_fingerprint_and_key(source: Model) -> tuple[str, bytes]:
    """The fingerprint covers the structure, with the ids by which records name its parts, and the main graph's names.

    The key, which no log holds, follows from all of that and from a sample of each large tensor.
    """
    structure = _Structure(source, ())
    graphs = []
    for graph in source.graph.walk():
        outputs = [value for node in graph.nodes for value in node.outputs if value]
        values = [*graph.inputs, *graph.constants, *graph.sparse, *outputs]
        ids = [graph.id, *[value.id for value in values], *[node.id for node in graph.nodes]]
        names = [value.name for value in values] + [node.name for node in graph.nodes] if graph is source.graph else []
        graphs.append([ids, names, [structure.values[value] for value in values]])
    description = compact_json([structure.digest, graphs])
    key = blake2b(description)
    for tensor in source.tensors:
        if tensor.nbytes > NUMBERED_ABOVE:
            key.update(_sample(tensor))
    return xxh3_128_hexdigest(description), key.digest()


def _sample(tensor: Tensor) -> bytes:
    """Samples the middle and the end, since tables often begin with zeros. Reading all would slow a replay down."""
    if tensor.elem_type == TensorProto.STRING:
        return _contents(tensor).encode()
    starts = (tensor.nbytes - _SAMPLE_BYTES) // 2, tensor.nbytes - _SAMPLE_BYTES
    if isinstance(tensor, FileTensor):
        return b"".join([tensor.file.read(tensor.offset + start, _SAMPLE_BYTES) for start in starts])
    data = b"".join(tensor.chunks())
    return b"".join([data[start : start + _SAMPLE_BYTES] for start in starts])


class WeightsFingerprint:
    """A digest of every byte of the large tensors, wherever they are stored.

    Whatever is read of them after this is made, as by a save, is hashed in passing and need not be read again.
    """

    def __init__(self, source: Model) -> None:
        weights = [tensor for tensor in source.tensors if tensor.nbytes > NUMBERED_ABOVE]
        self._parts = [
            _HashingFile(each).finish if isinstance(each, FileTensor) else partial(_contents, each) for each in weights
        ]

    @cached_property
    def digest(self) -> str:
        with ThreadPoolExecutor(
            min(_MAX_THREADS, os.cpu_count() or 1)
        ) as pool:  # Reading leaves the interpreter's lock.
            return _digest(list(pool.map(lambda finish: finish(), self._parts)))


class _HashingFile:
    """Wraps a tensor's file, and hashes each read that continues where the last one ended."""

    def __init__(self, tensor: FileTensor) -> None:
        self._tensor, self._file, self._position, self._hash = tensor, tensor.file, tensor.offset, _start(tensor)
        tensor.file = cast(SourceFile, self)

    def read(self, offset: int, length: int) -> bytes:
        data = self._file.read(offset, length)
        if offset == self._position:
            self._hash.update(data)
            self._position += length
        return data

    def finish(self) -> str:
        self._tensor.file, end = self._file, self._tensor.offset + self._tensor.nbytes
        while self._position < end:
            self.read(self._position, min(CHUNK_BYTES, end - self._position))
        return self._hash.hexdigest()


def result_fingerprint(result: Model, tensors: Sequence[Tensor]) -> str:
    """`tensors` are those of the copy of the source that the records name."""
    return _Structure(result, tensors).digest


def _digest(data: Any) -> str:
    return xxh3_128_hexdigest(compact_json(data))


def _start(tensor: Tensor) -> xxh3_128:
    return xxh3_128(compact_json([tensor.elem_type, tensor.shape]))


def _contents(tensor: Tensor) -> str:
    digest = _start(tensor)
    if tensor.elem_type == TensorProto.STRING:
        digest.update(compact_json([to_bytes(item).hex() for item in tensor.array().flat]))
    else:
        for chunk in tensor.chunks():
            digest.update(chunk)
    return digest.hexdigest()


class _Structure:
    """The digest of a value follows from how it is computed, and that of a graph from the set of its nodes."""

    def __init__(self, model: Model, tensors: Sequence[Tensor]) -> None:
        self.values: dict[Value | None, str] = {None: ""}
        self._source_tensors = {*tensors, *model.tensors}
        self._tensors: dict[Tensor | None, str] = {None: ""}
        self._calls: dict[tuple[Any, ...], str] = {}
        graph = model.graph
        declared = [*[value.declared for value in graph.inputs], *graph.declared_outputs]
        self.digest = _digest(
            [
                model.ir_version,
                sorted(model.opsets.items()),
                list(map(proto_to_json, model.functions)),
                [value.name for value in (*graph.inputs, *graph.outputs)],
                [proto_to_json(None if info is None else info.type) for info in declared],
                self._graph(graph, 0),
            ]
        )

    def _graph(self, graph: Graph, depth: int) -> str:
        values, nodes = self.values, []
        for value in graph.constants:
            values[value] = self._tensor(value.const)
        for value, sparse in graph.sparse.items():
            values[value] = _digest(["sparse", proto_to_json(sparse)])
        for index, value in enumerate(graph.inputs):
            values[value] = _digest(["input", depth, index, values.get(value), self._tensor(graph.defaults.get(value))])
        for node in graph.ordered():
            parts = [self._call(node), *[values[value] for value in node.inputs]]
            parts += [_digest([body.attribute, self._graph(body, depth + 1)]) for body in node.bodies]
            nodes.append(digest := xxh3_128_hexdigest(" ".join(parts).encode()))
            for index, output in enumerate(node.outputs):
                if output is not None:
                    values[output] = f"{digest}.{index}"
        inputs, outputs = ([values[value] for value in side] for side in (graph.inputs, graph.outputs))
        return _digest([inputs, sorted([values[value] for value in graph.constants]), sorted(nodes), outputs])

    def _call(self, node: Node) -> str:
        overload = node.source.overload if node.domain and node.source else ""
        key = node.attrs, node.domain, node.op_type, overload, *[value is not None for value in node.outputs]
        if key not in self._calls:
            self._calls[key] = _digest([attributes_to_json(node.attrs, self._tensor), *key[1:]])
        return self._calls[key]

    def _tensor(self, tensor: Tensor | None) -> str:
        if tensor is not None and tensor not in self._tensors:
            number = source_id(tensor, self._source_tensors)
            if number is not None and tensor.nbytes > NUMBERED_ABOVE:
                digest = _digest(["source", number, tensor.elem_type, tensor.shape])
            elif recipe := as_recipe(tensor):
                attrs = attributes_to_json(recipe.attrs, self._tensor)
                call = [recipe.op, recipe.opset, attrs, list(map(self._tensor, recipe.inputs))]
                digest = _digest(["recipe", *call, recipe.output_count, recipe.output_index])
            else:
                digest = _contents(tensor)
            self._tensors[tensor] = digest
        return self._tensors[tensor]
