"""onnx's reference operators, for the rare ones that have no kernel. They are slow to import, and never fold."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxwright.ir import Attributes, OpaqueAttribute, Tensor, elem_type_of
from onnxwright.ops.kernels import Bound
from onnxwright.ops.schemas import NEWEST_OPSET, find_schema


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if isinstance(value, OpaqueAttribute):
        return AttributeProto.FromString(value.proto)
    value = numpy_helper.from_array(value.array()) if isinstance(value, Tensor) else value
    return helper.make_attribute(name, value, attr_type=kind)


def _as_ours(result: Any) -> Any:
    """Here a scalar is an array too, and an array of strings holds objects."""
    if not isinstance(result, np.ndarray | np.generic | str):
        return result
    array = np.asarray(result)
    return array.astype(object) if array.dtype.kind == "U" else array


def bind_reference(op: str, attrs: Attributes, opset: int, output_count: int) -> Bound | None:
    """None for an operator that onnx does not define, or that has a subgraph."""
    domain, _, op_type = op.rpartition("::")
    schema = find_schema(op_type, opset, domain)
    if schema is None or not attrs.keys() <= schema.attributes.keys():
        return None
    if any(formal.kind == AttributeProto.GRAPH for formal in schema.attributes.values()):
        return None
    outputs = [f"y{index}" for index in range(output_count)]
    opsets = [helper.make_opsetid(name, version) for name, version in {"": NEWEST_OPSET, domain: opset}.items()]

    @cache
    def evaluator(elem_types: tuple[int | None, ...]) -> ReferenceEvaluator:
        """Operators that are defined by a function need the types of their inputs."""
        names = ["" if elem_type is None else f"x{index}" for index, elem_type in enumerate(elem_types)]
        node = helper.make_node(op_type, names, outputs, domain=domain)
        node.attribute.extend(_attribute(name, value, schema.attributes[name].kind) for name, value in attrs.items())
        inputs = [
            helper.make_tensor_value_info(name, type_ or 0, None) for name, type_ in zip(names, elem_types) if name
        ]
        graph = helper.make_graph([node], op_type, inputs, list(map(helper.make_empty_tensor_value_info, outputs)))
        return ReferenceEvaluator(helper.make_model(graph, opset_imports=opsets))

    def bound(*inputs: Any) -> tuple[Any, ...]:
        elem_types = [None if x is None else elem_type_of(x.dtype) if isinstance(x, np.ndarray) else 0 for x in inputs]
        feeds = {f"x{index}": x for index, x in enumerate(inputs) if x is not None}
        with np.errstate(all="ignore"):
            results = evaluator(tuple(elem_types)).run(None, feeds)
        return tuple(map(_as_ours, results))

    return bound
