"""The tests take onnxruntime and onnx for the truth. Those that an older release gets wrong are skipped with it."""

import os
import re

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ONNXWRIGHT_STRICT", "1")

import onnx
import onnxruntime
import pytest

from onnxwright.cli import main

# Python 3.10 gets no later onnxruntime than 1.23. Each defect of that release has the tests that it fails.
OLD_RUNTIME = {
    "crashes on some of the inputs": (
        r"test_example\[.*-(GatherOneHotRows|EinsumAsMatmul)\]",
        r"test_older_spellings\[7-y = Slice",
        r"test_results_stay_in_every_opset\[one_hot",
        r"test_solved_and_right\[(y = Einsum<equation=.\.\.\.ij,\.\.\.jk.>|y, i = TopK\(x, k\))",
        r"test_windows\[ConvTranspose",
    ),
    "cannot broadcast a product over an empty batch": (
        r"test_example\[.*-(BroadcastBatches|MoveGuardToResult|ReduceByProduct|WinogradConvolution)\]",
        r"test_winograd_crops_and_pads_partial_tiles",
    ),
    "refuses a -1 in the target of an empty tensor": (
        r"test_a_rest_beside_a_zero_stays_computed",
        r"test_empty_tensors_where_onnx_leaves_the_result_open",
        r"test_example\[.*-RemoveCountingGatherNd\]",
        r"test_random_waveform_networks_keep_their_results",
    ),
    "gives the reduction of an empty tensor a wrong shape": (
        r"test_example\[.*-ScaledSumAsMean\]",
        r"test_older_spellings\[13-y = ReduceMean",
        r"test_random_graphs\[[05]\]",
        r"test_solved_and_right\[y = ReduceSum<keepdims=0>",
    ),
    "has no QuantizeLinear in opset 23": (
        r"test_a_quantized_model_is_small_and_close\[opset 23-None-int8-True",
        r"test_example\[views.*-MergeViews\]",
        r"test_trap\[quantization_pair-opset",
    ),
    "refuses some masks of Attention, and gives NaN for others": (
        r"test_any_spelling_is_one_node\[11\]",
        r"test_example\[.*-FuseAttention\]",
    ),
    "loses a NaN in Erf, and makes one in PRelu": (
        r"test_activations_in_blocks\[PRelu",
        r"test_folded_values_are_those_of_onnxruntime\[Erf",
    ),
    "loses digits in a LayerNormalization": (
        r"test_an_operator_goes\[LayerNormalization.*Add\(x, 100\)",
        r"test_balancing_keeps_the_results_of_random_networks\[2\]",
        r"test_normalization\[float16",
    ),
    "miscounts the padding of an AveragePool": (r"test_pooling\[AveragePool",),
    "gives other values for an RNN": (r"test_recurrence\[.*-RNN-1",),
    "skips the integer in a cast from a float to a boolean": (r"test_traps\[cast_chain",),
    "crashes on the quantized model": (r"test_the_runtime_gets_no_cause_to_quantize_an_operand",),
}
OLD_ONNX = {
    "has fewer test cases, and some with wrong outputs": (
        r"test_cases_pass_or_are_refused_by_name\[opset",
        r"test_kernels_pass_the_cases_of_onnx",
        r"test_tracks_hold_on_onnx_operator_cases",
    ),
    "does not dispute the size of a Resize": (
        r"test_a_disputed_size_stays_open_in_all_that_follows\[Resize",
        r"test_example\[.*-SettleDisputedSize\]",
    ),
    "ends at opset 24": (r"test_example\[.*-FuseAttention\]",),
    "cannot parse the name of a size in quotes": (r"test_anonymous_sizes_are_tried_apart",),
}


def pytest_collection_modifyitems(items):
    for package, least, defects in ((onnxruntime, (1, 32), OLD_RUNTIME), (onnx, (1, 24), OLD_ONNX)):
        is_old = tuple(map(int, package.__version__.split(".")[:2])) < least
        for defect, names in defects.items() if is_old else ():
            for item in items:
                if re.match("|".join(names), item.name):
                    item.add_marker(pytest.mark.skip(f"an old {package.__name__} {defect}"))


@pytest.fixture
def command(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return call
