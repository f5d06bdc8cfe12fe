"""The opsets of a new model, and the lowest IR version that it needs. A runtime refuses a newer one than it knows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from numbers import Integral

from onnx import IR_VERSION, TensorProto, defs, helper

from onnxwright.errors import BuildError
from onnxwright.ir import Model, Tensor, tensor_type
from onnxwright.serde import standard_domain
from onnxwright.serde.types import innermost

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


def lowest_ir_version(model: Model, at_most: int = IR_VERSION) -> int:
    """The model's types must be inferred. Metadata needs no version, since an older reader skips it."""
    opsets = [helper.make_opsetid(domain, version) for domain, version in model.opsets.items()]
    for_opsets = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), _WITH_FREE_INITIALIZERS)
    if for_opsets >= at_most:
        return for_opsets
    return at_most if at_most > IR_VERSION else max(for_opsets, *_needs(model))


def _needs(model: Model) -> Iterator[int]:
    """The version with which each part of the model came."""
    types = {value.type for value in model.values.values()}
    for graph in model.graph.walk():
        yield 6 if graph.sparse else 0
        for node in graph.nodes:
            yield 11 if node.source and node.source.device_configurations else 0
            tensors = (item for item in node.attrs.values() if isinstance(item, Tensor))
            types.update(tensor_type(tensor.elem_type, None) for tensor in tensors)
    numbers = dict(TensorProto.DataType.items())
    for known in types:
        yield {"tensor": 0, "sequence": 6, "map": 6}.get(known.kind, 8)
        elem_type = innermost(known).elem_type
        yield next((version for version, last in _LAST_TYPES if elem_type <= numbers.get(last, elem_type)), 14)
    if model.source is not None:
        yield 11 if model.source.configuration else 7 if model.source.training_info else 0
    if model.functions:  # Their nodes have no types, so their needs are not known.
        yield model.ir_version
