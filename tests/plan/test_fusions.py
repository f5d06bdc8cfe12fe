import random
import tracemalloc

import numpy as np
import pytest
from notation import build
from onnx.reference import ReferenceEvaluator
from plan.plan_support import assert_agree, check, operators
from support import parse, random_feeds, run

from onnxwright import replay
from onnxwright.plan import apply_all_fusions, build_plan, inplace

DECLARED = """x: T[n,4,6,5]
w: const T[4,4,3,3]
b: const T[4]
slope: const T[4,1,1]
wide: const T[9,4,1,1]
bwide: const T[9]
back: const T[4,9,1,1]
thin: const T[1,4,1,1]
up: const T[4,1,1,1]
same = {"pads": [1, 1, 1, 1]}
"""
DENSE = """w8: const T[4,8,3,3]
w12: const T[4,12,3,3]
c1 = Concat(x, LeakyRelu(Conv(x, w, b, **same)), axis=1)
c2 = Concat(PRelu(Conv(c1, w8, **same), slope), c1, axis=1)
y = Concat(c2, Conv(c2, w12, b, **same), axis=1)"""


def model_of(text, opset=18, type_name="float"):
    model = build(DECLARED + text, opset, type_name)
    read = {name for node in model.graph.node for name in node.input}
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name not in read]:
        model.graph.initializer.remove(tensor)
    return model


FUSED = [
    ("y = LeakyRelu(Conv(x, w, b, strides=[2, 1]))", {"convleakyrelu": 1}, "ConvLeakyRelu"),
    ("y = LeakyRelu(Conv(x, w, auto_pad='SAME_LOWER'), alpha=-2.0)", {"convleakyrelu": 1}, "ConvLeakyRelu"),
    ("y = PRelu(Conv(x, w, b), slope)", {"convprelu": 1}, "ConvPRelu"),
    ("s: T[5]\ny = PRelu(Conv(x, w, **same), s)", {"convprelu": 1}, "ConvPRelu"),
    ("y = Add(Mul(x, slope), x)", {"muladd": 1}, "MulAdd"),
    ("y = Add(x, Mul(slope, 2))", {"muladd": 1}, "MulAdd"),
    ("y = Add(Mul(x, x), Mul(x, 3))", {"muladd": 1}, "Mul MulAdd"),
    ("y = Conv(Conv(x, wide, bwide), back, b)", {"conv1x1pair": 1}, "Conv"),
    ("y = Conv(Conv(x, wide), back, b)", {"conv1x1pair": 1}, "Conv"),
    ("y = Conv(Conv(x, wide, bwide), back)", {"conv1x1pair": 1}, "Conv"),
    ("y = Conv(Conv(x, thin), up, b)", {"conv1x1pair": 1}, "Conv1x1Pair"),
    ("v: T[9,4,1,1]\ny = Conv(Conv(x, v, bwide), back)", {"conv1x1pair": 1}, "Conv1x1Pair"),
    ("y = PRelu(Conv(Conv(x, wide), back), slope)", {"convprelu": 1, "conv1x1pair": 1}, "ConvPRelu"),
    ("y = LeakyRelu(Conv(Conv(x, thin), up))", {"convleakyrelu": 1, "conv1x1pair": 1}, "Conv1x1PairLeakyRelu"),
    ("y = Concat(Conv(x, w, **same), x, Conv(x, wide), axis=1)", {"concatwrite": 1}, "ConcatWrite"),
    *[(f"y = Concat(x, Conv(x, w, b, **same), axis={axis})", {"concatwrite": 1}, "ConcatWrite") for axis in (0, 2, -1)],
    ("y = Concat(x, Conv(Conv(x, thin), up), axis=3)", {"conv1x1pair": 1, "concatwrite": 1}, "ConcatWrite"),
    (DENSE, {"convleakyrelu": 1, "convprelu": 1, "concatwrite": 3}, "ConcatWrite"),
    (DENSE + "\ny2 = Neg(c2)", {"convleakyrelu": 1, "convprelu": 1, "concatwrite": 3}, "ConcatWrite ConcatWrite Neg"),
]

SHUFFLE = """deep: T[n,12,h,k]
sizes = Shape(deep)
n, h, k = Gather(sizes, [0]), Gather(sizes, [2]), Gather(sizes, [3])
blocks = Reshape(deep, Concat(n, int64({split}), h, k, axis=0), allowzero=1)
moved = Transpose(blocks, perm={perm})
y = Reshape({moved}, Concat(n, int64([3]), Mul({rows}, 2), Mul({columns}, 2), axis=0), allowzero=1)"""
CRD = {"split": [3, 2, 2], "perm": [0, 1, 4, 2, 5, 3], "moved": "moved", "rows": "h", "columns": "k"}

NEAR_MISSES = [
    SHUFFLE.format_map(CRD | {"perm": [0, 1, 4, 3, 5, 2]}),
    SHUFFLE.format_map(CRD | {"split": [2, 2, 3]}),
    SHUFFLE.format_map(CRD | {"rows": "k", "columns": "h"}),
    SHUFFLE.format_map(CRD) + "\ny2 = Neg(moved)",
    "y0 = Conv(x, w)\ny = LeakyRelu(y0)",
    "t = Conv(x, w)\ny = Sub(LeakyRelu(t), t)",
    "y = LeakyRelu(ConvTranspose(x, w))",
    "y0 = Conv(x, w)\ny = PRelu(y0, slope)",
    "y = PRelu(x, Conv(x, w, **same))",
    "t = Conv(x, w)\ny = PRelu(t, t)",
    "y0 = Mul(x, 2)\ny = Add(y0, x)",
    "t = Mul(x, 2)\ny = Add(t, t)",
    "y = Sub(Mul(x, 2), x)",
    "y0 = Conv(x, wide)\ny = Conv(y0, back)",
    "y = Conv(Conv(x, wide, bwide), back, **same)",
    "y = Conv(Conv(x, wide, strides=[2, 2]), back)",
    "y = Conv(Conv(x, up, group=4), wide)",
    "y = Conv(Conv(x, w), wide)",
    "y = Conv(Relu(Conv(x, wide)), back)",
    "y0 = Conv(x, wide)\ny = Concat(x, y0, axis=1)",
    "t = Conv(x, wide)\ny = Concat(t, t, axis=1)",
    "t = Conv(x, wide)\ny = Concat(x, t, axis=1)\ny2 = Neg(t)",
    "y = Concat(x, Relu(Conv(x, wide)), axis=1)",
]


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(("text", "counts", "left"), FUSED)
def test_fusions_fire(text, counts, left, opset):
    model = model_of(text, opset)
    plan, fired = check(model)
    assert (fired, operators(plan)) == (counts, left.split())
    assert {name: [record.pattern_name for record in plan.rewrites].count(name) for name in counts} == counts
    assert [node.op_type for node in replay(model, plan.rewrites).node] == left.split()
    assert not any(apply_all_fusions(plan).values())


@pytest.mark.parametrize("text", NEAR_MISSES)
def test_near_misses_stay(text):
    model = model_of(text)
    plan, fired = check(model)
    assert (fired, plan.rewrites, operators(plan)) == ({}, [], [node.op_type for node in model.graph.node])


@pytest.mark.parametrize("form", [{}, {"moved": "Identity(moved)"}, {"split": [2, 2, 3], "perm": [0, 3, 4, 1, 5, 2]}])
def test_pixel_shuffle_with_dynamic_sizes(form):
    model = build(SHUFFLE.format_map(CRD | form))
    plan, fired = check(model, [random_feeds(model, {"n": 2, "h": size, "k": 3}) for size in (1, 4)])
    assert (fired, operators(plan)) == ({"pixelshuffle": 1}, ["DepthToSpace"])


def test_a_slope_that_enlarges_the_result_stays():
    text = """main (float[1,1,3] x, float[1,1,1] w, float[2,1,1] s) => (float[?,?,?] y) {
        t = Conv(x, w) y = PRelu(t, s) }"""
    plan = build_plan(parse(text))
    assert not any(apply_all_fusions(plan).values())


def test_half_precision_weights_are_not_multiplied():
    plan, _ = check(model_of("y = PRelu(Conv(Conv(x, wide, bwide), back), slope)", type_name="float16"))
    assert operators(plan) == ["Conv1x1PairPRelu"]


def test_a_pair_runs_in_strips(monkeypatch):
    monkeypatch.setattr(inplace, "BUFFER_ELEMENTS", 20)
    monkeypatch.setattr(inplace, "MIN_COLUMNS", 1)
    check(model_of("y = Conv(Conv(x, thin), up, b)"))


@pytest.mark.parametrize("type_name", ["float", "double", "float16", "int64"])
def test_mul_add_under_any_broadcasting(type_name):
    rng = random.Random(type_name)
    for _ in range(15):
        shapes = [[rng.choice(["1", size]) for size in ("2", "n", "4")[rng.randrange(4) :]] for _ in "abc"]
        inputs = "".join(f"{name}: T[{','.join(shape)}]\n" for name, shape in zip("abc", shapes))
        model = build(inputs + "y = Add(Mul(a, b), c)", type_name=type_name)
        assert check(model, [random_feeds(model, {"n": size}) for size in (0, 1, 3)])[1] == {"muladd": 1}


def test_fusions_reach_into_bodies_but_not_across_their_border():
    model = parse("""main (bool c, float[n] x) => (float[n] y) {
        outer = Mul(x, x)
        y = If<then_branch = a () => (float[n] p) { t = Mul(x, x) p = Add(t, x) },
               else_branch = b () => (float[n] q) { q = Add(outer, x) }>(c)
    }""")
    plan, counts = check(model, [{"c": np.array(c), "x": np.float32([2, 3])} for c in (True, False)])
    assert (counts, operators(plan)) == ({"muladd": 1}, ["Mul", "If"])


def test_the_export_needs_no_overloads_and_can_be_planned_again():
    model = model_of("y = LeakyRelu(Conv(LeakyRelu(Conv(x, w), alpha=0.5), w, b))\ny2 = Add(Mul(x, x), x)", opset=11)
    plan, _ = check(model)
    exported, feeds = plan.to_onnx(), random_feeds(model)
    assert (exported.ir_version, len(exported.functions)) == (8, 3)
    assert_agree(ReferenceEvaluator(exported).run(None, feeds), run(model, feeds))
    check(exported)


def test_old_models_gain_no_inputs():
    model = parse(
        "main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { t = Mul(x, w) y = Add(t, x) }", 8, 3
    )
    plan, counts = check(model)
    assert (counts, [value.name for value in plan.to_onnx().graph.input]) == ({"muladd": 1}, ["x"])


def test_tensors_that_were_fused_away_can_still_be_seen():
    plan, _ = check(parse("main (float[2] x) => (float[2] y) { t = Mul(x, x) y = Add(t, x) }"))
    assert [array.tolist() for array in plan.run({"x": [2, 3]}, ["t", "y"])] == [[4, 9], [6, 12]]


def measured_peak(plan, feeds):
    plan.run(feeds)
    tracemalloc.start()
    plan.run(feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("text", [FUSED[0][0], FUSED[2][0], FUSED[4][0], FUSED[10][0], FUSED[14][0], DENSE])
def test_fusing_saves_the_memory_that_is_predicted(text):
    model = build(DECLARED.replace("n,4,6,5", "n,4,128,128") + text)
    plan, feeds = build_plan(model), random_feeds(model, {"n": 40})
    before = plan.peak_memory({"n": 40}).bytes, measured_peak(plan, feeds)
    apply_all_fusions(plan)
    after = plan.peak_memory({"n": 40}).bytes, measured_peak(plan, feeds)
    assert after[1] < before[1]
    assert (before[0], after[0]) == pytest.approx((before[1], after[1]), rel=0.2)
