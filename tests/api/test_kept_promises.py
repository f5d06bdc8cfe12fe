"""Valid models on which an option, or a rule of our own, once cost a value or the run."""

import cProfile
import pstats

import numpy as np
import onnxruntime as ort
import pytest
from notation import build
from support import op_types, parse, random_feeds, run

from onnxwright import GraphBuilder, GraphOptimizer, optimize, pattern
from onnxwright.errors import PatternError, UsageError
from onnxwright.ops import registry


def deployed(model, feeds):
    return ort.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Log(Add(Relu(m), ConstantOfShape(Shape(x), value=float([1e-10]))))",
        "y = Log(Add(Relu(m), float([1e-9, 2])))",
        "y = Div(Tanh(m), float([3, 1e-9]))",
        "y = Mul(Mul(m, float([1e-9, 1])), Exp(float([20, 0])))",
        "y = Reciprocal(Max(m, float([1, 1e-9])))",
    ],
)
def test_float16_keeps_the_small_elements_of_a_constant(nodes):
    source = build(f"x: T[n,2]\nm = MatMul(x, float([[1, 2], [3, 5]]))\n{nodes}")
    feeds = {"x": np.float32([[1, 2], [-2, -1]])}
    result = optimize(source, dtype="float16").to_onnx()
    np.testing.assert_allclose(run(result, feeds)[0], run(source, feeds)[0], 1e-2)


@pytest.mark.parametrize("length", [7, 90, 640])
@pytest.mark.parametrize("target", ["float([]), int64([1, 192, 2])", "float([1, 0.3, 1.5])", "float([1, 3, 2])"])
def test_a_raised_resize_takes_the_same_rows(length, target):
    modes = 'mode="nearest", nearest_mode="floor", coordinate_transformation_mode="tf_half_pixel_for_nn"'
    source = build(f"x: T[1,n,2]\ny = Resize(x, float([]), {target}, {modes})", 11)
    feeds = random_feeds(source, {"n": length})
    for options in ({}, {"dims": {"n": length}}):
        result = optimize(source, opset=18, **options).to_onnx()
        np.testing.assert_array_equal(run(result, feeds)[0], run(source, feeds)[0])


@pytest.mark.parametrize("move", ["Squeeze(d, axes=[0])", "MaxPool(d, kernel_shape=[2])", "Transpose(Flatten(d))"])
@pytest.mark.parametrize("scale", [0.1, -0.1, 0.0])
def test_moved_int8_loads_in_a_later_opset(move, scale):
    steps = f"d = DequantizeLinear(QuantizeLinear(x, 0.1, int8(0)), {scale}, int8(0))"
    source = build(f"x: T[1,2,4]\n{steps}\ny = {move}", 13)
    feeds = random_feeds(source)
    np.testing.assert_array_equal(deployed(optimize(source, opset=21).to_onnx(), feeds)[0], run(source, feeds)[0])


@pytest.mark.parametrize("options", [{}, {"target": "onnxruntime"}])
def test_attention_is_fused_only_on_request(options):
    source = build(
        "q: T[1,2,3,4]\nm: T[3,3]\ny = MatMul(Softmax(Add(MatMul(q, Transpose(q, perm=[0, 1, 3, 2])), m)), q)", 23
    )
    feeds = random_feeds(source) | {"m": np.float32([[0] * 3, [-np.inf] * 3, [0] * 3])}
    np.testing.assert_allclose(run(optimize(source, **options).to_onnx(), feeds)[0], run(source, feeds)[0], 1e-5)
    assert "Attention" in op_types(optimize(source, opset=23).to_onnx())


def test_a_divisor_that_is_known_to_be_zero_stays_computed():
    source = parse("""main (int32[2] x, float[2,0] empty, bool c) => (int32[2] y) {
        y = If(c) <then_branch = a () => (int32[2] r) { n = Size(empty) m = Cast<to=6>(n) r = Mod(x, m) },
                   else_branch = b () => (int32[2] s) { s = Abs(x) }> }""")
    feeds = random_feeds(source) | {"c": np.array(False)}
    np.testing.assert_array_equal(run(optimize(source).to_onnx(), feeds)[0], run(source, feeds)[0])


def test_strings_are_not_gathered_along_another_axis():
    source = build("x: string[3,2]\ny = Transpose(Gather(Transpose(x), [2, 0, 0], axis=1))")
    feeds = {"x": np.array([["a", "b"], ["c", "d"], ["e", "f"]], object)}
    assert run(optimize(source).to_onnx(), feeds)[0].tolist() == [["e", "f"], ["a", "b"], ["a", "b"]]


def test_rows_of_constant_strings_are_left_to_the_runtime():
    source = parse("""g () => (string[2,2] y) <string[2,2] words = {"a", "b", "c", "d"}, int64[2] rows = {1, 0}> {
        y = Gather(words, rows) }""")
    assert run(optimize(source).to_onnx(), {})[0].tolist() == run(source, {})[0].tolist()


def test_float16_hides_no_infinity_at_a_clip_with_one_bound():
    source = build("x: T[2]\ny = Clip(MatMul(x, float([[1], [2]])), max=6)")
    feeds = {"x": np.float32([-np.inf, 1])}
    assert run(optimize(source, dtype="float16").to_onnx(), feeds) == run(source, feeds)


def test_an_exact_result_does_not_change_kernels():
    source = build("x: T[1,1,6,6]\ny = AveragePool(x, kernel_shape=[3, 3], name='pool')", 13)
    feeds = random_feeds(source)
    np.testing.assert_array_equal(run(optimize(source, exact=True, opset=18).to_onnx(), feeds), run(source, feeds))
    with pytest.raises(UsageError, match=r"opset 21.*'pool'.*opset 19"):
        optimize(source, exact=True, opset=21)


def test_float16_takes_no_reciprocal():
    source = build("x: T[2]\ny = MatMul(Div(2, x), float([[0.01], [0.02]]))")
    feeds = {"x": np.float32([1e-5, 1])}
    np.testing.assert_allclose(run(optimize(source, dtype="float16").to_onnx(), feeds), run(source, feeds), 1e-2)


def test_a_local_function_does_not_hold_back_the_opset_of_a_target():
    source = parse("""<ir_version: 8, opset_import: ["" : 9, "local" : 1]>
        g (float[2,2] x) => (float[1,2,2] y) { s = Softmax(x) p = MatMul(s, x) y = local.F(p) }
        <domain: "local", opset_import: ["" : 9]> F (a) => (b) { b = Unsqueeze<axes=[0]>(a) }""")
    assert optimize(source, target="onnxruntime").to_onnx().opset_import[0].version == 20


def test_a_zero_keeps_its_sign_through_an_unknown_operator():
    source = parse("""<ir_version: 8, opset_import: ["" : 18, "com.microsoft" : 1]>
        g (float[1] x) => (float[1] y) <float zero = {0}, float[1] t> {
            s = Add(x, zero) t = com.microsoft.SampleOp(s) y = Reciprocal(t) }""")
    assert run(optimize(source).to_onnx(), {"x": np.float32([-0.0])})[0] == np.inf


def test_the_target_of_an_empty_tensor_stays_as_it_is_computed():
    source = build("""x: T[n,1]
e = Expand(x, Div(Shape(x), [1, 3]))
y = Reshape(e, Concat(Unsqueeze(Gather(Shape(e), 1), axes=[0]), Unsqueeze(Gather(Shape(e), 0), axes=[0]), axis=0))""")
    feeds = random_feeds(source, {"n": 0})
    assert deployed(optimize(source).to_onnx(), feeds)[0].shape == (0, 0)


@pytest.mark.parametrize(("batch", "left"), [("n", ["Shape", "Concat", "Expand", "MatMul"]), ("5", ["MatMul"])])
def test_a_product_comes_to_broadcast_no_batch_that_may_be_empty(batch, left):
    """Older releases of onnxruntime cannot."""
    source = build(f"a: T[1,2,3]\nb: T[{batch},3,4]\ny = MatMul(Expand(a, Concat(Shape(b, end=1), [1, 1], axis=0)), b)")
    assert op_types(optimize(source).to_onnx()) == left


def test_an_empty_addend_stays_computed():
    source = build("x: T[m]\nz: int64[2,1]\ny = Add(z, Range(int64(0), Size(x), int64(1)))")
    feeds = random_feeds(source, {"m": 0})
    assert deployed(optimize(source, dims={"m": 0}).to_onnx(), feeds)[0].shape == (2, 0)


def test_a_product_keeps_the_ranks_with_which_it_loads():
    source = build("x: T[2,6,2]\nw: T[2,3]\ny = MatMul(Transpose(x, perm=[1, 2, 0]), w)", 18, "float16")
    assert op_types(optimize(source).to_onnx()).count("Unsqueeze") == 1


NORM = "Div(d, Sqrt(Add(ReduceMean({}, axes=[-1]), 0.25)))"
LUCKY = {
    "a second reader": "r = Div(float([[1]]), x)\nunread = Neg(r)\ny = Mul(z, r)",
    "a vector for the bias": f"""d = Sub(x, ReduceMean(x, axes=[-1]))
m = Mul({NORM.format("Pow(d, 2.0)")}, z)\nunread = Neg(m)\ny = Add(Neg(z), m)""",
    "the mean first": f"""v = Mul(x, float([[1], [2]]))\nd = Sub(ReduceMean(v, axes=[-1]), v)
y = Add(Mul({NORM.format("Mul(d, d)")}, z), x)""",
    "a gain that enlarges": f"d = Unsqueeze(x, axes=[1])\ny = Mul({NORM.format('Mul(d, d)')}, z)",
    "no elements": "e = Slice(x, [0], [0])\ny = Reshape(e, Concat([0], Shape(x), Shape(NonZero(z), end=1), axis=0))",
}
"""Sources that escape a defect of onnxruntime's optimizer through something that a rewrite would remove."""


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("name", LUCKY)
def test_no_rewrite_uncovers_a_defect_of_the_runtime(name, exact):
    source = build(f"x: T[4]\nz: T[4]\n{LUCKY[name]}", 16)
    feeds = random_feeds(source)
    (wanted,), (found,) = run(source, feeds), deployed(optimize(source, exact=exact).to_onnx(), feeds)
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("options", [{}, {"shapes": {"x": (3, 0, 6)}}])
def test_a_rest_beside_a_zero_stays_computed(options):
    first = "Shape(x, start=1, end=2)" if options else "int64([0])"
    source = build(f"x: T[3,n,6]\ny = Reshape(x, Concat({first}, int64([-1, 3]), axis=0), allowzero=1)")
    feeds = random_feeds(source, {"n": 0})
    assert run(optimize(source, **options).to_onnx(), feeds)[0].shape == run(source, feeds)[0].shape


@pytest.mark.parametrize("product", ["MatMul(t, w)", "MatMul(w, t)", "MatMul(t, float([1, 2]))"])
def test_a_product_of_moved_batches_loads_in_float16(product):
    source = build(f"x: T[2,6,2]\nw: const T[2,2]\nt = Transpose(Cast(x, to=T), perm=[1, 2, 0])\ny = {product}")
    feeds = random_feeds(source)
    found = deployed(optimize(source, dtype="float16").to_onnx(), feeds)[0]
    np.testing.assert_allclose(found, run(source, feeds)[0], atol=1e-2, strict=True)


def test_a_standard_rule_that_loops_is_left_out(monkeypatch):
    @pattern("a + b")
    def swap(op, a, b):
        return op.Add(b, a)

    swap.is_standard = True
    source = build("a: T[2]\nb: T[2]\ny = Neg(Neg(Add(a, b)))")
    with pytest.raises(AssertionError, match="Swap fire again") as raised:
        optimize(source, extra_patterns=[swap])
    assert isinstance(raised.value.__cause__, PatternError)
    monkeypatch.delenv("ONNXWRIGHT_STRICT")
    assert op_types(optimize(source, extra_patterns=[swap]).to_onnx()) == ["Add"]


def test_a_fault_in_a_shape_rule_is_raised_under_test(monkeypatch):
    source = build("x: T[2]\ny = Relu(Relu(x))")
    monkeypatch.setitem(registry.shape_rule.by_name, "Relu", lambda call: call.typo)
    with pytest.raises(AssertionError, match="typo"):
        GraphOptimizer(GraphBuilder(source)).optimize()
    monkeypatch.delenv("ONNXWRIGHT_STRICT")
    assert optimize(source).to_onnx().graph.output == source.graph.output


def test_a_rule_that_has_gone_can_still_be_skipped():
    assert "MoveSignIntoTable" not in optimize(build("x: T[2]\ny = Relu(x)"), skip="MoveSignToFactor").report
    assert optimize(build("x: T[2]\ny = Relu(Relu(x))"), skip="PowerAsRoot").operators_after == {"Relu": 1}


@pytest.mark.parametrize("mode", [-1, 1, 2])
def test_a_pool_rounds_up_only_if_its_mode_is_one(mode):
    pool = f"kernel_shape=[3], strides=[2], ceil_mode={mode}"
    source = build(f"x: T[1,1,6]\nw: const T[1,1,6]\ny = Add(MaxPool(x, {pool}), MaxPool(w, {pool}))")
    feeds = random_feeds(source)
    np.testing.assert_array_equal(run(optimize(source).to_onnx(), feeds)[0], run(source, feeds)[0], strict=True)


def joined_images(count):
    """Each `Concat` tells that three more sizes are equal to the earlier ones."""
    inputs = "".join(f"x{i}: T[n{i},c{i},h{i},w{i}]\n" for i in range(count + 1))
    return inputs + "y = " + "Concat(" * count + "x0" + "".join(f", x{i + 1}, axis=1)" for i in range(count))


def swapped_sizes(count):
    steps = "".join(f"x{i + 1} = Tanh(Reshape(x{i}, Gather(Shape(x{i}), [1, 0])))\n" for i in range(4 * count))
    return f"x0: T[n,m]\n{steps}y = Neg(x{4 * count})"


@pytest.mark.parametrize("chain", [joined_images, swapped_sizes])
def test_proving_takes_no_more_than_quadratic_work_along_a_chain(chain):
    def calls(count):
        source = build(chain(count))
        with cProfile.Profile() as profile:
            optimize(source)
        return pstats.Stats(profile).total_calls

    calls(2)  # The first run also imports and compiles.
    assert calls(16) < 4 * calls(8)


@pytest.mark.parametrize("target", [None, "onnxruntime-cuda"])
@pytest.mark.parametrize("batch", ["[0]", "Unsqueeze(Gather(Shape(x), 0), axes=[0])"])
@pytest.mark.parametrize("last", ["k", "Shape(z)"])
def test_the_runtime_gets_no_cause_to_write_a_rest_beside_an_empty_batch(target, batch, last):
    rows = "Unsqueeze(Gather(Shape(x), 2), axes=[0])"
    source = build(f"x: T[n,m,2]\nk: int64[1]\nz: T[j]\ny = Reshape(x, Concat({batch}, {rows}, {last}, axis=0))", 13)
    feeds = random_feeds(source, {"n": 0, "m": 3, "j": 3}) | {"k": np.int64([3])}
    for model in (source, optimize(source, target=target).to_onnx()):
        assert deployed(model, feeds)[0].shape == (0, 2, 3)


@pytest.mark.parametrize("rows", ["k", "Unsqueeze(Mul(Gather(Shape(x), 2), Gather(Shape(x), 3)), axes=[0])"])
def test_an_equal_size_that_is_not_read_from_its_own_axis_is_no_copy(rows):
    last = "Unsqueeze(Gather(Shape(x), 4), axes=[0])"
    source = build(f"x: T[1,n,m,1,1]\nk: int64[1]\ny = Reshape(x, Concat([0], [0], {rows}, {last}, axis=0))", 13)
    feeds = random_feeds(source, {"n": 0, "m": 2}) | {"k": np.int64([2])}
    for model in (source, optimize(source).to_onnx()):
        assert deployed(model, feeds)[0].shape == (1, 0, 2, 1)


def test_a_placeholder_on_an_output_does_not_spread_through_a_moved_transpose():
    source = parse("""g (float[None,1,3] x) => (float[None,None,None] y) {
        a = Exp(x)  b = Sin(a)  joined = Concat<axis=0>(b, b, b)  y = Transpose<perm=[2, 1, 0]>(joined) }""")
    assert deployed(optimize(source).to_onnx(), {"x": np.ones((2, 1, 3), np.float32)})[0].shape == (3, 1, 6)


def test_a_negation_folds_into_a_divisor_of_zero_with_its_sign():
    result = optimize(build("x: T[1]\ny = Neg(Div(x, 0.0))")).to_onnx()
    assert deployed(result, {"x": np.float32([1])})[0] == -np.inf


@pytest.mark.parametrize(
    ("declared", "x", "feed"),
    [("int32[n,4]", "Cast(x, to=T)", np.int32([[1, 2, 3, 5]])), ("T[n,m]", "x", np.float32([[3]]))],
    ids=["integers", "a row that is broadcast"],
)
def test_the_runtime_fuses_no_normalization_that_it_cannot_run(declared, x, feed):
    source = build(
        f"x: {declared}\ng: const T[4]\nf = {x}\nd = Sub(f, ReduceMean(f, axes=[-1]))\n"
        "y = Add(Mul(Div(d, Sqrt(Add(ReduceMean(Mul(d, d), axes=[-1]), 0.25))), g), g)",
        13,
    )
    want = deployed(source, {"x": feed})[0]
    np.testing.assert_allclose(deployed(optimize(source).to_onnx(), {"x": feed})[0], want, 1e-5)


def test_fixed_sizes_that_contradict_an_idle_branch_can_be_checked_and_timed():
    source = parse("""g (float[n,3] x) => (float[] y) <int64[1] first = {0}, int64[1] one = {1}> {
        rows = Shape<end=1>(x)  is_single = Equal(rows, one)
        y = If<then_branch = t () => (float[] u) { u = Squeeze(x, first) },
               else_branch = e () => (float[] v) { v = Neg(x) }>(is_single) }""")
    result = optimize(source, dims={"n": 2}, rename={"y": "z"})
    assert result.check()
    assert result.bench(seconds=0).inputs == "x[2,3]"


def test_a_stale_output_gives_no_target_to_views_that_the_runtime_merges():
    source = parse(
        """g (float[n,m,6] x) => (float[1,1,1,2,3] y) <int64[4] target = {0,0,2,3}> {
        heads = Reshape(x, target)  y = Unsqueeze<axes=[0]>(heads)  unused = Neg(heads) }""",
        12,
        7,
    )
    assert deployed(optimize(source).to_onnx(), {"x": np.ones((3, 2, 6), np.float32)})[0].shape == (1, 3, 2, 2, 3)


def test_no_rewrite_needs_a_kernel_that_the_lower_opset_lacks():
    result = optimize(build("x: double[n]\ny = Max(Min(x, 3), -2)"), opset=11).to_onnx()
    assert deployed(result, {"x": np.float64([-5, 1, 5])})[0].tolist() == [-2, 1, 3]


def test_an_exact_result_keeps_the_bits_of_a_pool_whose_size_is_disputed():
    pool = "AveragePool(x, ceil_mode=1, count_include_pad=1, kernel_shape=[2, 3], strides=[3, 1])"
    source = build(f"x: T[n,2,6,6]\ny = {pool}")
    feeds = random_feeds(source)
    np.testing.assert_array_equal(run(optimize(source, exact=True).to_onnx(), feeds)[0], run(source, feeds)[0])


def test_no_subgraph_comes_to_read_a_view_of_dequantized_data():
    """onnxruntime would crash while loading that."""
    source = parse("""g (uint8[n,4] q, bool c) => (float[?,?] y) <float s = {0.5}, uint8 z = {1}, int64[2] k = {3,1}> {
        d = DequantizeLinear(q, s, z)  a, b = Split<axis=1>(d, k)
        y = If<then_branch = t () => (float[?,?] u) { u = Sin(a) },
               else_branch = e () => (float[?,?] v) { v = Cos(a) }>(c) }""")
    assert "Slice" not in op_types(optimize(source).to_onnx())
