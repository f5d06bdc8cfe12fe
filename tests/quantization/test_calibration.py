"""What data adds: a smaller error, a measurement of it, and a bound on it."""

import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest
from networks import error, items, language_model, mlp, network, normal, residual_network, stored
from support import op_types

from onnxwright import optimize
from onnxwright.calibration import budget
from onnxwright.calibration.statistics import choose_grid
from onnxwright.errors import AccuracyError, ExecutionError, UsageError
from onnxwright.plan import array_store
from onnxwright.rules.quantization import balancing


def calibrated(model, data=None, dtype="int8", **options):
    return optimize(model, dtype=dtype, target="onnxruntime", calibration=data or items(model, 16), **options)


def gain_of_calibration(model, data, unseen, dtype="int8"):
    blind = optimize(model, dtype=dtype, target="onnxruntime").to_onnx()
    return error(model, blind, unseen) / error(model, calibrated(model, data, dtype).to_onnx(), unseen)


def gain_of_balancing(model, monkeypatch, **options):
    def loss():
        made = optimize(model, dtype="int8", target="onnxruntime", **options).to_onnx()
        return error(model, made, items(model, 4, first=100))

    with monkeypatch.context() as patch:
        patch.setattr(balancing, "_factors", lambda _, readers: np.ones(readers[0].input_channels))
        unbalanced = loss()
    return unbalanced / loss()


def after_balancing(result):
    last = max(n for n, record in enumerate(result.rewrites, 1) if record.pattern_name == "BalanceChannels")
    return result.history.replayer(last).builder.to_onnx()


OUTLIERS = np.where(np.arange(64) % 16, 1, 100).astype(np.float32)


@pytest.mark.parametrize(
    ("start", "weights", "multiplications"),
    [
        ("h = LayerNormalization(x, gain, gain)", {"gain": OUTLIERS}, 0),
        ("a = MatMul(x, v)  b = Add(a, c)  h = Relu(b)", {"v": normal(64, 64) * OUTLIERS, "c": (64,)}, 0),
        ("a = MatMul(x, v)  b = Sigmoid(x)  h = Mul(b, a)", {"v": normal(64, 64) * OUTLIERS}, 0),
        ("a = MatMul(x, v)  h = Softplus(a)", {"v": normal(64, 64) * OUTLIERS}, 1),
    ],
    ids=["gain", "earlier weight", "gate", "nowhere"],
)
def test_outliers_move_into_the_weights(start, weights, multiplications, monkeypatch):
    text = f"g (float[n, s, 64] x) => (float[n, s, 48] y) {{ {start}  y = MatMul(h, w) }}"
    model = network(text, w=normal(64, 48, seed=3) / OUTLIERS[:, None], **weights)
    assert gain_of_balancing(model, monkeypatch, calibration=items(model, 16)) > 5
    balanced = after_balancing(calibrated(model))
    added = [node for node in balanced.graph.node if node.op_type == "Mul" and node.input[1] in stored(balanced)]
    assert sum(node.input[0] != "x" for node in added) == multiplications


@pytest.mark.parametrize(
    "start", ["h = LayerNormalization(x, gain)", "a = Tanh(x)  b = Mul(a, gain)  h = Add(b, gain)"]
)
def test_an_uneven_gain_needs_no_data(start, monkeypatch):
    text = f"g (float[n, s, 64] x) => (float[n, s, 48] y, float[n, s, 64] h) {{ {start}  y = MatMul(h, w) }}"
    model = network(text, w=normal(64, 48, seed=3) / OUTLIERS[:, None], gain=OUTLIERS)
    assert gain_of_balancing(model, monkeypatch) > 5


@pytest.mark.parametrize("make", [residual_network, language_model, mlp])
def test_balancing_keeps_the_results(make):
    model = make()
    assert error(model, after_balancing(calibrated(model)), items(model, 3, first=100)) < 1e-5


@pytest.mark.parametrize("seed", range(25))
def test_balancing_keeps_the_results_of_random_networks(seed):
    rng, values, lines, weights = np.random.default_rng(seed), ["x"], [], {"c": (8, 1, 1), "k": np.array(0.3)}
    weights |= {"v": np.linspace(0.5, 2, 8), "flat": [0, 8, -1], "square": [0, 8, 8, 8]}
    steps = ["Relu({0})", "Add({0}, {1})", "Sub(c, {0})", "Mul({0}, {1})", "Mul(c, {0})", "Max({0}, k)", "Tanh({0})"]
    steps += ["MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>({0})", "BatchNormalization({0}, v, v, v, v)"]
    steps += ["LayerNormalization({0}, v)", "Transpose<perm=[0, 2, 1, 3]>({0})", "PRelu({0}, c)"]
    for index in range(14):
        operands, groups = (values[-1], rng.choice(values[-4:])), rng.choice([1, 2, 8])
        weights[f"w{index}"] = rng.standard_normal((8, 8 // groups, 1, 1)) * rng.uniform(0.1, 1, (8, 1, 1, 1))
        step = f"Conv<group={groups}>({{0}}, w{index})" if index % 3 == 0 else rng.choice(steps)
        lines.append(f"t{index} = {step.format(*operands)}")
        values.append(f"t{index}")
    text = f"g (float[n, 8, 8, 8] x) => (float[n, 8, 8, 8] y) {{ {'  '.join(lines)}  y = Tanh(t13) }}"
    model = network(text, **weights)
    result = calibrated(model, items(model, 4))
    first = next(n for n, record in enumerate(result.rewrites) if record.pattern_name.startswith("Quantize"))
    assert error(model, result.history.replayer(first).builder.to_onnx(), items(model, 2, first=100), False) < 1e-4


def test_errors_cancel_where_inputs_are_correlated():
    model = network("g (float[s, 64] x) => (float[s, 48] y) { y = MatMul(x, w) }", w=(64, 48))
    data = [{"x": normal(100, 6, seed=seed) @ normal(6, 64)} for seed in range(2, 22)]
    assert gain_of_calibration(model, data[:16], data[16:], "int4") > 3


def test_the_bias_takes_up_the_mean_error():
    model = network("g (float[s, 64] x) => (float[s, 48] y) { y = Gemm(x, w, b) }", w=(64, 48), b=(48,))
    data = [{"x": np.linspace(1, 2, 64, dtype=np.float32) + normal(100, 64, seed=seed) / 2} for seed in range(20)]
    assert gain_of_calibration(model, data[:16], data[16:], "int4") > 8


def test_a_grid_clips_only_what_costs_less_than_it_gains():
    common = np.abs(np.random.default_rng(0).laplace(size=1 << 22)).astype(np.float32)
    assert 10 < 255 * choose_grid([common], is_signed=False).scale < 0.95 * common.max()
    assert choose_grid([common], is_signed=False).zero == 0
    assert 255 * choose_grid([np.append(common[:1000], 500)], is_signed=False).scale == pytest.approx(500, rel=0.03)


def chain(count=12, fragile=7):
    """One layer has large weights, so its rounding error is far larger than the others'."""
    lines = [
        f"[layer{i}] a{i} = MatMul(h{i}, w{i})  t{i} = Sin(a{i})  h{i + 1} = Add(h{i}, t{i})" for i in range(count)
    ]
    weights = {f"w{i}": normal(64, 64, seed=i) / 4 for i in range(count)}
    weights[f"w{fragile}"] *= 16
    text = f"g (float[s, 64] h0) => (float[s, 64] h{count}) {{ {'  '.join(lines)} }}"
    return network(text, **weights)


@pytest.mark.parametrize("fragile", [0, 7, 11])
def test_the_layer_that_loses_most_is_named(fragile):
    loss = calibrated(chain(fragile=fragile)).loss
    *_, second, worst = sorted(loss.layers, key=lambda layer: layer.share)
    assert (worst.name, loss.items) == (f"layer{fragile}", 4)
    assert worst.share > 4 * second.share
    assert sum(layer.share for layer in loss.layers) == pytest.approx(1)
    assert f"%  layer{fragile} (int8)" in str(loss)


def test_merged_probes_agree_with_one_for_each_layer(monkeypatch):
    model, shares = chain(16, fragile=16 - 1), []
    for probes in (4, 100):
        monkeypatch.setattr(budget, "_PROBES_TO_REPORT", probes)
        shares.append([layer.share for layer in calibrated(model).loss.layers])
    assert shares[0] == pytest.approx(shares[1], rel=0.3)


def test_the_error_is_measured_on_items_that_calibration_did_not_see():
    model = mlp()
    data = items(model, 8)
    other = [{"x": feeds["x"] * 0.01} if index in (2, 6) else feeds for index, feeds in enumerate(data)]
    first, second = calibrated(model, data), calibrated(model, other)
    assert first.to_onnx() == second.to_onnx()
    assert first.loss.errors != second.loss.errors


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_bound_spares_the_fragile_layer_and_few_others(dtype):
    model = chain(fragile=0)
    bound = calibrated(model, dtype=dtype).loss.errors["h12"] / 2
    result = calibrated(model, dtype=dtype, max_error=bound)
    spared = [layer.name for layer in result.loss.layers if layer.precision != dtype]
    assert spared[0] == "layer0"
    assert len(spared) <= 2
    assert result.loss.layers[0].precision == {"int4": "int8", "int8": "float"}[dtype]
    assert error(model, result.to_onnx(), items(model, 8, first=100)) < 1.25 * bound


@pytest.mark.parametrize("make", [residual_network, language_model])
@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_a_bound_is_met_on_unseen_items(make, target):
    model = make()
    options = {"dtype": "int8", "target": target, "calibration": items(model, 16)}
    bound = optimize(model, **options).loss.errors["y"] * 0.7
    result = optimize(model, **options, max_error=bound)
    assert error(model, result.to_onnx(), items(model, 16, first=100)) < 1.25 * bound
    assert result.check()


def test_a_bound_that_nothing_meets_is_an_error():
    with pytest.raises(AccuracyError, match="within an error of 1e-06"):
        calibrated(mlp(), dtype="int4", max_error=1e-6)


def test_labels_count_as_right_or_wrong():
    text = "g (float[s, 64] x) => (int64[s] y) { a = MatMul(x, w)  y = ArgMax<axis=1, keepdims=0>(a) }"
    model = network(text, w=(64, 48))
    assert 0.1 < calibrated(model, dtype="int4").loss.errors["y"] < 0.7


def test_each_way_to_give_data_gives_the_same_bytes(tmp_path):
    model = mlp()
    data = items(model, 8)
    for index, feeds in enumerate(data):
        np.savez(tmp_path / f"{index}.npz", **feeds)
    (tmp_path / "notes.txt").write_text("not data")
    ways = [data, iter(data), tmp_path, str(tmp_path), sorted(tmp_path.glob("*.npz"))]
    assert len({calibrated(model, way).to_onnx().SerializeToString() for way in ways}) == 1


def test_one_batch_is_cut_so_that_some_of_it_can_be_held_out():
    model = mlp()
    assert calibrated(model, items(model, 1, n=16)[0]).loss.items == 4
    single = calibrated(model, items(model, 1, n=1))
    assert not single.loss.errors
    assert "not measured" in str(single.loss)
    assert "DynamicQuantizeMatMul" in op_types(single.to_onnx())


X = np.ones((2, 3, 64), np.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "calibration data is empty"),
        ({"calibration": iter(())}, "calibration data is empty"),
        ({"calibration": [{"x": X}, {"X": X}]}, "item 1: there is no array for the input 'x'"),
        ({"calibration": [{"x": X[..., :5]}]}, r"item 0: input 'x' must have the shape \[n, s, 64\], not \[2, 3, 5\]"),
        ({"calibration": {"x": X[0]}}, "must have the shape"),
        ({"calibration": [{"x": X * np.nan}]}, "'x' has numbers that are not finite"),
        ({"calibration": [{"x": X.astype(float) * 1e300}]}, "not finite"),
        ({"calibration": [{"x": X[:0]}]}, "no input has any elements"),
        ({"calibration": [X]}, "must be arrays by name, or paths, not ndarray"),
        ({"calibration": X}, "must be arrays by name, or paths, not ndarray"),
        ({"calibration": 5}, "must be arrays by name, or paths, not int"),
        ({"calibration": "missing"}, "'missing': .*cannot be read"),
        ({"calibration": "."}, "has no .npz file"),
        ({"calibration": {"x": X}, "dtype": "float16"}, "needs the dtype int8 or int4"),
        ({"max_error": 0.1}, "max_error needs calibration"),
        ({"calibration": {"x": X[:1]}, "max_error": 0.1}, "at least two items"),
        ({"calibration": {"x": X}, "max_error": 0}, "above 0"),
        ({"calibration": {"x": X}, "max_error": float("nan")}, "above 0"),
    ],
)
def test_bad_requests_are_named(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        optimize(mlp(), **{"dtype": "int8"} | options)


@pytest.mark.parametrize("make", [residual_network, mlp])
@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_items_of_zeros_give_a_finite_model(make, target):
    model = make()
    data = [{"x": 0 * feeds["x"]} for feeds in items(model, 4)]
    made = optimize(model, dtype="int8", target=target, calibration=data).to_onnx()
    assert error(model, made, data) < 0.05


def test_a_model_that_the_executor_cannot_run_is_named():
    text = """<ir_version: 9, opset_import: ["" : 18, "mine" : 1]>
        g (float[s, 64] x) => (float[s, 48] y) { h = mine.Step(x)  y = MatMul(h, w) }"""
    model = network(text, w=(64, 48))
    with pytest.raises(ExecutionError, match="calibration cannot run the model: mine::Step node 'h'"):
        calibrated(model)


def test_progress_only_advances():
    told = []
    calibrated(chain(), progress=lambda done, total: told.append(done / total))
    assert told == sorted(told)
    assert (len(set(told)) > 10, told[-1]) == (True, 1)


def test_neither_the_model_nor_the_activations_are_held(tmp_path, monkeypatch):
    lines = [f"a{i} = MatMul(h{i}, w{i})  h{i + 1} = Tanh(a{i})" for i in range(48)]
    text = f"g (float[s, 256] h0) => (float[s, 256] h48) {{ {'  '.join(lines)} }}"
    model = network(text, **{f"w{i}": (256, 256) for i in range(48)})
    onnx.save(model, tmp_path / "model.onnx")
    data = items(model, 8, s=64)
    held = calibrated(tmp_path / "model.onnx", data).to_onnx()
    monkeypatch.setattr(array_store, "HELD_BYTES", 1 << 18)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    tracemalloc.start()
    result = calibrated(tmp_path / "model.onnx", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * model.ByteSize()
    assert result.to_onnx() == held
    assert len(list((tmp_path / "scratch").iterdir())) <= 2 * 48  # Only the rounded weights and their scales are left.
