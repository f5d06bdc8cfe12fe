"""A model's protos, with the long lists of its main graph parsed in batches, so that they are never all in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, ValueInfoProto

from onnxwright.errors import ModelError
from onnxwright.serde import wire
from onnxwright.serde.protos import too_deep
from onnxwright.serde.skeleton import GRAPH_FIELD, TruncatedError


class BatchedModel(NamedTuple):
    proto: ModelProto
    """All but the batches."""
    node_batches: Sequence[bytes] = ()
    note_batches: Sequence[bytes] = ()

    def nodes(self) -> Iterator[NodeProto]:
        return chain.from_iterable(part.graph.node for part in self._parts(self.node_batches))

    def notes(self) -> Iterator[ValueInfoProto]:
        return chain.from_iterable(part.graph.value_info for part in self._parts(self.note_batches))

    def parts(self) -> Iterator[ModelProto]:
        """Together they hold every message of the model."""
        return self._parts([*self.node_batches, *self.note_batches])

    def _parts(self, batches: Iterable[bytes]) -> Iterator[ModelProto]:
        yield self.proto
        for batch in batches:
            with naming_damage():
                part = ModelProto.FromString(wire.field(GRAPH_FIELD, batch))
            yield part


@contextmanager
def naming_damage() -> Iterator[None]:
    """Turn the complaints of protobuf's parser into ours."""
    try:
        yield
    except TruncatedError:
        raise ModelError("it is truncated, or is not an ONNX model") from None
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise too_deep() from None
        raise ModelError("it is damaged, or is not an ONNX model") from None
