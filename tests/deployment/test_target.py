"""The rewrites for onnxruntime, run with that runtime's own optimizations on, since those are what they aim at."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from notation import build
from support import op_types, random_feeds, run

from onnxwright import optimize, replay
from onnxwright.api.rules import every_rule, speed_groups
from onnxwright.errors import UsageError
from onnxwright.targets import find_target

MODELS = Path(__file__).parent.parent / "models"

ATTENTION = """
q: T[1,2,5,4]
k: T[1,2,5,4]
v: T[1,2,5,4]
y = MatMul(Softmax(MatMul(q, Transpose(k, perm=[0, 1, 3, 2])), axis=-1), v)
"""


def targeted(source, *sizes, **options):
    """The names of the rules that fired, once the result has proved right, replayable and final."""
    result = optimize(source, target="onnxruntime", **options)
    model = result.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert replay(source, result.rewrites).SerializeToString() == model.graph.SerializeToString()
    assert optimize(model, target="onnxruntime", **options).rewrites == []
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    for chosen in sizes or [{}]:
        feeds = random_feeds(source, chosen)
        for want, got in zip(run(source, feeds), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, 0, 2e-5 * np.abs(want).max(initial=0), strict=True)
    return {record.pattern_name for record in result.rewrites}


@pytest.mark.parametrize(
    ("sizes", "kernel", "pads"),
    [
        ("261", "5", [2, 2]),
        ("259", "5", [0, 7]),
        ("258", "3", [1, 0]),
        ("263,1", "5,1", [0, 0, 0, 0]),
        ("89,3", "5,1", [2, 0, 1, 1]),
        ("3,89", "1,5", [1, 2, 0, 2]),
        ("32,32", "3,3", [1, 1, 1, 1]),
        ("29,39", "3,3", [0, 2, 1, 0]),
    ],
)
@pytest.mark.parametrize("opset", [9, 18])
def test_winograd_crops_and_pads_partial_tiles(sizes, kernel, pads, opset):
    text = f"x: int8[n,192,{sizes}]\nw: const T[200,192,{kernel}]\nb: const T[200]\n"
    text += f"y = Conv(Cast(x, to=T), w, b, pads={pads})"
    assert "WinogradConvolution" in targeted(build(text, opset), {"n": 0}, {"n": 2})


def test_winograd_rounds_each_filter_by_its_own_size():
    source = build(
        "x: int8[1,128,260]\nw: const T[128,128,5]\nrng = np.random.default_rng(0)\n"
        "powers = rng.uniform(-4, 4, (128, 1, 1)) + rng.uniform(-4, 4, (128, 1)) + rng.uniform(-4, 4, 5)\n"
        "y = Conv(Cast(x, to=T), Mul(w, float(10**powers)))"
    )
    model, feeds = optimize(source, target="onnxruntime").to_onnx(), random_feeds(source)
    assert "Conv" not in op_types(model)
    (want,), (got,) = run(source, feeds), run(model, feeds)
    assert (np.abs(got - want).max(axis=2) < 2e-5 * np.abs(want).max(axis=2)).all()


def random_waveform_network(rng):
    lines, values = ["x: T[n,16,m]", "mask: T[n,1,m]", "scale: const T[16,1]", "t0 = Neg(x)"], ["t0"]
    for step in range(1, 9):
        last, other = values[-1], rng.choice(values)
        taps, dilation, groups = rng.choice([1, 3, 5]), rng.choice([1, 3]), rng.choice([1, 16])
        pad = taps // 2 * dilation
        lines.append(f"w{step}: const T[16,{16 // groups},{taps}]")
        conv = f"Conv({last}, Mul(w{step}, 0.2), pads=[{pad}, {pad}], dilations=[{dilation}], group={groups})"
        choices = [conv, conv, f"Add({other}, {conv})", f"LeakyRelu({last})", f"Clip({last}, -1.0, 2.0)"]
        choices += [f"Mul({last}, mask)", f"Mul({last}, scale)", f"Sub({last}, ReduceMean({other}, axes=[2]))"]
        lines.append(f"t{step} = {rng.choice(choices)}")
        values.append(f"t{step}")
    return "\n".join([*lines, f"y = {values[-1]}", f"y2 = {rng.choice(values[:-1])}"])


def test_random_waveform_networks_keep_their_results():
    fired = set()
    for seed in range(30):
        source = build(random_waveform_network(np.random.default_rng(seed)), [11, 18][seed % 2])
        fired |= targeted(source, {"n": 2, "m": 1}, {"n": 0, "m": 4}, {"n": 1, "m": 19})
    assert {"LiftConvolutions", "KeepBlockedLayout"} <= fired


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
def test_a_moved_guard_hides_the_same(number):
    source = build("s: T[3,n,n]\nv: T[3,n,2]\nw = Softmax(s)\ny = MatMul(Where(IsNaN(w), 0, w), v)")
    model = optimize(source, target="onnxruntime", assume=["n == v[1]"]).to_onnx()
    feeds = random_feeds(source, {"n": 37})
    assert op_types(model)[-1] == "Where"
    feeds["s"][:2, 0] = feeds["s"][:2, 1, 5] = feeds["s"][:2, 2, -1] = feeds["v"][1:, 3, 0] = number
    np.testing.assert_allclose(run(model, feeds)[0], run(source, feeds)[0], 1e-6)


def test_attention_raises_the_opset():
    source = build(ATTENTION, 14)
    for model, opset in ((source, 20), (build(ATTENTION + "y2 = Neg(q)", 14), 23)):
        result = optimize(model, target="onnxruntime").to_onnx()
        assert result.opset_import[0].version == opset and "Attention" not in op_types(result)
    for options in ({"exact": True}, {"skip": ["RaiseOpsetForAttention"]}, {"opset": 14}):
        assert optimize(source, target="onnxruntime", **options).to_onnx().opset_import[0].version == 14


@pytest.mark.parametrize(
    "text", [ATTENTION + "y2 = Neg(RandomNormalLike(q))", "x: T[n,4]\nw: const T[4,4]\ny = Softmax(MatMul(x, w))"]
)
def test_the_opset_stays_if_a_kernel_would_be_missing_or_nothing_gains(text):
    assert optimize(build(text, 14), target="onnxruntime").to_onnx().opset_import[0].version == 14


def test_float16_gets_no_winograd():
    source = build("x: int32[1,128,260]\nw: const T[128,128,5]\ny = Conv(Cast(x, to=T), w)")
    assert "Conv" in op_types(optimize(source, target="onnxruntime", dtype="float16").to_onnx())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tensorflow"}, "'tensorflow'"),
        ({"dtype": "int3"}, "'int3'"),
        ({"dtype": "float16", "exact": True}, "exact"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        optimize(build(ATTENTION), **options)


def test_tunable_groups_name_rules_that_are_in_the_run():
    default, targeted = (speed_groups(find_target(name), False) for name in ("default", "onnxruntime"))
    assert default.keys() < targeted.keys()
    assert {name for names in targeted.values() for name in names} <= {rule.name for rule in every_rule()}
    assert "winograd" not in speed_groups(find_target("onnxruntime"), converts=True)
