"""Quantizing in the log, the check and the command."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from networks import items, language_model, mlp, network, residual_network, stored
from onnx import numpy_helper

import onnxwright
from onnxwright import optimize, pattern
from onnxwright.cli import main
from onnxwright.errors import CheckError, ReplayError


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "mlp.onnx")
    os.mkdir("data")
    for index, feeds in enumerate(items(mlp(), 8)):
        np.savez(f"data/{index}.npz", **feeds)


@pytest.fixture
def command(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["optimize", "mlp.onnx", "out.onnx", "--target", "onnxruntime", *arguments])
        return SimpleNamespace(exit_code=stop.value.code, output=capsys.readouterr().out)

    return call


@pytest.mark.parametrize("make", [language_model, residual_network])
@pytest.mark.parametrize("target", ["onnxruntime", None])
@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_log_replays_without_data(make, target, dtype, calibrated):
    model = make()
    result = optimize(model, dtype=dtype, target=target, calibration=items(model, 4) if calibrated else None)
    result.save_log("m.log")
    assert onnxwright.replay_log(model, "m.log").to_onnx() == result.to_onnx()
    assert calibrated or not os.path.exists("m.log.data")
    for count in range(0, len(result.rewrites), 3):
        onnx.checker.check_model(result.history.replayer(count).builder.to_onnx(), full_check=True)


def test_the_data_file_gives_no_weight_away_and_is_guarded():
    result = optimize("mlp.onnx", dtype="int8", target="onnxruntime", calibration="data")
    result.save_log("m.log")
    with open("m.log.data", "rb") as file:
        data = file.read()
    steps = [array.tobytes() for array in stored(result.to_onnx()).values() if array.dtype == np.int8]
    assert len(steps) == 3
    assert not any(found[:32] in data for found in steps)
    for damaged in (data[:-1], data[:100] + bytes([data[100] ^ 1]) + data[101:], b""):
        with open("m.log.data", "wb") as file:
            file.write(damaged)
        with pytest.raises(ReplayError, match=r"data file 'm\.log\.data' is damaged"):
            onnxwright.replay_log("mlp.onnx", "m.log")
    os.remove("m.log.data")
    with pytest.raises(ReplayError, match=r"data file 'm\.log\.data' cannot be read"):
        onnxwright.replay_log("mlp.onnx", "m.log")


def test_a_layer_is_explained():
    assert "QuantizeProduct" in str(optimize("mlp.onnx", dtype="int8", calibration="data").explain("second"))


@pytest.mark.parametrize("dtype", ["int8", "int4"])
@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_the_check_passes_a_sound_result_and_says_how(dtype, target):
    result = optimize("mlp.onnx", dtype=dtype, target=target)
    for verdict in (result.check(), onnxwright.check("mlp.onnx", result.to_onnx())):
        assert verdict
        assert verdict.tolerance == {"int8": 0.2, "int4": 0.4}[dtype]
        assert "2-norm" in str(verdict)
    assert not result.check(tolerance=1e-3)


def with_wrong_scale(model, layer, factor):
    name = [node.input[2] for node in model.graph.node if node.op_type == "DynamicQuantizeMatMul"][layer]
    scale = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * factor, name))
    return model


def test_the_check_catches_a_wrong_scale():
    made = with_wrong_scale(optimize("mlp.onnx", dtype="int8", target="onnxruntime").to_onnx(), 0, 2)
    assert "the output 'y' has an error of" in onnxwright.check("mlp.onnx", made).problem


def test_made_inputs_on_which_the_source_is_sensitive_fail_no_good_result_and_hide_no_fault():
    """As a language model is beside a random cache, this one is sensitive unless its batch is 3."""
    text = """g (float[n, s, 64] x) => (float[n, s, 64] y) <int64 three = {3}, float low = {1}, float high = {50}> {
        batch = Shape<end=1>(x)  calm = Equal(batch, three)  gain = Where(calm, low, high)
        p = MatMul(x, first)  m = Mul(p, gain)  t = Sin(m)  y = MatMul(t, last) }"""
    source = network(text, first=(64, 64), last=(64, 64))
    result = optimize(source, dtype="int8", target="onnxruntime")
    for verdict in (result.check(), onnxwright.check(source, result.to_onnx())):
        assert verdict
        assert "1 of 1 outputs are past the tolerance" in str(verdict)
    assert not result.check(tolerance=0.2)
    assert not result.check(inputs=items(source, 2))
    assert not onnxwright.check(source, with_wrong_scale(result.to_onnx(), -1, 1.35))


def test_a_source_that_is_too_sensitive_on_all_made_inputs_is_not_judged():
    text = "g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w)  y = Sin(p) }"
    source = network(text, w=np.random.default_rng(0).normal(0, 100, (64, 64)))
    with pytest.raises(CheckError, match="too sensitive"):
        optimize(source, dtype="int8", target="onnxruntime").check()


@pattern("Tanh(x)")
def slightly_wrong(op, x):
    return op.Sub(op.Mul(op.Sigmoid(op.Mul(x, 2.0)), 2.0), 1.002)


def test_quantizing_hides_no_fault_of_an_earlier_rewrite():
    result = optimize("mlp.onnx", dtype="int8", calibration="data", extra_patterns=[slightly_wrong])
    assert result.check().culprit.step.pattern == "SlightlyWrong"
    result.save_log("m.log")
    assert onnxwright.bisect("mlp.onnx", "m.log").step.pattern == "SlightlyWrong"


def test_bisection_finds_the_layer_that_passes_a_tolerance():
    optimize("mlp.onnx", dtype="int4", calibration="data").save_log("m.log")
    assert onnxwright.bisect("mlp.onnx", "m.log", inputs="data") is None
    assert onnxwright.bisect("mlp.onnx", "m.log", inputs="data", tolerance=0.01).step.pattern == "QuantizeProduct"


def test_the_command_says_what_was_lost(command):
    done = command("--dtype", "int8", "--calibration", "data", "--check", "--report", "r.html")
    assert done.exit_code == 0
    assert all(text in done.output for text in ("error on 2 held-out items", "third (int8)", "check passed"))
    with open("r.html", encoding="utf-8") as page:
        assert "held-out" in page.read()
    loss = json.loads(command("--dtype", "int8", "--calibration", "data", "--json").output)["loss"]
    assert loss["measured"]
    assert 0 < loss["errors"]["y"] < 0.05
    assert [layer["name"] for layer in loss["layers"]] == ["first", "second", "third"]


def test_the_command_says_what_it_could_not_do(command):
    assert "not measured" in command("--dtype", "int8").output
    assert not json.loads(command("--dtype", "int4", "--json").output)["loss"]["measured"]
    assert "need --calibration to get faster" in str(optimize(residual_network(), dtype="int8").loss)


def test_an_unmet_bound_writes_nothing(command):
    done = command("--dtype", "int8", "--calibration", "data", "--max-error", "1e-7", "--log", "m.log")
    assert done.exit_code != 0
    assert sorted(os.listdir()) == ["data", "mlp.onnx"]


@pytest.mark.parametrize(
    ("options", "unneeded"),
    [("target='onnxruntime').check(", r"rules.quantization verify.loss calibration"), ("dtype='int8'", "calibration")],
)
def test_only_what_is_asked_for_is_imported(options, unneeded):
    program = f"import sys, onnxwright; onnxwright.optimize('mlp.onnx', {options}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {f"onnxwright.{name}" for name in unneeded.split()} & set(loaded)
