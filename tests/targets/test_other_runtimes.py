"""Results in OpenVINO, OpenCV and tract, each where its extra is installed."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from notation import build
from support import parse, random_feeds, run

from onnxwright import Draft, Value, bisect, optimize, pattern
from onnxwright.errors import UsageError
from onnxwright.verify.other_runtimes import OtherRuntime
from onnxwright.verify.runtime import RunFailure

MODELS = Path(__file__).parents[1] / "models"
RUNTIMES = ("openvino", "opencv", "tract")

FORMS = """
x: T[1,8,8,8]
w: const T[8,8,1,1]
v: const T[8,32,1,1]
b: const T[8]
t = Conv(x, w, b, kernel_shape=[1, 1])
t = Reshape(Transpose(Reshape(t, [1, 2, 4, 8, 8]), perm=[0, 2, 1, 3, 4]), [1, 8, 8, 8])
t = Mul(t, Div(Clip(Add(Conv(t, w, b, kernel_shape=[1, 1]), 3), 0, 6), 6))
t = Reshape(Transpose(Reshape(t, [1, 8, 4, 2, 4, 2]), perm=[0, 1, 3, 5, 2, 4]), [1, 32, 4, 4])
t = AveragePool(Pad(Conv(t, v, kernel_shape=[1, 1]), pads=[0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[3, 3])
y = Div(Clip(t, 0, 6), 6)
""".strip()
"""A channel shuffle, a squeeze-and-excitation gate, a pixel unshuffle and a padded pool."""


def installed(name):
    runtime = OtherRuntime(name)
    if not runtime.is_installed:
        pytest.skip(f"the extra {name} is not installed")
    return runtime


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_default_result_is_right(name, tmp_path):
    runtime, source = installed(name), build(FORMS, 13)
    optimize(source).save(tmp_path / "result.onnx")
    feeds = random_feeds(source)
    np.testing.assert_allclose(runtime.load(tmp_path / "result.onnx").run(feeds)["y"], run(source, feeds)[0], atol=1e-4)


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize("model", ["gpt2.dynamo", "unet.raw"])
def test_models_pass_the_check_in_their_target(name, model):
    installed(name)
    verdict = optimize(MODELS / f"{model}.onnx", target=name).check(sorted(MODELS.glob(f"{model}.feeds*.npz")))
    assert verdict, verdict
    assert f"in {name}, on 2 of them, it agrees" in str(verdict)


def test_openvino_gets_what_it_misreads_in_other_words():
    installed("openvino")
    gate = "y = HardSigmoid(Conv(Relu(Gather(x, [2, 0, 3, 1], axis=1)), w), beta=0.0)"
    verdict = optimize(build(f"x: T[1,4,3,3]\nw: const T[4,4,1,1]\n{gate}"), target="openvino").check()
    assert verdict, verdict


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_image_is_resized_with_its_channels_first(mode):
    installed("opencv")
    moved = f'y = Transpose(Resize(x, None, float([1, 1, 2, 2]), mode="{mode}"), perm=[0, 2, 3, 1])'
    assert optimize(build("x: T[1,6,4,5]\n" + moved)).rewrites == []
    last = f'x: T[1,4,5,6]\ny = Resize(x, None, float([1, 2, 2, 1]), mode="{mode}")'
    verdict = optimize(build(last), target="opencv").check()
    assert verdict, verdict


def test_opencv_gets_a_bias_as_a_vector():
    installed("opencv")
    source = build("x: T[1,6,8]\nw: const T[8,4]\nb: const T[1,1,4]\ny = Add(MatMul(x, w), b)")
    assert not optimize(source, target="opencv", skip="LowerUnsupported").check()
    assert optimize(source, target="opencv").check()


def test_opencv_keeps_the_lookup_that_the_default_has():
    source = build("x: int32[4,1]\nw: const T[3,5]\ny = MatMul(Cast(Equal(x, int32([0, 1, 2])), to=T), w)")
    assert "Gather" in optimize(source, target="opencv").operators_after


@pattern("Concat(Slice(x, ...), Slice(x, ...), axis=1)")
def careless_rotation(op: Draft, x: Value) -> Value:
    """It is right by the standard, and gets past the limits that would stop it."""
    op.target = op.target.permissive()
    return op.Gather(x, [1, 2, 3, 0], axis=1)


def test_the_check_and_bisect_find_the_record_that_the_runtime_gets_wrong(tmp_path):
    installed("openvino")
    source = build(
        "x: T[1,4,3,3]\nw: const T[4,4,1,1]\n"
        "y = Conv(Concat(Slice(x, [1], [4], [1]), Slice(x, [0], [1], [1]), axis=1), w)"
    )
    skip = ["LowerUnsupported", "FoldChannelOrderIntoConv", "SlicesToSplit"]
    result = optimize(source, target="openvino", extra_patterns=[careless_rotation], skip=skip)
    verdict = result.check(random_feeds(source))
    assert verdict.problem.startswith("in openvino, the output 'y'")
    result.save_log(tmp_path / "log")
    culprit = bisect(source, tmp_path / "log", inputs=random_feeds(source))
    assert verdict.culprit.step.pattern == culprit.step.pattern == "CarelessRotation"


CONVERTED = """
x: T[1,16,8,8]
w: const T[96,16,3,3]
v: const T[96,96,1,1]
h: const T[96,1,1]
g: const T[96]
m: const T[96,120]
k: const T[120,16]
b: const T[16]
t = Relu(Conv(PRelu(Conv(x, w, kernel_shape=[3, 3]), h), v, kernel_shape=[1, 1]))
t = Resize(Mul(MaxPool(t, kernel_shape=[2, 2]), 0.1), None, float([1, 1, 2, 2]))
t = LayerNormalization(Reshape(Transpose(t, perm=[0, 2, 3, 1]), [1, 100, 96]), g, g)
y = Gemm(Reshape(Softplus(MatMul(t, m)), [100, 120]), k, b)
""".strip()
"""Operators that some runtime fails on in float16 or between integers, and matrices that no block of 64 divides."""


@pytest.mark.parametrize("name", RUNTIMES)
@pytest.mark.parametrize(("dtype", "calibrated"), [("float16", 0), ("int8", 0), ("int8", 1), ("int4", 0)])
def test_other_types_are_right_in_their_target(name, dtype, calibrated):
    installed(name)
    source = build(CONVERTED)
    feeds = random_feeds(source)
    options = {"target": name, "dtype": dtype, "calibration": [feeds] * 4 if calibrated else None}
    if (name, dtype) == ("tract", "int4"):
        with pytest.raises(UsageError, match="has no int4"):
            optimize(source, **options)
    else:
        verdict = optimize(source, **options).check(feeds)
        assert verdict and f"in {name}, on 1 of them, it agrees" in str(verdict), verdict


def test_the_values_of_a_quantized_model_are_compared_there():
    installed("openvino")
    text = "x: T[1,16,3,3]\nw: const T[96,16,1,1]\ny = Conv(Gather(x, ORDER, axis=1), w)"
    source = build(text.replace("ORDER", str([*range(1, 16), 0])) + "\nv: const T[96,96,1,1]\ny2 = Conv(y, v)")
    skip = ["LowerUnsupported", "FoldChannelOrderIntoConv"]
    verdict = optimize(source, target="openvino", dtype="int8", skip=skip).check(random_feeds(source))
    assert re.match("in openvino, the output 'y2?' has an error of", verdict.problem)


def test_tract_gets_named_sizes_with_another_opset_too():
    source = parse("g (float[?,4] x) => (float[?,4] y) { y = Relu(x) }", 13)
    assert optimize(source, target="tract", opset=17).to_onnx().graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_bench_uses_the_target():
    installed("opencv")
    timing = optimize(build(FORMS, 13), target="opencv").bench(seconds=0)
    assert timing.runtime == "opencv"
    assert " in opencv, ratio" in str(timing)


def test_a_refusal_and_a_crash_are_failures(tmp_path):
    runtime = installed("tract")
    onnx.save(build("x: T[2,2]\ny = Det(x)"), tmp_path / "model.onnx")
    with pytest.raises(RunFailure, match="Det"):
        runtime.load(tmp_path / "model.onnx")
    onnx.save(build("x: T[2,2]\ny = Neg(x)"), tmp_path / "model.onnx")
    runner = runtime.load(tmp_path / "model.onnx")
    runner._process.kill()
    with pytest.raises(RunFailure, match="it crashed"):
        runner.run({"x": np.ones((2, 2), np.float32)})


def test_the_check_says_where_it_did_not_run():
    verdict = optimize(build("x: T[2]\ny = Neg(x)"), target="ncnn").check()
    assert verdict.notes == ["it ran in onnxruntime, and not in ncnn"]
