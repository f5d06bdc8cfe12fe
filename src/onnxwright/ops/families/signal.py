"""Operators on signals and on text."""

from __future__ import annotations

from onnx import TensorProto

from onnxwright.ir import Type, tensor_type
from onnxwright.ops.call import Call, replaced
from onnxwright.ops.contents import FLOAT, INT64
from onnxwright.ops.registry import shape_rule
from onnxwright.ops.spelling import became_inputs
from onnxwright.ops.traits import EXPANSIVE, declare

declare("DFT STFT", EXPANSIVE)

became_inputs("DFT", axis=(2, 20))


@shape_rule("BlackmanWindow", "HammingWindow", "HannWindow")
def infer_window(call: Call) -> Type:
    return tensor_type(call.attrs.get("output_datatype", FLOAT), (call.size(call.scalar(0)),))


@shape_rule("MelWeightMatrix")
def infer_mel_weight_matrix(call: Call) -> Type:
    shape = (call.size(call.scalar(1)) // 2 + 1, call.size(call.scalar(0)))
    return tensor_type(call.attrs.get("output_datatype", FLOAT), shape)


@shape_rule("DFT")
def infer_fourier_transform(call: Call) -> Type:
    shape = call.shape()
    (listed,) = call.parameter("axis") or (1 if call.opset < 20 else -2,)
    onesided = call.attrs.get("onesided")
    gives_real = onesided and call.attrs.get("inverse")
    parts = 1 if gives_real else 2
    if listed is None:
        return tensor_type(call.elem_type, (*call.fresh_shape(len(shape) - 1), parts))
    axis = call.axis(listed, len(shape))
    length = call.size(call.scalar(1)) if call.has(1) else 2 * (shape[axis] - 1) if gives_real else shape[axis]
    shape = replaced(shape, axis, length // 2 + 1 if onesided and not gives_real else length)
    return tensor_type(call.elem_type, (*shape[:-1], parts))


@shape_rule("STFT")
def infer_short_time_transform(call: Call) -> Type:
    batch, samples = call.shape(0, 3 if call.input().shape is None else None)[:2]
    frame = call.size(call.scalar(3)) if call.has(3) else None
    if call.has(2):
        frame = call.shape(2, 1)[0]
    frame = call.size(frame)
    step = call.require_at_least(call.size(call.scalar(1)), 1)
    bins = frame // 2 + 1 if call.attrs.get("onesided", 1) else frame
    return tensor_type(call.elem_type, (batch, call.trunc_div(samples - frame, step) + 1, bins, 2))


@shape_rule("StringNormalizer")
def infer_string_normalizer(call: Call) -> Type:
    return tensor_type(TensorProto.STRING, (*call.shape()[:-1], call.fresh()))


@shape_rule("StringSplit")
def infer_string_split(call: Call) -> list[Type]:
    return [tensor_type(TensorProto.STRING, (*call.shape(), call.fresh())), tensor_type(INT64, call.shape())]


@shape_rule("TfIdfVectorizer")
def infer_tf_idf(call: Call) -> Type:
    return tensor_type(FLOAT, (*call.shape()[:-1], max(call.attrs["ngram_indexes"]) + 1))
