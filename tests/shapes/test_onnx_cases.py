"""No inferred type may disagree with an expected output of ONNX's own operator tests."""

import numpy as np
from onnx_cases import all_cases, as_array, with_constant_inputs


def test_onnx_operator_cases(infer):
    solved = []
    for case in all_cases():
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
