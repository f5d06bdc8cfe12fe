"""Each kind of layer, in each quantized form, on the inputs and weights that are easy to get wrong."""

import numpy as np
import onnx
import pytest
from networks import (
    deployed_operators,
    error,
    graphs,
    items,
    language_model,
    mlp,
    network,
    normal,
    outputs,
    residual_network,
    stored,
    weight_bytes,
)
from support import op_types

from onnxwright import optimize
from onnxwright.errors import UsageError
from onnxwright.plan import build_plan

LIMITS = {"int8": 0.05, "int4": 0.25}


def product(weight, shape="n, s", **settings):
    terms, channels = weight if isinstance(weight, tuple) else weight.shape
    element = "float16" if settings.get("dtype") else "float"
    before, after = (f"{element}[{shape}{', ' * bool(shape)}{size}]" for size in (terms, channels))
    text = f"g ({before} x) => ({after} y) {{ p = MatMul(x, w)  y = Add(b, p) }}"
    return network(text, w=weight, b=(channels,), **settings)


def gemm(attributes, x="s, 64", w=(64, 40), c=(40,), more=""):
    text = f"g (float[{x}] x {more}) => (float[s, 40] y) {{ y = Gemm<{attributes}>(x, w, c) }}"
    return network(text, w=w, **({} if more else {"c": c}))


def with_dead_parts():
    weight = normal(64, 40)
    weight[:, 3] = weight[:32, 5] = weight[7] = 0
    weight[:, 9] *= 1e-25
    return product(weight)


def with_dead_filters():
    filters = np.random.default_rng(2).standard_normal((24, 16, 3, 3)) / 12
    filters[2], filters[5] = 0, filters[5] * 1e-12
    return residual_network(w2=filters, b2=np.full(24, 0.5))


BRANCHES = """g (float[s, 64] x, float[1] c) => (float[s, 64] y) {
    first = MatMul(x, outer)  positive = Greater(c, zero)
    y = If(positive) <
        then_branch = a () => (float[s, 64] t) { t = MatMul(first, shared) },
        else_branch = b () => (float[s, 64] e) { m = MatMul(x, shared)  e = Tanh(m) }> }"""
LOOP = """g (float[s, 64] x) => (float[s, 64] y) {
    y = Loop(three, "", x) <body = b (int64 i, bool going, float[s, 64] h) => (bool again, float[s, 64] next) {
        again = Identity(going)  m = MatMul(h, w)  next = Add(m, h) }> }"""
SHARED = "g (float[s, 64] x) => (float[s, 64] y) { a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, w) }"
RECURRENT = "g (float[s, n, 32] x) => (float[s, 1, n, 32] y) { y = LSTM<hidden_size=32>(x, w, r) }"
UPSAMPLING = """g (float[n, 16, s] x) => (float[n, 24, ?] y) {
    a = Conv(x, w)  b = LeakyRelu(a)  c = Conv(b, w2)  d = Transpose<perm=[0, 2, 1]>(c)  e = Tanh(d)
    f = Transpose<perm=[0, 2, 1]>(e)  y = ConvTranspose<strides=[2]>(f, v) }"""
VIEWED = """g (float[n, 16, 6, 6] x) => (float[n, 36, 32] y) {
    a = Conv(x, w)  b = Reshape(a, shape)  c = Transpose<perm=[0, 2, 1]>(b)  y = Softmax(c) }"""
POSITIONS = "g (float[n, 24, 64] x) => (float[n, 24, 64] y) {{ h = Add(x, table)  y = {} }}"
TABLE = "g (int64{} ids) => (float[{}] y) {{ y = Gather(table, ids) }}"

MODELS = {
    "mlp": mlp,
    "odd terms": lambda: product((77, 33)),
    "terms that fill no block": lambda: product((10, 120)),
    "vector": lambda: product((64, 40), shape=""),
    "dead parts": with_dead_parts,
    "float16 product": lambda: product((64, 40), dtype=np.float16),
    "opset 9": lambda: mlp(opset=9, ir_version=4),
    "opset 23": lambda: mlp(opset=23, ir_version=11),
    "gemm": lambda: gemm("transB=1", w=(40, 64), c=(1, 40)),
    "gemm with flags": lambda: gemm("transA=1, transB=1, alpha=0.5, beta=2.0", x="64, s", w=(40, 64)),
    "gemm with one bias": lambda: gemm("beta=1.0", c=np.array([0.3])),
    "gemm without its bias": lambda: gemm("beta=0.0"),
    "gemm with an input as bias": lambda: gemm("beta=-1.0", more=", float[s, 40] c"),
    "shared weight": lambda: network(SHARED, w=(64, 64)),
    "branches": lambda: network(BRANCHES, outer=(64, 64), shared=(64, 64), zero=0.0),
    "loop": lambda: network(LOOP, w=(64, 64), three=3),
    "weight on the left": lambda: network("g (float[64, s] x) => (float[40, s] y) { y = MatMul(w, x) }", w=(40, 64)),
    "stack of weights": lambda: network(
        "g (float[3, s, 32] x) => (float[3, s, 40] y) { y = MatMul(x, w) }", w=(3, 32, 40)
    ),
    "recurrent": lambda: network(RECURRENT, w=normal(128, 32)[None] * 2, r=normal(128, 32, seed=2)[None]),
    "residual": residual_network,
    "residual in opset 21": lambda: residual_network(opset=21, ir_version=10),
    "residual in opset 11": lambda: residual_network(opset=11, ir_version=6),
    "residual in float16": lambda: residual_network("float16", dtype=np.float16),
    "dead filters": with_dead_filters,
    "one dimension": lambda: network(UPSAMPLING, w=(32, 16, 3), w2=(32, 32, 1), v=(32, 24, 4)),
    "views of a convolution": lambda: network(VIEWED, 21, 10, w=(32, 16, 1, 1), shape=[0, 32, 36]),
    "table": lambda: network(TABLE.format("[n, s]", "n, s, 64"), table=(100, 64)),
    "one entry": lambda: network(TABLE.format("", "64"), table=(100, 64)),
    "float16 table": lambda: network(
        TABLE.format("[s]", "s, 64").replace("float", "float16"), table=(100, 64), dtype=np.float16
    ),
    "positions": lambda: network(POSITIONS.format("LayerNormalization(h, gain)"), table=(24, 64), gain=np.ones(64)),
    "tied by a copy": language_model,
    "tied by a transpose": lambda: language_model("turned = Transpose(table)  y = MatMul(h, turned)"),
    "tied by a gemm": lambda: language_model("y = Gemm<transB=1>(h, table)"),
}

forms = pytest.mark.parametrize(
    ("target", "dtype", "calibrated"),
    [(t, d, c) for t in ("onnxruntime", None) for d in ("int8", "int4") for c in (False, True)],
)


def quantized(model, target, dtype, calibrated, **options):
    return optimize(model, target=target, dtype=dtype, calibration=items(model) if calibrated else None, **options)


def largest_pair(model):
    """The largest sum of two neighbouring weights of one sign, among those that a product or convolution multiplies."""
    arrays, largest = stored(model), 0
    nodes = [node for graph in graphs(model.graph) for node in graph.node]
    arrays |= {
        n.output[0]: arrays[n.input[0]] for n in nodes if n.op_type == "DequantizeLinear" and n.input[0] in arrays
    }
    for node in nodes:
        weight = arrays.get(node.input[1]) if node.op_type in ("Conv", "MatMul", "DynamicQuantizeMatMul") else None
        if weight is not None and weight.dtype == np.int8 and (weight.ndim == 2 or node.op_type == "Conv"):
            terms = np.moveaxis(weight, int(node.op_type == "Conv"), 0).astype(int)
            # With an odd number of channels, any two weights may meet.
            largest = max(largest, np.abs(2 * terms if len(terms) % 2 else terms[::2] + terms[1::2]).max())
    return largest


@forms
@pytest.mark.parametrize("name", MODELS)
def test_a_quantized_model_is_small_and_close(name, target, dtype, calibrated):
    model = MODELS[name]()
    result = quantized(model, target, dtype, calibrated)
    made, unseen = result.to_onnx(), items(model, 4, first=100)
    onnx.checker.check_model(made, full_check=True)
    assert result.loss.layers
    assert all(layer.precision != "float" for layer in result.loss.layers)
    assert max(array.size for array in stored(made).values() if array.dtype.kind == "f") <= 256
    assert 255 * largest_pair(made) < 2**15
    for optimized in (False, True):
        assert 0 < error(model, made, unseen, optimized) < LIMITS[dtype]
    if target is None:
        assert {node.domain for graph in graphs(made.graph) for node in graph.node} == {""}
    if calibrated:
        assert max(result.loss.errors.values()) == pytest.approx(error(model, made, items(model)[2::4], False), rel=0.2)


@forms
@pytest.mark.parametrize("sizes", [{"s": 0}, {"n": 0}, {"n": 1, "s": 1}], ids=str)
@pytest.mark.parametrize("name", ["mlp", "odd terms", "table", "tied by a copy"])
def test_empty_and_single_axes(name, sizes, target, dtype, calibrated):
    model = MODELS[name]()
    assert error(model, quantized(model, target, dtype, calibrated).to_onnx(), items(model, 4, **sizes)) < 0.3


@forms
def test_rows_of_zeros_give_the_bias(target, dtype, calibrated):
    model = product((64, 40))
    x = items(model, 1)[0]["x"]
    x[0, 3] = 0
    for feeds in ({"x": x}, {"x": 0 * x}):
        [[found]] = outputs(quantized(model, target, dtype, calibrated).to_onnx(), [feeds])
        assert found[0, 3] == pytest.approx(stored(model)["b"], abs=0.02)


@forms
@pytest.mark.parametrize("bad", [np.nan, np.inf, np.finfo(np.float32).min])
def test_a_weight_with_special_values_stays(bad, target, dtype, calibrated):
    weight = normal(64, 48)
    weight[3, 4] = bad
    result = quantized(mlp(w3=weight), target, dtype, calibrated)
    assert [layer.name for layer in result.loss.layers] == ["first", "second"]
    assert np.array_equal(stored(result.to_onnx())["w3"], weight, equal_nan=True)


@forms
@pytest.mark.parametrize(
    "name", ["tied by a copy", "tied by a transpose", "tied by a gemm", "shared weight", "branches"]
)
def test_a_weight_is_stored_once(name, target, dtype, calibrated):
    made = quantized(MODELS[name](), target, dtype, calibrated).to_onnx()
    if "tied" in name:
        assert sum(array.size == 200 * 64 for array in stored(made).values()) == 1
    else:
        assert sum(array.size >= 64 * 32 for array in stored(made).values()) == 1 + (name == "branches")


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_worst_activations_do_not_saturate(calibrated):
    """Equal weights and activations at the top of their range give the largest sums of two products."""
    model = product(np.abs(normal(64, 40)) * 0.01 + np.where(np.arange(40) % 2, 1, -1))
    x = np.ones((1, 16, 64), np.float32)
    made = quantized(model, "onnxruntime", "int8", calibrated).to_onnx()
    assert largest_pair(made) > 120
    assert error(model, made, [{"x": x}]) < 0.02


@pytest.mark.parametrize("target", ["onnxruntime", None])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (6, 1), (32, 1), (12, 2), (12, 4), (12, 12)])
def test_the_worst_pixels_do_not_saturate(channels, groups, target, tmp_path):
    """Large weights stand where only a kernel that pairs them otherwise than by channel would add two of them."""
    text = f"""g (float[n, {channels}, 9, 9] x) => (float[n, 24, 7, 7] y) {{
        a = Conv<group={groups}>(x, w)  y = Sqrt(a) }}"""
    weight = np.full((24, channels // groups, 3, 3), 0.1)
    weight[:, ::2] = 1
    model, data = network(text, w=weight), [{"x": np.ones((1, channels, 9, 9), np.float32)}] * 4
    made = optimize(model, dtype="int8", target=target, calibration=data).to_onnx()
    assert "QLinearConv" in deployed_operators(made, tmp_path)
    assert error(model, made, data) < 0.005


def test_a_large_row_does_not_drown_the_others():
    model = product((64, 40))
    x = items(model, 1)[0]["x"]
    x[0, 0] *= 1e4
    [[want]], [[found]] = (
        outputs(m, [{"x": x}]) for m in (model, quantized(model, "onnxruntime", "int8", 0).to_onnx())
    )
    assert np.linalg.norm((found - want)[1]) < 0.02 * np.linalg.norm(want[1])


def test_a_convolutional_network_stays_in_integers(tmp_path):
    operators = deployed_operators(quantized(residual_network(), "onnxruntime", "int8", True).to_onnx(), tmp_path)
    assert operators.count("QLinearConv") == 5
    assert {"QLinearAdd", "QLinearConcat"} <= set(operators)
    assert operators.count("QuantizeLinear") == operators.count("DequantizeLinear") == 1


def test_the_standard_forms_are_symmetric():
    for dtype in ("int8", "int4"):
        made = quantized(residual_network(), None, dtype, True).to_onnx()
        arrays = stored(made)
        zeros = [arrays[n.input[2]] for n in made.graph.node if n.op_type.endswith("uantizeLinear") and n.input[2:]]
        assert zeros
        assert all(zero.dtype == np.int8 and not zero.any() for zero in zeros)


@pytest.mark.parametrize("outer", ["Relu(x)", "MatMul(x, w)"])
def test_no_integer_product_reads_zero_points_of_an_outer_graph(outer):
    """onnxruntime 1.23 would ignore them."""
    text = """g (float[n,64] x) => (float[n,64] y) { a = OUTER  size = Size(x)  c = Cast<to=9>(size)
        y = If<then_branch = t () => (float[n,64] u) { u = MatMul(a, w) },
               else_branch = e () => (float[n,64] v) { v = Neg(a) }>(c) }"""
    model = network(text.replace("OUTER", outer), w=(64, 64))
    made = quantized(model, "onnxruntime", "int4", False).to_onnx()
    ((body, product),) = [(g, n) for g in [*graphs(made.graph)][1:] for n in g.node if n.op_type == "MatMulNBits"]
    in_integers = onnx.helper.get_node_attr_value(product, "accuracy_level") == 4
    assert in_integers == (product.input[3] in [tensor.name for tensor in body.initializer]) == (outer == "Relu(x)")
    assert error(model, made, items(model, 4, first=100), True) < 0.15


def test_an_output_is_not_rounded():
    model = network(
        "g (float[n, 8, 9, 9] x) => (float[n, 16, 7, 7] y) { a = Conv(x, w)  y = Relu(a) }", w=(16, 8, 3, 3)
    )
    [[found]] = outputs(quantized(model, "onnxruntime", "int8", True).to_onnx(), items(model, 1))
    assert len(np.unique(found)) > 256


def test_a_mask_is_no_table():
    assert not optimize(network(POSITIONS.format("Softmax(h)"), table=(24, 64)), dtype="int8").loss.layers


def test_a_table_of_whole_numbers_stays():
    text = "g (int64[s] ids) => (int64[s, 64] y) { e = Gather(table, ids)  f = Mul(e, e)  y = Cast<to=7>(f) }"
    model = network(text, table=np.arange(6400.0).reshape(100, 64))
    assert error(model, optimize(model, dtype="int8").to_onnx(), items(model, 1)) == 0


@forms
def test_a_quantized_model_is_left_so(target, dtype, calibrated):
    once = optimize(mlp(), dtype="int8", target=target, keep=["third"]).to_onnx()
    again = quantized(once, target, dtype, calibrated)
    assert not again.loss.layers
    assert "quantized already" in str(again.loss)
    assert error(once, again.to_onnx(), items(once, 2), False) < 1e-6


def test_the_tables_of_a_quantized_model_still_shrink():
    model = language_model("y = MatMul(h, head)", head=(64, 16))
    once = optimize(model, dtype="int8", target="onnxruntime", keep=["e"]).to_onnx()
    again = optimize(once, dtype="int8", target="onnxruntime")
    assert [layer.op for layer in again.loss.layers] == ["Gather"]
    assert weight_bytes(again.to_onnx()) < weight_bytes(once) - 200 * 64 * 2


@forms
def test_a_kept_layer_stays_in_floats(target, dtype, calibrated):
    model = mlp()
    made = quantized(model, target, dtype, calibrated, keep=["second"]).to_onnx()
    assert np.array_equal(stored(made)["w2"], stored(model)["w2"])


def test_an_opset_without_the_forms_is_refused():
    with pytest.raises(UsageError, match="needs opset 21"):
        optimize(mlp(), dtype="int4", opset=18)


def test_a_model_without_weights_is_unchanged():
    model = network("g (float[s] x) => (float[s] y) { y = Relu(x) }", opset=9, ir_version=4)
    result = optimize(model, dtype="int4", calibration=items(model))
    assert (op_types(result.to_onnx()), result.builder.model.opset) == (["Relu"], 9)
    assert "no weight was quantized" in str(result.loss)


@pytest.mark.parametrize("name", ["odd terms", "mlp"])
def test_the_executor_computes_blocks_as_onnxruntime_does(name):
    model = MODELS[name]()
    made, [feeds] = optimize(model, dtype="int4", target="onnxruntime").to_onnx(), items(model, 1)
    assert "MatMulNBits" in op_types(made)
    assert build_plan(made).run(feeds)[0] == pytest.approx(outputs(made, [feeds])[0][0], abs=0.01)


@pytest.mark.parametrize(("activation", "in_integers"), [("Relu", True), ("HardSwish", False)])
def test_small_convolutions_between_float_steps_stay_in_floats(activation, in_integers):
    text = f"""g (float[n, 8, 9, 9] x) => (float[n, 8, 9, 9] y) {{
        a = Conv(x, w)  b = {activation}(a)  c = Conv(b, v)  y = Tanh(c) }}"""
    result = quantized(network(text, w=(16, 8, 1, 1), v=(8, 16, 1, 1)), "onnxruntime", "int8", True)
    assert ("QuantizeLinear" in op_types(result.to_onnx())) == in_integers
    assert ("compute in floats" in str(result.loss)) != in_integers
