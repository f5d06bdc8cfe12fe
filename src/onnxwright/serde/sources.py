"""What a program may hold a model in, besides a path and a proto."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from onnxwright.errors import ModelError


class _IrModel(Protocol):
    """An `onnx_ir.Model`, whose package is not imported here."""

    @property
    def opset_imports(self) -> object: ...


class _Program(Protocol):
    """PyTorch's `ONNXProgram`."""

    @property
    def model(self) -> _IrModel: ...


Held: TypeAlias = ModelProto | str | os.PathLike[str] | bytes | IO[bytes] | _IrModel | _Program


def as_source(held: Any) -> tuple[Any, Path | None]:
    """A proto for a model in memory or in an open file, with the folder of its external data if that is known.

    Anything else comes back as it is.
    """
    folder = None
    if onnx_ir := sys.modules.get("onnx_ir"):
        for model in (held, getattr(held, "model", None)):
            if isinstance(model, onnx_ir.Model):
                tensors = [value.const_value for value in model.graph.initializers.values()]
                folders = (Path(tensor.base_dir) for tensor in tensors if hasattr(tensor, "base_dir"))
                return onnx_ir.to_proto(model), next(folders, None)
    if hasattr(held, "read"):
        name = getattr(held, "name", None)
        folder = Path(name).parent if isinstance(name, str) and os.path.isfile(name) else None
        if not isinstance(held.read(0), bytes):
            raise ModelError("a model's file must be open in binary mode")
        held = held.read()
    if isinstance(held, bytes | bytearray | memoryview):
        try:
            return ModelProto.FromString(bytes(held)), folder
        except DecodeError:
            raise ModelError("the bytes are damaged, or are not an ONNX model") from None
    return held, None
