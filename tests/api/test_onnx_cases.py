"""ONNX's operator tests, optimized as they are and with their inputs made constants."""

import pytest
from onnx_cases import all_cases, assert_passes, is_valid, runner_that_passes, with_constant_inputs

from onnxwright import optimize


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
