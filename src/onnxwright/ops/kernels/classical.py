"""The `ai.onnx.ml` operators that onnx's reference lacks."""

from __future__ import annotations

from typing import Any

from onnxwright.ir import Array
from onnxwright.ops.kernels.registry import kernel


@kernel("ai.onnx.ml::ZipMap")
def zip_map(x: Array, *, classlabels_int64s: tuple[int, ...] = (), classlabels_strings: tuple[str, ...] = ()) -> Any:
    """scikit-learn's classifiers end in it: a dictionary from label to probability for each row."""
    labels = classlabels_int64s or classlabels_strings
    return [dict(zip(labels, row, strict=True)) for row in x.reshape(-1, x.shape[-1]).tolist()]
