"""Models as temporary files, which is how onnxruntime takes one of any size."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import ModelProto

from onnxwright import serde
from onnxwright.build import GraphBuilder
from onnxwright.errors import SaveError
from onnxwright.ir import Model
from onnxwright.serde.formats import text_format

Subject = Path | ModelProto | GraphBuilder | Model
"""A model to run."""


@contextmanager
def on_disk(subject: Subject) -> Iterator[Path]:
    """A binary file is used where it is. A builder is saved as users get it, shape notes included."""
    if isinstance(subject, Path) and subject.is_file() and not text_format(subject):
        yield subject
        return
    with TemporaryDirectory(prefix="onnxwright-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        if isinstance(subject, GraphBuilder):
            subject.save(path)
        elif isinstance(subject, ModelProto):
            try:
                path.write_bytes(subject.SerializeToString())
            except OSError as error:
                raise SaveError(f"cannot write {str(path)!r}: {error.strerror}") from error
        else:
            serde.save(subject if isinstance(subject, Model) else serde.load(subject), path)
        yield path
