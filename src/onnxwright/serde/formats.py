"""Model files in any of ONNX's formats, as protos."""

from __future__ import annotations

import os
import stat
import warnings
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, serialization

from onnxwright.errors import LimitError, ModelError
from onnxwright.serde import wire
from onnxwright.serde.skeleton import TruncatedError, read_skeleton
from onnxwright.serde.storage import Origin, SourceFile

_OTHER_FILES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "is a zip archive, such as a PyTorch checkpoint, not an ONNX model",
    b"\x1f\x8b": "is compressed with gzip; unpack it first",
    b"<!doctype html": "is a web page, not an ONNX model",
    b"<html": "is a web page, not an ONNX model",
}


def text_format(path: Path) -> str | None:
    """The name that onnx has for the format of a file with this suffix, unless that is binary."""
    name = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def read_file(path: Path, origin: Origin) -> ModelProto:
    """The model in a file. Its large tensors may be ranges of `origin.file`, which is set here."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):  # a pipe, which cannot be read twice
                data = file.read(wire.MAX_MESSAGE_BYTES)
                _check_start(data[:64])
                return _parse_text(data, path) if text_format(path) else ModelProto.FromString(data)
            origin.file = SourceFile(path.resolve(), status, is_external=False)
            _check_start(file.read(64))
            file.seek(0)
            if text_format(path):
                return _parse_text(file.read(), path)
            return ModelProto.FromString(read_skeleton(file, status.st_size))
    except OSError as error:
        raise ModelError(f"cannot be read: {error.strerror}") from error
    except TruncatedError:
        raise ModelError("is truncated, or is not an ONNX model") from None
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise LimitError(f"subgraphs or types are nested more than {wire.MAX_NESTING} deep") from None
        raise ModelError("is damaged, or is not an ONNX model") from None


def _check_start(start: bytes) -> None:
    if not start:
        raise ModelError("is empty")
    for signature, problem in _OTHER_FILES.items():
        if start.lower().startswith(signature.lower()):
            raise ModelError(problem)


def _parse_text(data: bytes, path: Path) -> ModelProto:
    name = text_format(path)
    assert name is not None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the format is experimental
            return serialization.registry.get(name).deserialize_proto(data.decode("utf-8-sig"), ModelProto())
    except Exception as error:  # each format's parser has errors of its own
        reason = " ".join(str(error).split())[:300]
        raise ModelError(f"is not a model in the {name} format: {reason}") from None


def to_text(proto: ModelProto, name: str) -> bytes:
    return serialization.registry.get(name).serialize_proto(proto)
