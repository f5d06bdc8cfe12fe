"""Model files in any of ONNX's formats, as protos."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from onnx import AttributeProto, ModelProto, TensorProto, parser, serialization

from onnxwright.errors import ModelError, UsageError
from onnxwright.serde import wire
from onnxwright.serde.batches import BatchedModel, naming_damage
from onnxwright.serde.protos import find_all
from onnxwright.serde.skeleton import read_skeleton
from onnxwright.serde.storage import Origin, SourceFile
from onnxwright.serde.strings import from_bytes, printable
from onnxwright.serde.tensors import encode_tensor, tensor_from_proto

_OTHER_FILES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "it is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"<!doctype html": "it is a web page, not an ONNX model",
    b"<html": "it is a web page, not an ONNX model",
}


def check_path(path: object, rule: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{rule}, not {type(path).__name__}")
    if "\0" in os.fspath(path):
        raise UsageError(f"{path!r} is not a path")


def text_format(path: Path) -> str | None:
    """The name that onnx has for the format of a file with this suffix, unless that is binary."""
    name = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def read_file(path: Path, origin: Origin) -> BatchedModel:
    """The model in a file. Its large tensors may be ranges of `origin.file`, which is set here."""
    name = text_format(path)
    try:
        with open(path, "rb") as file, naming_damage():
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):  # a pipe, which cannot be read twice
                data = file.read(wire.MAX_MESSAGE_BYTES)
                _check_start(data[:64])
                return BatchedModel(parse_text(data, name) if name else ModelProto.FromString(data))
            origin.file = SourceFile(path.resolve(), status)
            _check_start(file.read(64))
            file.seek(0)
            if name:
                return BatchedModel(parse_text(file.read(), name))
            rest, nodes, notes = read_skeleton(file, status.st_size)
            return BatchedModel(ModelProto.FromString(rest), nodes, notes)
    except OSError as error:
        hint = "; `optimize_folder` and `onnxwright optimize` take one" if path.is_dir() else ""
        raise ModelError(f"it cannot be read: {error.strerror}{hint}") from error


def _check_start(start: bytes) -> None:
    if not start:
        raise ModelError("the file is empty")
    for signature, problem in _OTHER_FILES.items():
        if start.lower().startswith(signature.lower()):
            raise ModelError(problem)


def parse_text(data: bytes, name: str) -> ModelProto:
    try:
        text = data.decode("utf-8-sig")
        if name == "onnxtxt":  # Its serializer warns that it is experimental, and warnings cannot be muted per thread.
            return parser.parse_model(text)
        return serialization.registry.get(name).deserialize_proto(text, ModelProto())
    except Exception as error:  # each format's parser has errors of its own
        message = error.args[0] if len(error.args) == 1 else error
        reason = " ".join((from_bytes(message) if isinstance(message, bytes) else str(message)).split())
        reason = reason if len(reason) < 240 else f"{reason[:120]} ... {reason[-120:]}"
        raise ModelError(f"it is not a model in the {name} format: {printable(reason)}") from None


def to_text(proto: ModelProto, name: str) -> bytes:
    """ONNX's own syntax leaves out what it cannot express, such as sparse tensors, so it is read back and compared."""
    with suppress(ModelError, UnicodeDecodeError):
        text: bytes = serialization.registry.get(name).serialize_proto(proto)
        if name != "onnxtxt" or _data_of(parse_text(text, name)) == _data_of(proto):
            return text
    raise OSError(f"the {name} format cannot hold this model's tensors or strings exactly; use .textproto or .onnx")


def _data_of(proto: ModelProto) -> list[object]:
    tensors = [wire.join(encode_tensor(tensor_from_proto(tensor))) for tensor in find_all(proto, TensorProto)]
    others = [repr((a.f, a.floats[:], a.s, a.strings[:])) for a in find_all(proto, AttributeProto)]
    return [*tensors, *others]
