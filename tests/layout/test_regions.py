"""Which transposes go, and which must stay."""

from itertools import combinations

import numpy as np
import pytest
from notation import build, render
from onnxruntime import InferenceSession
from support import op_types, random_feeds

from onnxwright import GraphBuilder, GraphOptimizer, optimize
from onnxwright.rules import rules_in, transposes
from onnxwright.rules.layout import choosing, named
from onnxwright.rules.layout.choosing import ChooseAxisOrder
from onnxwright.rules.layout.minimum_cut import MinimumCut
from onnxwright.testing import check_same_outputs

FIRST, LAST = "perm=[0, 3, 1, 2]", "perm=[0, 2, 3, 1]"


def turned(text, opset=18, exact=False):
    source = build(text, opset)
    builder = GraphBuilder(source)
    GraphOptimizer(builder, rules_in(transposes, named, choosing), exact=exact).optimize()
    result = builder.to_onnx()
    check_same_outputs(source, result, exact=exact)
    return result


def count(text, **options):
    return op_types(turned(text, **options)).count("Transpose")


def between(steps, back=FIRST):
    return f"x: float[n,4,5,6]\nb: float[4]\nt = Transpose(x, {LAST})\ny = Transpose({steps}, {back})"


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    "steps",
    [
        "Add(Relu(t), Mul(Tanh(t), float([1, 2, 3, 4])))",
        "Sub(t, b)",
        "Where(Less(t, 0.0), Clip(t, -1.0, 1.0), t)",
        "Div(t, ReduceMean(Abs(t), axes=[1, 2]))",
        "Concat(t, Neg(t), axis=-1)",
        "Mul(*Split(t, split=[2, 2], axis=3))",
        "Slice(t, starts=[1, -1], ends=[4, 0], axes=[1, -1], steps=[2, -1])",
        "Slice(t, starts=int32([0, 1]), ends=int32([9, 3]))",
        "Pad(t, pads=[0, 1, 2, 3, 0, 4, 5, 6])",
        "Gather(t, [2, 0], axis=1)",
        "Tile(t, [1, 2, 1, 3])",
        "Softmax(t)",
        "CumSum(t, int64(-1))",
        "Resize(t, None, float([1, 2, 1.5, 1]), mode='linear')",
        "Resize(t, None, None, Mul(Shape(t), [1, 2, 3, 1]))",
        "Reshape(Relu(Reshape(t, [0, 30, 4])), [0, 3, 10, 4])",
        "Squeeze(Relu(Unsqueeze(t, axes=[1])), axes=[1])",
        "DequantizeLinear(QuantizeLinear(t, float([1, 2, 3, 4]), axis=3), float([1, 2, 3, 4]), axis=-1)",
    ],
)
def test_transposes_cancel_through(steps, opset):
    assert count(between(steps), opset=opset) == 0


def test_an_old_softmax_takes_its_axes_in_any_order():
    assert count(between("Softmax(t, axis=1)"), opset=11) == 0


def test_axes_that_go_or_come():
    assert count(between("ReduceSum(t, axes=[1], keepdims=0)", "perm=[0, 2, 1]")) == 0
    assert count(between("Gather(t, [[0, 1], [2, 3]], axis=1)", "perm=[0, 4, 1, 2, 3]")) == 0
    assert count("x: float[2,3,4]\ny = Gather(Transpose(x, perm=[1, 2, 0]), int64(1), axis=2)") == 0


def test_rows_are_free_in_products_and_normalizations():
    steps = "MatMul(LayerNormalization(Transpose(x, perm=[1, 0, 2]), s), w)"
    text = f"x: float[n,3,4]\ns: const float[4]\nw: const float[4,5]\ny = Transpose({steps}, perm=[1, 0, 2])"
    assert count(text) == 0


def test_a_product_swaps_its_operands():
    swap = "perm=[0, 2, 1]"
    product = f"MatMul(Transpose(a, {swap}), Transpose(b, {swap}))"
    text = f"a: float[2,3,4]\nb: float[2,5,3]\ny = Transpose(Relu({product}), {swap})"
    assert render(turned(text)) == "y = Relu(MatMul(b, a))"


@pytest.mark.parametrize(
    ("steps", "opset"),
    [
        ("Softmax(t, axis=2)", 11),
        ("Hardmax(t, axis=1)", 11),
        ("LayerNormalization(t, b)", 18),
        ("Reshape(Relu(Reshape(t, [0, 5, 24])), [0, 5, 4, 6])", 18),
        ("Resize(t, None, float([1, 2, 2, 1]), mode='cubic')", 18),
    ],
)
def test_operators_that_need_their_order(steps, opset):
    assert count(between(steps), opset=opset) == 2


def test_exact_keeps_the_order_of_sums():
    assert count(between("ReduceSum(t, axes=[1, 2])"), exact=True) > 0
    assert count(between("Relu(Add(t, b))"), exact=True) == 0


def test_only_a_part_of_a_region_turns():
    text = f"""x: float[2,3,4,5]
z: float[2,4,5,3]
y1 = Relu(x)
y2 = Neg(y1)
y3 = Transpose(Add(y1, Transpose(z, {FIRST})), {LAST})"""
    assert render(turned(text)).endswith(f"y3 = Add(Transpose(Relu(x), {LAST}), z)")


def test_a_transpose_moves_to_where_there_is_less_data():
    result = turned("x: float[8,9]\ny = Slice(Transpose(x), starts=[0], ends=[2], axes=[0])")
    assert op_types(result) == ["Slice", "Transpose"]
    assert op_types(turned("x: float[8,9]\ny = Transpose(Tile(x, [2, 3]))")) == ["Transpose", "Tile"]


@pytest.mark.parametrize(
    "text",
    [
        # One large transpose in place of two small ones.
        "a: float[2,3,1]\nb: float[2,1,9]\nc: float[9,3,2]\ny = Mul(Add(Transpose(a), Transpose(b)), c)",
        # Two small ones in place of one.
        "x: float[8,9]\nt = Transpose(x)\ny1 = Slice(t, starts=[0], ends=[2])\ny2 = Slice(t, starts=[3], ends=[5])",
        # Which side is smaller depends on n.
        "x: float[n,9]\ny = Gather(Transpose(x), np.zeros(200, int), axis=1)",
        # The runtime would transpose twice inside.
        "x: float[4,5]\ny = Slice(Softmax(Transpose(x)), starts=[0], ends=[4])",
        # Along the last axis, these are slower than with the transposes.
        "x: float[4,5]\ny = Transpose(CumSum(Transpose(x), int64(0)))",
        "x: float[9000,3]\ny = Transpose(Gather(Transpose(x), [2, 1, 0]))",
        "x: float[90,80]\ny = Transpose(Gather(Transpose(x), np.arange(80)[::-1]))",
        "x: float[90,80,1]\ny = Transpose(Expand(Transpose(x), [3, 1, 1]))",
        # The weight would be stored twice.
        "x: float[40,50]\nw: const float[50,40]\ny1 = Transpose(Add(Transpose(x), w))\nz: float[50,40]\ny2 = Mul(z, w)",
    ],
)
def test_no_trade_that_may_lose(text):
    assert not ChooseAxisOrder().run(GraphBuilder(build(text)))


def test_a_weight_takes_the_order():
    result = turned("x: float[400,500]\nw: const float[500,400]\ny = Transpose(Add(Transpose(x), w))")
    assert render(result) == "y = Add(x, const[400, 500])"


def test_many_weights_on_one_node():
    names = [f"w{i}" for i in range(8)]
    weights = "".join(f"{name}: const float[50,40]\n" for name in names)
    text = f"x: float[40,50]\n{weights}y = Transpose(Sum(Transpose(x), Sum(Transpose(x), {', '.join(names * 2)})))"
    assert count(text) == 0


QUANTIZED_PRODUCT = "w: const int8[3,4]\ny = MatMul({}, Transpose(DequantizeLinear(w, float([1, 2, 3]), axis=0)))"


def test_a_quantized_weight_takes_the_order():
    result = turned("x: int8[n,2,4]\n" + QUANTIZED_PRODUCT.format("DequantizeLinear(x, float(2))"))
    assert render(result) == "y = MatMul(DequantizeLinear(x, 2), DequantizeLinear(const[4, 3], [1, 2, 3], axis=1))"


def test_the_runtime_gets_no_cause_to_quantize_an_operand():
    source = build("x: float[n,2,4]\n" + QUANTIZED_PRODUCT.format("x"))
    sessions = (InferenceSession(model.SerializeToString()) for model in (source, optimize(source).to_onnx()))
    before, after = (session.run(None, random_feeds(source))[0] for session in sessions)
    np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)


def test_no_transpose_comes_between_an_operator_and_its_quantization():
    def quantized(value):
        return f"DequantizeLinear(QuantizeLinear({value}, float(0.5)), float(0.5))"

    pooled = quantized(f"MaxPool({quantized('x')}, kernel_shape=[1, 1])")
    text = f"x: float[2,3,4,5]\ny = Transpose({pooled}, {LAST})"
    assert not ChooseAxisOrder().run(GraphBuilder(build(text)))


def test_shape_readers_hold_no_transpose():
    assert count(between("Relu(t)") + "\ny2 = Shape(t)") == 0


def test_bodies_and_what_they_capture():
    text = """main (float[n,3] x, bool c) => (float[n,3] y, float[n,3] z) {
        t = Transpose(x)
        r = Relu(t)
        z = Transpose(r)
        y = If(c) <
            then_branch = a () => (float[n,3] u) { p = Transpose(x) q = Tanh(p) u = Transpose(q) },
            else_branch = b () => (float[n,3] v) { s = Neg(r) v = Transpose(s) }>
    }"""
    assert op_types(turned(text)).count("Transpose") == 0


def test_no_transpose_moves_into_a_loop():
    text = """main (float[8,9] x, int64 n) => (float[k,2,8] y) {
        t = Transpose(x)
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[2,8] u) <int64[1] s = {0}, int64[1] e = {2}> {
            d = Identity(c)
            u = Slice(t, s, e)
        }>
    }"""
    assert not ChooseAxisOrder().run(GraphBuilder(build(text)))


def test_constant_nodes_are_no_gain():
    text = """<ir_version: 3, opset_import: ["": 9]> main (float[2,3] x) => (float[3,2,2] y) {
        c = Constant<value = float[2,2,1] {1, 2, 3, 4}>()
        s = Sub(x, c)
        y = Transpose(s)
    }"""
    assert not ChooseAxisOrder().run(GraphBuilder(build(text)))


def test_kept_values_stay():
    source = build("main (float[2,3] x) => (float[2,3] y) { t = Transpose(x) r = Relu(t) y = Transpose(r) }")
    assert op_types(optimize(source, keep=["r"]).to_onnx()) == ["Transpose", "Relu", "Transpose"]


def test_a_long_region_is_one_record():
    g = GraphBuilder()
    x = g.op.Transpose(g.inp("x", 1, [2, 3]))
    for _ in range(3000):
        x = g.op.Tanh(x)
    g.out(g.op.Transpose(x))
    assert ChooseAxisOrder().run(g)
    assert (len(g.rewrites), len(g.graph.nodes)) == (1, 3000)


@pytest.mark.parametrize("seed", range(40))
def test_choices_are_the_cheapest_and_then_the_fewest(seed):
    rng, choices, terms = np.random.default_rng(seed), MinimumCut(6), []
    kinds = [
        (choices.pay_if_any, any),
        (choices.pay_unless_all, lambda said: not all(said)),
        (choices.pay_unless_equal, lambda said: len(set(said)) > 1),
    ]
    for _ in range(10):
        pay, is_due = kinds[rng.integers(3)]
        members, price = rng.permutation(6)[: rng.integers(1, 4)].tolist(), int(rng.integers(1, 9))
        pay(members, price)
        terms.append((is_due, members, price))

    def cost(answer):
        return sum(price for is_due, members, price in terms if is_due([member in answer for member in members]))

    answers = [list(answer) for size in range(7) for answer in combinations(range(6), size)]
    assert choices.best() == min(answers, key=cost)
