"""The tests take onnxruntime and onnx for the truth. Those that an older release gets wrong are skipped with it."""

import os
import re

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ONNXWRIGHT_STRICT", "1")

import onnx
import onnxruntime
import pytest

from onnxwright.cli import main

# Python 3.10 gets no later onnxruntime than 1.23. It lacks kernels, and treats empty tensors and NaN differently.
NEED_NEW_RUNTIME = (
    r"test_results_give_the_expected_outputs",
    r"test_promises_hold_on_random_graphs",
    r"test_trap\[quantization_pair-opset",
    r"test_traps\[cast_chain",
    r"test_winograd_crops_and_pads_partial_tiles",
    r"test_folded_values_are_those_of_onnxruntime\[Erf",
    r"test_activations_in_blocks\[PRelu",
    r"test_empty_tensors_where_onnx_leaves_the_result_open",
    r"test_normalization\[float16",
    r"test_pooling\[AveragePool",
    r"test_recurrence\[.*-RNN",
    r"test_the_runtime_gets_no_cause_to_quantize_an_operand",
    r"test_results_stay_in_every_opset\[one_hot",
    r"test_example\[.*-(ScaledSumAsMean|FuseAttention|BroadcastBatches|FoldPadIntoWindow|RemoveCountingGatherNd)\]",
    r"test_example\[.*-(GatherOneHotRows|EinsumAsMatmul|WinogradConvolution|ReduceByProduct|MoveGuardToResult)\]",
    r"test_example\[.*-(MergeViews|FuseRotatedHalves|FoldRestIntoRotaryEmbedding)\]",
    r"test_any_spelling_is_one_node\[11\]",
    r"test_random_graphs\[[05]\]",
    r"test_older_spellings\[(7-y = Slice|13-y = ReduceMean)",
    r"test_solved_and_right\[y(, i)? = (Einsum|ReduceSum|TopK)",
    r"test_windows\[ConvTranspose",
)
# onnx 1.19 has wrong expected outputs, infers an empty backward Slice wrongly, and ends at opset 24.
NEED_NEW_ONNX = (
    r"test_kernels_pass_the_cases_of_onnx",
    r"test_chain_keeps_its_results\[(8|34)\]",
    r"test_example\[.*-FuseAttention\]",
)


def pytest_collection_modifyitems(items):
    for package, least, names in ((onnxruntime, (1, 32), NEED_NEW_RUNTIME), (onnx, (1, 24), NEED_NEW_ONNX)):
        if tuple(map(int, package.__version__.split(".")[:2])) < least:
            for item in items:
                if any(re.match(name, item.name) for name in names):
                    item.add_marker(pytest.mark.skip(f"needs {package.__name__} {least[0]}.{least[1]}"))


@pytest.fixture
def command(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return call
