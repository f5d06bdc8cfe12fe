"""The opsets of a new model, and the lowest IR version that it needs. A runtime refuses a newer one than it knows."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral

from onnx import TensorProto, defs, helper

from onnxwright.errors import BuildError
from onnxwright.ir import Model
from onnxwright.serde import standard_domain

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


def checked_opsets(opsets: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(opsets, Mapping):
        raise BuildError(f'opsets must map domains to versions, as in {{"": 18}}, not be {type(opsets).__name__}')
    for domain, version in opsets.items():
        newest = 2**31 - 1 if standard_domain(domain) else defs.onnx_opset_version()
        if not isinstance(domain, str) or not isinstance(version, Integral) or not 1 <= int(version) <= newest:
            raise BuildError(f"the opset of the domain {domain!r} must be a number from 1 to {newest}, not {version!r}")
    return {standard_domain(domain): int(version) for domain, version in opsets.items()}


def lowest_ir_version(model: Model) -> int:
    opsets = [helper.make_opsetid(domain, version) for domain, version in model.opsets.items()]
    newest_type = max([value.type.elem_type for value in model.values.values()], default=0)
    numbers = dict(TensorProto.DataType.items())
    for_types = next((version for version, last in _LAST_TYPES if newest_type <= numbers.get(last, newest_type)), 14)
    return max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), for_types, _WITH_FREE_INITIALIZERS)
