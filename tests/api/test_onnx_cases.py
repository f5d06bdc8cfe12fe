"""ONNX's operator tests, optimized as they are and with their inputs made constants."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_cases import all_cases, as_array, with_constant_inputs
from support import session

from onnxwright import optimize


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("constant", [False, True], ids=["inputs", "constants"])
def test_results_give_the_expected_outputs(constant):
    faults, changed, compared = [], 0, 0
    for case in all_cases():
        source = with_constant_inputs(case.model, case.data_sets[0][0]) if constant else case.model
        try:
            result = optimize(source)
            model = result.to_onnx()
            if result.rewrites:
                changed += 1
                assert is_valid(model) or not is_valid(source)
                if make_runner := runner_that_passes(source, case):
                    assert_passes(make_runner, model, case)
                    compared += 1
        except Exception as error:
            faults.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    assert not faults, "\n".join(faults)
    assert compared > 0.9 * changed > 200
