"""Reads a model file without its weights.

Only a large field can hold a weight, so the walk steps over all others, and protobuf parses them afterwards. Reads
are used, since the pages of a mapped file count as the process's memory.
"""

from __future__ import annotations

from typing import BinaryIO

from google.protobuf.message import DecodeError

from onnxwright.serde import wire
from onnxwright.serde.protos import too_deep

CUT_BYTES = 16384
"""Tensor data of more than this is left in the file."""

RANGE_KEY = "onnxwright.range"
"""The `external_data` entry that takes the data's place. Its value is the field's number, offset and length."""

GRAPH_FIELD = 7
_NODE_TAG, _NOTE_TAG = 1 << 3 | wire.DELIMITED, 13 << 3 | wire.DELIMITED
_HOLDS = {
    "model": {GRAPH_FIELD: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {4: "data", 9: "data", 10: "data"},  # packed floats and doubles are laid out as `raw_data` is
}
_LISTS = (7, 8, 9)
_MAX_DEPTH = 3 * wire.MAX_NESTING + 4


class TruncatedError(DecodeError):
    """The file ends within a field."""


def read_skeleton(file: BinaryIO, length: int) -> tuple[bytes, list[bytes], list[bytes]]:
    """The serialized `ModelProto` in a file, with a range in the place of each large tensor's data.

    The nodes and the shape notes of a large main graph come apart from the rest, each as a list of batches of fields.
    """
    batches: dict[int, list[bytes]] = {_NODE_TAG: [], _NOTE_TAG: []}
    try:
        return _message(file, "model", 0, length, 0, batches), batches[_NODE_TAG], batches[_NOTE_TAG]
    except IndexError:
        raise DecodeError("a message ends within a field's header") from None


def _message(file: BinaryIO, kind: str, start: int, stop: int, depth: int, batches: dict[int, list[bytes]]) -> bytes:
    if depth > _MAX_DEPTH:
        raise too_deep()
    parts: list[bytes] = []
    holds, read_header = _HOLDS[kind], wire.read_header
    is_main_graph = depth == 1
    while start < stop:
        # A header that starts within the first CUT_BYTES is whole, and a large field is the last to start there.
        file.seek(start)
        block = file.read(min(stop - start, CUT_BYTES + wire.MAX_HEADER_BYTES))
        last, end = min(stop - start, CUT_BYTES), 0
        while end < last and (not is_main_graph or block[end] == block[0]):  # A batch has one kind of field.
            header = end
            tag, payload, end = read_header(block, header)
        if start + end > stop:
            raise (DecodeError if depth else TruncatedError)("a field is longer than what holds it")
        number, inner = tag >> 3, holds.get(tag >> 3)
        if kind == "attribute" and number in _LISTS:  # A field for each number of a tree ensemble, and no weight.
            return b"".join([*parts, block, file.read(stop - start - len(block))])
        into = batches.get(tag, parts) if is_main_graph else parts
        if inner is None or end - payload <= CUT_BYTES:
            if end > wire.MAX_MESSAGE_BYTES:
                raise DecodeError("a field is longer than protobuf allows")
            into.append(block[:end] if end <= len(block) else block + file.read(end - len(block)))
        elif inner == "data":
            entry = wire.text(1, RANGE_KEY) + wire.text(2, f"{number} {start + payload} {end - payload}")
            parts += block[:header], wire.field(13, entry)
        else:
            message = _message(file, inner, start + payload, start + end, depth + 1, batches)
            into.append(block[:header] + wire.field(number, message))
        start += end
    return b"".join(parts)
