"""The lowest IR version that a model's contents need. A runtime refuses a newer one than it knows."""

from __future__ import annotations

from onnx import TensorProto, helper

from onnxwright.ir import Model

_WITH_FREE_INITIALIZERS = 4

# Each IR version with the last element type that it knows. Types are numbered in order of arrival.
_LAST_TYPES = (
    (4, "BFLOAT16"),
    (9, "FLOAT8E5M2FNUZ"),
    (10, "INT4"),
    (11, "FLOAT4E2M1"),
    (12, "FLOAT8E8M0"),
    (13, "INT2"),
)


def lowest_ir_version(model: Model) -> int:
    opsets = [helper.make_opsetid(domain, version) for domain, version in model.opsets.items()]
    newest_type = max([value.type.elem_type for value in model.values.values()], default=0)
    numbers = dict(TensorProto.DataType.items())
    for_types = next((version for version, last in _LAST_TYPES if newest_type <= numbers.get(last, newest_type)), 14)
    return max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), for_types, _WITH_FREE_INITIALIZERS)
