"""Lowering where ONNX's own cases do not reach: open sizes, special values, whole models, and changes of opset."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from notation import build
from support import op_types, parse, run

from onnxwright import GraphBuilder, TargetError, optimize
from onnxwright.testing import check_same_outputs

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.onnx"))
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1e-30, -2, 3, 3e38])


@pytest.fixture
def lowered(tmp_path):
    def lower(source, table, **options):
        (tmp_path / "target.toml").write_text(table)
        model = optimize(source, target=tmp_path / "target.toml", **options).to_onnx()
        assert optimize(model, target=tmp_path / "target.toml").rewrites == []
        return model

    return lower


def inner_types(model):
    """Those of the tensors between the nodes, apart from the casts and views at the model's ends."""
    builder = GraphBuilder(model)
    builder.refresh_shapes()
    nodes = [node for node in builder.graph.all_nodes() if node.op not in ("Cast", "Reshape", "Squeeze", "Unsqueeze")]
    return [value.type for node in nodes for value in (node.inputs[0], *node.outputs)]


@pytest.mark.parametrize(
    ("operator", "text"),
    [
        ("Einsum", 'a: T[n,2,3,4]\nb: T[n,4,5]\nc: T[5,2]\ny = Einsum(a, b, c, equation="bhik,bkj,jh->ib")'),
        ("Einsum", 'a: T[2,1,3,4]\nb: T[1,5,6,4]\ny = Einsum(a, b, equation="...ik,...jk")'),
        ("Pow", "x: T[n]\ny = Pow(x, 5)\ny2 = Pow(Exp(x), -1.5)\ny3 = Pow(Abs(x), 0.3)\ny4 = Pow(float(10), x)"),
        ("Tile", "x: T[n,m]\ny = Tile(x, [2, 3])"),
        ("Tile", "x: T[2,3]\ny = Tile(x, [300, 2])"),
        ("Trilu", "x: T[2,n,m]\ny = Trilu(x, int64(1), upper=0)"),
        ("Gather", "x: T[n,6]\ny = Gather(x, [[4, 5], [-6, 2]], axis=1)\ny2 = Gather(x, -1, axis=0)"),
        ("CumSum", "x: T[n,7]\ny = CumSum(x, int64(1))\ny2 = CumSum(x, int64(-1), reverse=1, exclusive=1)"),
        ("Log", "x: T[n,2]\ny = Mul(x, Floor(Log(float([2, 30]))))"),
        ("Erf", "x: T[n,50]\ny = Erf(Mul(x, 3))\ny2 = Erf(Mul(x, 1e-6))"),
        ("Softplus", "x: T[n,50]\ny = Softplus(Mul(x, 100))"),
        ("Pad", 'x: T[n,3]\ny = Pad(x, pads=[0, 2, 0, 1], mode="reflect")\ny2 = Pad(x, pads=[1, 0, 0, 2], value=1.5)'),
        ("LayerNormalization", "x: T[n,8]\ns: const T[8]\ny = LayerNormalization(Add(x, 100), s, s)"),
    ],
)
def test_an_operator_goes(lowered, operator, text):
    source = build(text)
    result = lowered(source, f'without = ["{operator}"]')
    assert operator not in op_types(result)
    check_same_outputs(source, result, sizes=(1, 2, 5))


@pytest.mark.parametrize(
    "graph",
    [
        "(float[] x) => (float[] y) {y = LayerNormalization(x, s)}",
        "(float[2,4] x) => (float[2,4] y, float[2,1] m, float[2,1] r) {y, m, r = LayerNormalization(x, s)}",
        "(float[2,4] x) => (float[2,4] y) {y = MeanVarianceNormalization <axes = [1]> (x)}",
    ],
    ids=["unknown rank", "statistics", "mean and variance"],
)
def test_a_normalization_keeps_its_digits_far_from_zero(lowered, graph):
    source = parse("g " + graph.replace("{", "{s = Constant <value = float[4] {1, 1, 1, 1}> ()\n"))
    result = lowered(source, 'without = ["LayerNormalization", "MeanVarianceNormalization"]')
    x = np.float32([[0, 1, 2, 5], [3, 1, 0, 0]]) + 10_000
    mean, deviation = x.astype(float).mean(1, keepdims=True), x.astype(float).std(1, keepdims=True)
    for got, want in zip(run(result, {"x": x}), ((x - mean) / deviation, mean, 1 / deviation)):
        np.testing.assert_allclose(got, want, 1e-4)


def test_the_absolute_value_of_either_zero_is_positive(lowered):
    result = lowered(build("x: T[2]\ny = Div(1, Abs(x))"), 'without = ["Abs"]')
    assert run(result, {"x": np.float32([0.0, -0.0])})[0].tolist() == [np.inf, np.inf]


def test_a_zero_in_a_lowered_reshape_still_copies(lowered):
    source = build("x: T[2,3,2,m]\ny = Reshape(Exp(x), Concat([2], Shape(x, start=3), [1, 0], axis=0))")
    result = lowered(source, "[[lowers]]\nmax_rank = 3")
    assert run(result, {"x": np.ones((2, 3, 2, 6), np.float32)})[0].shape == (2, 6, 1, 6)


def test_the_refusal_names_an_opset_that_has_the_operator():
    with pytest.raises(TargetError, match="hint: the target has these operators up to --opset 21"):
        optimize(build("x: T[n]\ny = RandomNormalLike(x)"), target="onnxruntime", opset=23)


@pytest.mark.parametrize("opset", [10, 11, 18])
@pytest.mark.parametrize("kind", ["float", "uint8"])
def test_a_resize_gets_its_channels_first_at_any_size(opset, kind):
    operands = {10: "x, SCALES", 11: "x, float([]), SCALES", 18: "x, None, SCALES"}[opset]
    operands = operands.replace("SCALES", "float([1, 2, 3, 1])")
    source = build(f"x: {kind}[n,h,w,3]\ny = Resize({operands})\ny2 = Cast(y, to=DOUBLE)", opset)
    result = optimize(source, target="opencv").to_onnx()
    assert op_types(result).count("Transpose") == 2
    check_same_outputs(source, result, sizes=(0, 1, 2))


def test_an_unstable_definition_is_no_replacement(lowered):
    with pytest.raises(TargetError, match="Softplus"):
        lowered(build("x: T[n]\ny = Softplus(x)"), 'operators = ["Add", "Exp", "Log"]')


def test_norms_and_elu_go_in_an_old_opset(lowered):
    source = build("x: T[n,3]\ny = ReduceL2(Elu(x, alpha=0.5), axes=[-1])\ny2 = ReduceL1(x, keepdims=0)", 13)
    check_same_outputs(source, lowered(source, 'without = ["ReduceL1", "ReduceL2", "Elu", "Where"]'), sizes=(1, 4))


def test_computed_sizes_of_a_resize_become_scales(lowered):
    source = build('x: T[n,2,h,w]\ny = Resize(x, None, None, Mul(Shape(x), [1, 1, 2, 3]), mode="linear")')
    result = lowered(source, '[[lacks]]\noperators = ["Resize"]\nwhere = { sizes = "computed" }')
    assert op_types(result) == ["Resize"]
    check_same_outputs(source, result, sizes=(1, 3))


@pytest.mark.parametrize("test", ["Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"])
def test_masks_without_booleans_keep_nan_and_infinity_apart(lowered, test):
    source = build(f"a: T[8,1]\nb: T[8]\ny = Where(Or({test}(a, b), IsNaN(b)), a, b)\ny2 = Not({test}(a, b))")
    result = lowered(source, 'types = ["float32", "int32"]')
    assert onnx.TensorProto.BOOL not in {known.elem_type for known in inner_types(result)}
    feeds = {"a": SPECIAL[:, None], "b": SPECIAL}
    for want, got in zip(run(source, feeds), run(result, feeds)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("fill", ["-inf", "-3.4028234663852886e38"])
def test_a_nan_guard_goes_where_no_nan_can_be_found(lowered, fill):
    guarded = f"w = Softmax(Add(SCORES, Where(Greater(seen, 0), 0.0, float({fill}))))\ny = Where(IsNaN(w), 0, w)"
    source = f"x: int8[2,3]\nz: T[2,3]\nseen: int32[2,3]\n{guarded}"
    table = 'types = ["float32", "int32", "int8"]\nwithout = ["ThresholdedRelu", "Abs", "Max"]'
    feeds = {"x": np.int8([[1, 2, 3]] * 2), "z": np.ones((2, 3), np.float32), "seen": np.int32([[1, 0, 1], [0, 0, 0]])}
    bounded = build(source.replace("SCORES", "Cast(x, to=T)"))
    np.testing.assert_allclose(run(lowered(bounded, table), feeds), run(bounded, feeds), atol=1e-7)
    with pytest.raises(TargetError, match="IsNaN"):  # These scores may be infinite.
        lowered(build(source.replace("SCORES", "z")), table)


def test_integers_are_compared_exactly_without_booleans(lowered):
    source = build("a: int32[5,1]\nb: int32[5]\ny = Greater(a, b)\ny2 = Equal(a, 7)\ny3 = Cast(b, to=BOOL)")
    numbers = np.int32([-(2**31), 0, 7, 2**31 - 2, 2**31 - 1])
    feeds = {"a": numbers[:, None], "b": numbers}
    for want, got in zip(run(source, feeds), run(lowered(source, 'types = ["float32", "int32"]'), feeds)):
        np.testing.assert_array_equal(got, want)


def test_wide_types_stay_only_at_the_ends(lowered):
    source = build(
        "i: int64[n]\nx: double[n,4]\nt: const double[9,4]\n"
        "y = ArgMax(Add(Gather(t, Add(i, 1)), x), axis=1)\ny2 = Slice(Exp(x), starts=[1], ends=[MAX], axes=[1])"
    )
    result = lowered(source, 'types = ["float32", "int32"]')
    assert [onnx.TensorProto.DataType.Name(known.elem_type) for known in inner_types(result)].count("INT64") == 1
    assert onnx.TensorProto.DOUBLE not in {known.elem_type for known in inner_types(result)}
    feeds = {"i": np.arange(5), "x": np.random.default_rng(0).standard_normal((5, 4))}
    for want, got in zip(run(source, feeds), run(result, feeds)):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, 1e-6)


def test_what_a_narrow_type_cannot_hold_is_refused(lowered):
    with pytest.raises(TargetError, match="Add on int64: a constant is too large for int32"):
        lowered(build("i: int64[n]\ny = Add(i, 2**40)"), 'types = ["int32"]')


def test_an_exact_result_is_not_lowered_to_other_roundings(lowered):
    with pytest.raises(TargetError, match="exact results"):
        lowered(build("x: T[n]\ny = Erf(x)"), 'without = ["Erf"]', exact=True)
    assert op_types(lowered(build("x: T[n]\ny = Neg(x)"), 'without = ["Neg"]', exact=True)) == ["Mul"]


@pytest.mark.parametrize("seed", range(12))
def test_high_ranks(lowered, seed):
    rng = np.random.default_rng(seed)
    perm, axis = rng.permutation(6).tolist(), int(rng.integers(6))
    bias = ",".join(str(size if index < axis else 1) for index, size in enumerate((2, 3, 2, 4, 1, 5)))
    source = build(
        f"x: T[240]\nb: const T[{bias}]\nt = Transpose(Tanh(Add(Reshape(x, [2, 3, 2, 4, 1, 5]), b)), perm={perm})\n"
        f"t = Softmax(Concat(t, Neg(t), axis={axis}), axis={perm[0]})\n"
        f"y = Flatten(ReduceSum(Slice(t, starts=[1], ends=[9], axes=[{axis}]), axes=[{perm[1]}]))"
    )
    result = lowered(source, "max_rank = 4")
    assert max(len(note.type.tensor_type.shape.dim) for note in result.graph.value_info) <= 4
    check_same_outputs(source, result)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_models_fit_a_small_device_and_an_old_opset(lowered, path):
    feeds = [dict(np.load(file)) for file in sorted(path.parent.glob(f"{path.stem}.feeds*.npz"))]
    without = ["LayerNormalization", "Gelu", "HardSwish", "HardSigmoid", "Sum", "IsNaN", "Einsum", "Pow", "Tile", "Erf"]
    table = f'opset = 13\nwithout = {without}\ntypes = ["float32", "int32", "bool"]\nmax_rank = 4'
    small = lowered(path, table, shapes={name: array.shape for name, array in feeds[0].items()})
    old = optimize(path, opset=11).to_onnx()
    assert not set(op_types(small)) & set(without)
    for model, opset, cases in ((small, 13, feeds[:1]), (old, 11, feeds)):
        onnx.checker.check_model(model, full_check=True)
        assert {entry.domain: entry.version for entry in model.opset_import}[""] == opset
        for case in cases:
            for want, got in zip(run(path, case), run(model, case)):
                np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize(
    "text",
    [
        "x: T[n,m,4]\ny = Softmax(x, axis=1)\ny2 = LogSoftmax(x)",
        "x: T[n,m]\nz: T[m,n]\ny = Reshape(x, Shape(z), allowzero=1)",
        "x: T[n,7]\ny, y2, y3 = Split(x, axis=1, outputs=3)",
        "x: int64[n,m]\ny = Max(Clip(x, 1, 2), Shape(x, start=1))\ny2 = GreaterOrEqual(x, 2)",
    ],
)
def test_a_lower_opset_keeps_results_on_empty_inputs_too(text):
    source = build(text)
    check_same_outputs(source, optimize(source, opset=11).to_onnx())


def test_a_lower_opset_reaches_into_branches():
    source = parse(
        """main (bool c, float[n,3] x) => (float[n] y) {
            y = If(c) <
                then_branch = a () => (float[n] p) { k = Constant<value_ints=[1]>()  p = ReduceMax<keepdims=0>(x, k) },
                else_branch = b () => (float[n] q) { h = HardSwish(x)  q = Einsum<equation="ij->i">(h) }
            >
        }"""
    )
    check_same_outputs(source, optimize(source, opset=11).to_onnx(), sizes=(1, 4))


def test_what_an_opset_cannot_say_is_refused_by_name():
    source = build("x: T[1,1,2,2]\ng: T[1,2,2,2]\ny = GridSample(x, g, name='warp')")
    with pytest.raises(TargetError, match="GridSample in opset 13: no replacement is known\n  warp"):
        optimize(source, opset=13)


def test_a_higher_opset_loses_no_kernel():
    source = build("x: double[n]\nz: T[n]\ny = LeakyRelu(x)\ny2 = LeakyRelu(z)", 17)
    result = optimize(source, opset=23).to_onnx()
    assert op_types(result).count("LeakyRelu") == 1
    check_same_outputs(source, result)


def test_the_decompositions_are_loaded_only_when_they_are_needed():
    code = (
        f"import sys, onnxwright; onnxwright.optimize({str(MODELS[0])!r}, target='openvino');"
        "assert 'onnxwright.rules.lowering.choice' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
