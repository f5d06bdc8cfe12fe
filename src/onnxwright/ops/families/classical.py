"""The operators of `ai.onnx.ml`."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from onnxwright.dim import Dim, product
from onnxwright.ir import Array, Tensor, Type, tensor_type
from onnxwright.ops.call import Call, Unknown
from onnxwright.ops.contents import FLOAT, INT64
from onnxwright.ops.kernels import kernel
from onnxwright.ops.registry import shape_rule

_STRING = TensorProto.STRING


# Shapes and axes


def _named(*op_types: str) -> list[str]:
    return [f"ai.onnx.ml::{op_type}" for op_type in op_types]


def _listed(call: Call, *names: str) -> tuple[str, int]:
    """The first of these attributes that is a list with items, and its length."""
    for name in names:
        if type(items := call.attrs.get(name)) is tuple and items:
            return name, len(items)
    raise Unknown


def _rows(call: Call) -> Dim:
    """The number of samples in a matrix. For other ranks, runtimes and the specification disagree."""
    shape = call.shape()
    if len(shape) != 2:
        raise Unknown
    return shape[0]


@shape_rule(*_named("Binarizer", "Imputer"))
def infer_same(call: Call) -> Type:
    return tensor_type(call.elem_type, call.input().shape)


@shape_rule(*_named("Normalizer", "Scaler"))
def infer_rescale(call: Call) -> Type:
    return tensor_type(FLOAT, call.input().shape)


@shape_rule(*_named("CategoryMapper", "LabelEncoder"))
def infer_relabel(call: Call) -> Type:
    table = call.attrs.get("values_tensor")
    listed = {"values_strings": _STRING, "values_int64s": INT64, "values_floats": FLOAT}
    given: list[int] = [elem_type for name, elem_type in listed.items() if name in call.attrs]
    if isinstance(table, Tensor):
        given = [table.elem_type]
    elif not given and call.elem_type:  # The oldest form maps strings to integers, and back.
        given = [INT64 if call.elem_type == _STRING else _STRING]
    if len(given) != 1:
        raise Unknown
    return tensor_type(given[0], call.input().shape)


@shape_rule(*_named("OneHotEncoder"))
def infer_one_hot(call: Call) -> Type:
    return tensor_type(FLOAT, (*call.shape(), _listed(call, "cats_int64s", "cats_strings")[1]))


@shape_rule(*_named("ArrayFeatureExtractor"))
def infer_extract_features(call: Call) -> Type:
    return tensor_type(call.elem_type, (_rows(call), product(call.shape(1))))


@shape_rule(*_named("LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor"))
def infer_regress(call: Call) -> Type:
    targets = call.attrs.get("n_targets") or call.attrs.get("targets", 1)
    return tensor_type(call.elem_type if call.op.endswith("TreeEnsemble") else FLOAT, (_rows(call), targets))


@shape_rule(*_named("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"))
def infer_classify(call: Call) -> list[Type]:
    labels, classes = _listed(call, "classlabels_strings", "classlabels_ints", "classlabels_int64s")
    scores: Dim = classes
    if call.op.endswith("SVMClassifier") and classes > 2 and "prob_a" not in call.attrs:
        scores = call.fresh()  # One for each class, or for each pair of them.
    elif call.op.endswith("LinearClassifier") and _listed(call, "intercepts")[1] != classes != 2:
        scores = call.fresh()
    rows = _rows(call)
    return [tensor_type(_STRING if labels.endswith("strings") else INT64, (rows,)), tensor_type(FLOAT, (rows, scores))]


# Kernels


@kernel("ai.onnx.ml::ZipMap")
def zip_map(x: Array, *, classlabels_int64s: tuple[int, ...] = (), classlabels_strings: tuple[str, ...] = ()) -> Any:
    """Gives a dictionary from label to probability for each row, as the last node of scikit-learn's classifiers."""
    labels = classlabels_int64s or classlabels_strings
    return [dict(zip(labels, row, strict=True)) for row in x.reshape(-1, x.shape[-1]).tolist()]
