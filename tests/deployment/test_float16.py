"""The reference evaluator shows overflow, which onnxruntime hides by computing float16 nodes in float32."""

from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from fuzzing.models import grown_model
from notation import build
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import op_types, parse, random_feeds, run

from onnxwright import GraphBuilder, optimize, replay
from onnxwright.errors import UsageError

MODELS = Path(__file__).parent.parent / "models"

PRODUCT = "x: T[n,8]\nw: const T[8,8]\nt = MatMul(x, w)\n"


def halved(source, **options):
    result = optimize(source, dtype="float16", **options)
    model = result.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert replay(source, result.rewrites).SerializeToString() == model.graph.SerializeToString()
    assert optimize(model, dtype="float16", **options).rewrites == []
    for before, after in zip([*source.graph.input, *source.graph.output], [*model.graph.input, *model.graph.output]):
        assert (before.name, before.type.tensor_type.elem_type) == (after.name, after.type.tensor_type.elem_type)
    return model


def in_float16(model):
    builder = GraphBuilder(model)
    builder.refresh_shapes()
    nodes = [node for graph in builder.graph.walk() for node in graph.ordered() if node.op != "Cast"]
    return [node.op for node in nodes if node.output.type.elem_type == TensorProto.FLOAT16]


def assert_close(source, model, feeds, reference=True):
    runs = [run(model, feeds), *([ReferenceEvaluator(model).run(None, feeds)] if reference else [])]
    for outputs in runs:
        for want, got in zip(run(source, feeds), outputs, strict=True):
            np.testing.assert_allclose(got, want, 0, 1e-2 * np.abs(want).max())


def test_a_table_that_says_nothing_of_types_takes_float16(tmp_path):
    (table := tmp_path / "npu.toml").write_text('without = ["Erf"]')
    assert in_float16(halved(build(PRODUCT + "y = Tanh(t)"), target=table)) == ["MatMul", "Tanh"]


def test_what_follows_a_product_stays_in_float32_with_it(tmp_path):
    (table := tmp_path / "npu.toml").write_text('[[lacks]]\noperators = ["MatMul"]\ntypes = ["float32"]')
    assert halved(build(PRODUCT + "y = Tanh(t)"), target=table).graph.node[1].op_type == "Tanh"


def test_a_plain_network_has_casts_only_at_its_ends():
    source = build(PRODUCT + "y = MatMul(Tanh(t), w)")
    model = halved(source)
    assert op_types(model) == ["Cast", "MatMul", "Tanh", "MatMul", "Cast"]
    assert [tensor.data_type for tensor in model.graph.initializer] == [TensorProto.FLOAT16]
    assert_close(source, model, random_feeds(source))


@pytest.mark.parametrize(
    ("formula", "scale", "expected"),
    [
        ("MatMul(Div(t, Sqrt(Add(ReduceMean(Mul(t, t), axes=[1]), 1e-12))), w)", 200, ["MatMul", "MatMul"]),
        ("MatMul(Div(t, Sqrt(Add(ReduceMean(Pow(t, 2.0), axes=[1]), 1e-12))), w)", 1e-4, ["MatMul", "MatMul"]),
        ("MatMul(Softmax(Add(Abs(t), Where(Less(x, 9.0), float(-7e4), float(0)))), w)", 1, ["MatMul", "Abs", "MatMul"]),
        ("MatMul(Div(Exp(t), ReduceSum(Exp(t), axes=[1])), w)", 5, ["MatMul", "MatMul"]),
        ("MatMul(Mul(Abs(t), Abs(t)), w)", 200, ["MatMul", "Abs"]),
        ("Mul(Abs(t), 1e5)", 1, ["MatMul", "Abs"]),
        ("Mul(Abs(t), 1e-9)", 1, ["MatMul", "Abs"]),
        ("Div(t, Add(Relu(t), 1e-8))", 1, ["MatMul", "Relu"]),
        ("CumSum(Abs(t), int64(1))", 5000, ["MatMul", "Abs"]),
    ],
)
def test_what_may_not_fit_stays_in_float32(formula, scale, expected):
    source = build(PRODUCT + f"y = {formula}")
    model = halved(source)
    assert in_float16(model) == expected
    assert_close(source, model, {"x": random_feeds(source)["x"] * np.float32(scale)})


@pytest.mark.parametrize("opset", [18, 23])
def test_a_residual_stream_before_an_rms_normalization_stays(opset):
    stream = "s = Add(x, MatMul(Relu(t), Mul(w, 50)))\n"
    norm = "y = MatMul(Div(s, Sqrt(Add(ReduceMean(Pow(s, 2.0), axes=[1]), 1e-6))), w)"
    source = build(PRODUCT + stream + norm, opset)
    model = halved(source)
    assert in_float16(model) == ["MatMul", "Relu", "MatMul"]
    assert_close(source, model, {"x": random_feeds(source)["x"] * np.float32(1000)})


def test_gelu_and_softmax_stay_whole_in_float32():
    source = build(PRODUCT + "y = Mul(Mul(t, 0.5), Add(Erf(Div(t, 1.4142135)), 1))\ny2 = Softmax(t)")
    assert in_float16(halved(source)) == ["MatMul"]


def test_positions_keep_their_digits():
    source = build("positions: int64[n,1]\nrates: const T[1,4]\ny = Sin(MatMul(Cast(positions, to=T), rates))")
    assert_close(source, halved(source), {"positions": np.array([[4097], [70001]])})


def test_a_mask_that_is_an_input_is_not_cast():
    source = build("mask: T[n,8]\n" + PRODUCT + "y = Softmax(Add(Abs(t), mask))")
    assert_close(source, halved(source), random_feeds(source) | {"mask": np.full((3, 8), -1e5, np.float32)})


def test_a_weight_is_stored_in_float16_even_for_a_node_in_float32():
    source = build("x: T[n,128]\nw: const T[128,128]\ny = MatMul(Exp(x), w)")
    model = halved(source)
    assert (in_float16(model), model.graph.initializer[0].data_type) == ([], TensorProto.FLOAT16)
    assert_close(source, model, {"x": np.full((1, 128), 20, np.float32)})


def test_a_weight_that_does_not_fit_stays():
    source = build("x: T[n,128]\nw: const T[128,128]\ny = MatMul(x, w)")
    weights = numpy_helper.to_array(source.graph.initializer[0]).copy()
    weights[-1, -1] = 1e6
    source.graph.initializer[0].CopyFrom(numpy_helper.from_array(weights, "w"))
    assert op_types(halved(source)) == ["MatMul"]


def test_the_scales_of_a_resize_stay_float32():
    source = build("x: T[1,2,3,3]\nw: const T[2,2,1,1]\ny = Resize(Conv(x, w), None, float([1, 1, 2, 2]))")
    model = halved(source)
    assert in_float16(model) == ["Conv", "Resize"]
    assert_close(source, model, random_feeds(source))


def test_kept_values_and_quantized_products_stay():
    kept = build(PRODUCT + "y = Tanh(t)")
    assert in_float16(optimize(kept, dtype="float16", keep=[kept.graph.node[0].output[0]]).to_onnx()) == []
    quantized = "x: T[n,8]\nw: const int8[8,8]\ny = MatMul(x, DequantizeLinear(w, float(0.1), int8(0)))"
    assert in_float16(halved(build(quantized))) == []


def test_bodies_are_converted_and_keep_their_interface():
    source = parse("""main (float[2, 2] x, bool c, int64 trips) => (float[2, 2] y, float[2, 2] z)
        <float[2, 2] w = {0.5, -1, 2, 0.25}, bool go = {1}> {
        t = MatMul(x, w)
        y = If(c) <
            then_branch = a () => (float[2, 2] p) { u = Tanh(t)  p = MatMul(u, w) },
            else_branch = b () => (float[2, 2] q) { q = Neg(t) }>
        z = Loop(trips, go, t) <body = squares (int64 i, bool on, float[2, 2] s) => (bool again, float[2, 2] next) {
            again = Identity(on)
            m = MatMul(s, w)
            next = Mul(m, m)
        }>
    }""")
    model = halved(source)
    assert sorted(in_float16(model)) == ["MatMul", "MatMul", "Neg", "Tanh"]
    for branch in (True, False):
        assert_close(source, model, {"x": np.full((2, 2), 4, np.float32), "c": np.array(branch), "trips": np.array(3)})


@pytest.mark.parametrize("name", ["llama.ts", "unet.raw"])
def test_real_exports(name):
    source = onnx.load(MODELS / f"{name}.onnx")
    model = halved(source)
    stored = [sum(len(tensor.raw_data) for tensor in m.graph.initializer) for m in (model, optimize(source).to_onnx())]
    assert stored[0] < 0.7 * stored[1]
    assert_close(source, model, dict(np.load(MODELS / f"{name}.feeds0.npz")), reference=False)


def test_a_node_on_small_constants_alone_stays():
    source = build("x: T[n,m]\ny = Expand(float([0.1]), Shape(x))")
    assert in_float16(halved(source)) == []


def test_a_node_that_the_runtime_folds_stays():
    resized = "Resize(w, None, float([1, 1, 4, 4]), mode='cubic')"
    assert in_float16(halved(build(f"x: T[1,64,64,64]\nw: const T[1,64,16,16]\ny = Add(x, {resized})"))) == []


def test_random_graphs_stay_valid_and_settle():
    models = filter(None, (grown_model(Random(seed)) for seed in range(80)))
    assert sum(bool(in_float16(halved(model))) for model in models) >= 5


def test_an_opset_that_is_not_understood_is_refused():
    with pytest.raises(UsageError, match="opset 6"):
        optimize(parse("main (float[2] x) => (float[2] y) { y = Relu(x) }", 6, 3), dtype="float16")
