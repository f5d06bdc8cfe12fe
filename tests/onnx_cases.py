"""ONNX's own operator tests."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper


@cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(data):
    """None for what is no tensor."""
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.ndarray | np.generic) else None


def with_constant_inputs(model, inputs):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.ir_version = max(copy.ir_version, 4)
    for declared, data in zip(model.graph.input, inputs):
        if (array := as_array(data)) is not None:
            copy.graph.input.remove(declared)
            copy.graph.initializer.append(numpy_helper.from_array(array, declared.name))
    return copy
