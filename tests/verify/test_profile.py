"""What is asserted here does not depend on how long anything takes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import parse

from onnxwright import profile
from onnxwright.cli import main
from onnxwright.errors import CheckError
from onnxwright.verify.profile import Cost, Kind, Profile
from onnxwright.verify.profiler import _deduct_interruptions

MODELS = Path(__file__).parents[1] / "models"


def with_weights(text, **shapes):
    model, random = parse(text), np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    return model


def layer():
    text = "g (float[n, t, 16] x) => (float[n, t, 8] y) { i = Identity(x)  product = MatMul(i, w)  y = Sin(product) }"
    return with_weights(text, w=(16, 8))


def test_each_node_has_its_arithmetic_and_its_weights():
    found = profile(layer(), inputs={"x": np.ones((2, 3, 16))}, seconds=0)
    described = {node.name: (node.op, node.operations, node.formula, node.weight_bytes) for node in found.nodes}
    assert described == {"product": ("MatMul", 1536, "256*n*t", 512), "y": ("Sin", 48, "8*n*t", 0)}
    assert sum(cost.share for cost in found.operators) == pytest.approx(1) and found.inputs == "x[2,3,16]"


def test_the_nodes_are_those_that_the_runtime_runs():
    text = """g (float[n, 16, 8, 8] x) => (float[n, 32, 3, 3] y) {
        a = Conv(x, w)  b = Relu(a)  c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)  y = Sin(c) }"""
    found = profile(with_weights(text, w=(32, 16, 3, 3)), seconds=0)
    (conv,) = [node for node in found.nodes if "Conv" in node.op]
    assert (conv.formula, conv.kind) == (f"{2 * 32 * 36 * 16 * 9}*n", Kind.CONVOLUTIONS)
    formulas = {node.op: node.formula for node in found.nodes}
    assert formulas["Sin"] == "288*n" and "Relu" not in formulas


def test_a_loop_counts_each_trip_and_a_branch_that_is_not_taken_nothing():
    text = """g (float[2, 4] x, int64 trips, bool go) => (float[2, 4] y) {
        looped = Loop(trips, , x) <body = b (int64 i, bool c, float[2, 4] s) => (bool d, float[2, 4] next) {
            d = Identity(c)  next = MatMul(s, w) }>
        y = If(go) <then_branch = t () => (float[2, 4] sine) { sine = Sin(looped) },
                    else_branch = e () => (float[2, 4] cosine) { cosine = Cos(looped) }> }"""
    inputs = {"x": np.ones((2, 4)), "trips": 7, "go": True}
    found = {cost.op: cost for cost in profile(with_weights(text, w=(4, 4)), inputs=inputs, seconds=0).operators}
    assert (found["MatMul"].calls, found["MatMul"].operations) == (7, 7 * 64)
    assert "Sin" in found and not {"Cos", "If", "Loop"} & set(found)


def test_a_size_that_depends_on_the_data_has_a_count_but_no_formula():
    model = parse("g (float[n] x) => (float[1, ?] y) { at = NonZero(x)  f = Cast<to = 1>(at)  y = Sin(f) }")
    sets = [{"x": np.array([1, 0, 2, 3])}, {"x": np.array([1, 1])}]
    (sine,) = [node for node in profile(model, inputs=sets, seconds=0).nodes if node.op == "Sin"]
    assert (sine.calls, sine.operations, sine.formula) == (2, 5, None)


def test_a_language_model_with_a_cache():
    found = profile(MODELS / "llama.ts.onnx", seconds=0)
    assert all(node.operations is not None for node in found.nodes)
    assert {Kind.PRODUCTS, Kind.ACTIVATIONS, Kind.MOVES} <= {node.kind for node in found.nodes}


def test_advice_is_for_what_takes_a_tenth_or_more():
    shares = {Kind.MOVES: 0.12, Kind.PRODUCTS: 0.83, Kind.OTHER: 0.05}
    found = Profile([Cost("", "Op", 1, share, share, 1, "1", 0, kind) for kind, share in shares.items()], "", 1)
    assert [line.partition(":")[0] for line in found.advice] == ["83% is in products", "12% is in moving data"]
    assert "`--dtype int8`" in found.advice[0] and str(found).endswith(found.advice[-1])


def test_interruptions_are_taken_from_the_long_nodes():
    times = {"short": 0.0005, "long": 0.031, "longer": 0.061}
    assert _deduct_interruptions(times, excess=0.06)
    assert times == pytest.approx({"short": 0.0005, "long": 0.011, "longer": 0.021})


def test_the_command_prints_any_name_as_text_and_leaves_no_file(tmp_path, monkeypatch, capsys):
    model = layer()
    model.graph.node[1].name = name = 'a "quoted"\\ \x1b[2J name'
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for flags in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["profile", "m.onnx", *flags])
        printed = capsys.readouterr().out
        assert "256*n*t" in printed and "\x1b" not in printed
    assert name in [node["name"] for node in json.loads(printed)["nodes"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.data", "m.onnx"]


def test_a_model_that_does_not_load_and_one_with_no_nodes():
    unknown = '<ir_version: 9, opset_import: ["" : 18, "my" : 1]> g (float[4] x) => (float[4] y) { y = my.Op(x) }'
    with pytest.raises(CheckError, match="cannot profile the model"):
        profile(parse(unknown))
    assert "0 nodes" in str(profile(parse("g (float[4] x) => (float[4] x) {}"), seconds=0))
