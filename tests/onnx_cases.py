"""ONNX's own operator tests, and how a result is held to them."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support import session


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


def assert_same(got, want, case):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, case)
        return
    got, want = as_array(got), as_array(want)
    if want is None or want.dtype.kind in "OU":
        assert (got is None) if want is None else got.tolist() == want.tolist()
        return
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        rtol = max(case.rtol, 0.0 if want.dtype.itemsize > 2 else 2**-6)
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, max(case.atol, 1e-6))


def assert_passes(make_runner, model, case):
    inputs, outputs = case.data_sets[0]
    given = {
        value.name: data if as_array(data) is None else as_array(data)
        for value, data in zip(case.model.graph.input, inputs)
    }
    got = make_runner(model).run(None, {value.name: given[value.name] for value in model.graph.input})
    assert_same(list(got), list(outputs), case)


def runner_that_passes(model, case):
    """onnxruntime lacks some operators and types, and no runner passes the random cases."""
    for make_runner in (session, ReferenceEvaluator):
        try:
            assert_passes(make_runner, model, case)
        except Exception:
            continue
        return make_runner
    return None


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
