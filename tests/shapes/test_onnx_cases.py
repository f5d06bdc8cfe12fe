"""No inferred type may disagree with an expected output of ONNX's own operator tests."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def as_array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.ndarray | np.generic) else None


def with_constant_inputs(model, inputs):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for declared, data in zip(model.graph.input, inputs):
        if (array := as_array(data)) is not None:
            copy.graph.initializer.append(numpy_helper.from_array(array, declared.name))
            copy.graph.input.remove(declared)
    return copy


def test_onnx_operator_cases(infer):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    solved = []
    for case in cases:
        inputs, outputs = case.data_sets[0]
        for model in (case.model, with_constant_inputs(case.model, inputs)):
            inference = infer(model)
            for declared, data in zip(model.graph.output, outputs):
                known, array = inference.type_of(declared.name), as_array(data)
                if array is None:
                    continue
                assert known.elem_type in (0, declared.type.tensor_type.elem_type), case.name
                if known.shape is not None:
                    assert len(known.shape) == array.ndim, case.name
                    assert all(a == b for a, b in zip(known.shape, array.shape) if isinstance(a, int)), case.name
                elements = zip(known.values or (), array.ravel()[:64].tolist())
                assert all(a == b for a, b in elements if isinstance(a, int)), case.name
                if model is not case.model:
                    solved.append(known.shape == array.shape)
    assert np.mean(solved) > 0.9
