"""Another batch: the result gives for each item what the source does, or the node that stands in the way is named."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from fuzzing.judge import Judge, Tally
from fuzzing.surgery import examine_surgery, surgery_case
from support import op_types, parse, random_feeds, run

from onnxwright import optimize, replay_log
from onnxwright.errors import UsageError
from onnxwright.rules.interface.batch import ChangeBatch

W = "float[4,4] w = {1,2,0,1, 0,1,3,1, 2,0,1,1, 1,1,0,2}"


def ints(name, *values):
    return f"int64[{len(values)}] {name} = {{{','.join(map(str, values))}}}"


def graph(inputs, output, body, *constants, opset=18):
    return parse(f"main ({inputs}) => (float[{output}] y) <{', '.join(constants)}> {{ {body} }}", opset)


def sizes(declared):
    return [size.dim_param or size.dim_value for size in declared.type.tensor_type.shape.dim]


def with_batch(model, batch, **options):
    shapes = {v.name: [batch, *[None] * (len(sizes(v)) - 1)] for v in model.graph.input if sizes(v)}
    return optimize(model, shapes=shapes, **options)


X = "float[1,3,4] x"
INDEPENDENT = {
    "a view that drops the batch": graph(
        X, "1,3,4", "a = Reshape(x, s) b = Gemm(a, w) y = Reshape(b, t)", W, ints("s", 3, 4), ints("t", 1, 3, 4)
    ),
    "attention without a batch axis": graph(
        X,
        "1,3,4",
        "q = Reshape(x, s) k = Transpose(q) a = MatMul(q, k) p = Softmax(a) b = MatMul(p, q) y = Reshape(b, t)",
        *(ints("s", 3, 4), ints("t", 1, 3, 4)),
    ),
    "a view in the place of a transpose": graph(
        X, "3,1,4", "a = Reshape(x, s) y = Softmax<axis=0>(a)", ints("s", 3, 1, 4)
    ),
    "a class token": graph(X, "1,4,4", "y = Concat<axis=1>(c, x)", "float[1,1,4] c = {1,2,3,4}"),
    "a flattened position table": graph(
        "float[1,4,4] x",
        "1,4,4",
        "a = Reshape(x, s) b = Add(a, w) y = Reshape(b, t)",
        W,
        ints("s", 4, 4),
        ints("t", 1, 4, 4),
    ),
    "an Expand": graph("float[1,1,4] x", "1,3,4", "y = Expand(x, s)", ints("s", 1, 3, 4)),
    "a Resize to sizes": graph(
        "float[1,1,2,2] x", "1,1,4,4", 'y = Resize<mode="cubic">(x, , , s)', ints("s", 1, 1, 4, 4)
    ),
    "a slice that lists the batch": graph(X, "1,2,4", "y = Slice(x, a, b)", ints("a", 0, 1), ints("b", 1, 3)),
    "a size as a number": graph(X, "1,3,4", "n = Size(x) f = Cast<to=1>(n) y = Div(x, f)"),
    "an open length": graph(
        "float[1,n,4] x",
        "1,n,4",
        "s = Shape(x) a = Reshape(x, t) b = MatMul(a, w) y = Reshape(b, s)",
        W,
        ints("t", -1, 4),
    ),
    "a position for each item": graph("float[1,4,4] x, int64[1] i", "1,4", "a = Flatten<axis=2>(x) y = Gather(a, i)"),
    "coordinates": graph(X, "1,4", "y = GatherND(x, i)", "int64[1,2] i = {0, 2}"),
    "an assignment": graph(
        X, "1,3,4", "u = ReduceMax<keepdims=0>(x, a) y = ScatterND(x, i, u)", "int64[1,2] i = {0, 2}", ints("a", 1)
    ),
    "a mask without its leading axes": graph("float[1,3,4] x, float[1,4] m", "1,3,4", "y = Add(x, m)"),
    "an Einsum": graph(X, "1,3,3", 'y = Einsum<equation="...ik,...jk->...ij">(x, x)'),
    "the best few": graph(X, "1,3,2", "y, i = TopK(x, k)", ints("k", 2)),
    "a branch that all items take": graph(
        "float[1,3,4] x, bool c",
        "1,12",
        "y = If(c) <then_branch = t () => (float[1,12] a) { a = Reshape(x, s) },"
        " else_branch = e () => (float[1,12] b) { r = Relu(x) b = Reshape(r, s) }>",
        ints("s", 1, 12),
    ),
    "a batch of 2 behind the positions": graph(
        "float[2,3,4] x",
        "2,3,4",
        "a = Transpose<perm=[1,0,2]>(x) b = Reshape(a, s) c = Gemm(b, w)"
        " d = Reshape(c, t) y = Transpose<perm=[1,0,2]>(d)",
        *(W, ints("s", 6, 4), ints("t", 3, 2, 4)),
    ),
    "a token that was expanded to 2": graph(
        "float[2,3,2] x", "2,4,2", "y = Concat<axis=1>(c, x)", "float[2,1,2] c = {1,2,1,2}"
    ),
}


@pytest.mark.parametrize("batch", ["batch", 3])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_each_item_gets_what_the_source_gives_it(name, batch):
    source = INDEPENDENT[name]
    result = with_batch(source, batch).to_onnx()
    onnx.checker.check_model(result, full_check=True)
    feeds, copies = random_feeds(result), sizes(source.graph.input[0])[0]
    (got,) = run(result, feeds)
    axis = sizes(result.graph.output[0]).index(batch, int(name == "a view in the place of a transpose"))
    for index in range(3):
        (want,) = run(source, {name: x[[index] * copies] if x.ndim else x for name, x in feeds.items()})
        np.testing.assert_allclose(got.take([index], axis), want.take([0], axis), 1e-5, 1e-5)


NEAR_MISSES = {
    "y = Softmax<axis=0>(x)": "Softmax",
    "m = ReduceMean(x, zero) y = Sub(x, m)": "ReduceMean",
    "m = ReduceMax(x) y = Sub(x, m)": "ReduceMax",
    "f = Reshape(x, flat) m = ReduceMax(f) y = Sub(x, m)": "ReduceMax",
    "y = CumSum(x, first)": "CumSum",
    "r = Gather(x, first) y = Sub(x, r)": "Gather",
    "c = Concat<axis=0>(x, x) y = ReduceSum(c, zero)": "Concat",
    "t = Transpose(x) s = MatMul(x, t) y = MatMul(s, x)": "MatMul",
    "t = Transpose(x) s = MatMul(t, x) y = MatMul(x, s)": "MatMul",
    "s = Gemm<transB=1>(x, x) y = MatMul(s, x)": "Gemm",
    'y = Einsum<equation="ik,jk->ik">(x, x)': "Einsum",
    "a = Unsqueeze(x, zero) b = Unsqueeze(x, one) d = Sub(a, b) y = ReduceSum<keepdims=0>(d, one)": "Sub",
    "a = Unsqueeze(x, one) d = Sub(a, x) y = ReduceSum<keepdims=0>(d, one)": "Sub",
    "y, m, v = BatchNormalization<training_mode=1>(x, v4, v4, v4, v4)": "BatchNormalization",
    "y = LayerNormalization<axis=0>(x, v4)": "LayerNormalization",
    "y = LpNormalization<axis=0>(x)": "LpNormalization",
    "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)": "DynamicQuantizeLinear",
    "r = RandomNormal<shape=[1,4]>() y = Add(x, r)": "RandomNormal",
    "i = NonZero(x) f = Cast<to=1>(i) m = ReduceSum(f) y = Add(x, m)": "NonZero",
    "y = Trilu(x)": "Trilu",
    "y, i = TopK<axis=0>(x, one)": "TopK",
    "p = Pad(x, pads) y = Slice(p, zero, one)": "Pad",
    "a = Reshape(x, pair) b = Relu(a) c = Reshape(b, own) y = Softmax<axis=0>(c)": "Softmax",
}


@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("body", NEAR_MISSES)
def test_nodes_that_mix_items_are_named(body, old):
    constants = [ints("zero", 0), ints("one", 1), ints("flat", -1), ints("pads", 1, 0, 0, 0), ints("pair", -1, 2)]
    constants += [ints("own", old, 4), "int64 first = {0}", "float[4] v4 = {1,2,3,4}"]
    with pytest.raises(UsageError, match=f"cannot change the batch, because of the {NEAR_MISSES[body]} node"):
        with_batch(graph(f"float[{old},4] x", "?,4", body, *constants), "batch")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            graph("float[2,2] x", "2,2", "y = Add(x, c)", "float[2,2] c = {1,2,3,4}"),
            "'c', which is not known to be the same",
        ),
        (graph("float[2,3] x", "3,2", "a = Reshape(x, s) y = Softmax(a)", ints("s", 3, 2)), "Softmax node"),
        (graph("float[2,2] x", "2,2", "t = Transpose(x) y = Add(x, t)"), "Add node"),
        (graph("float[2,3] x", "6", "t = Transpose(x) y = Reshape(t, s)", ints("s", 6)), "output 'y'"),
        (
            graph("float[2,3] x", "2,3", "y = Slice(x, a, b, c, a)", ints("a", -1), ints("b", -9), ints("c", 0)),
            "Slice node",
        ),
        (graph("float[1,4] x", "4,4", "y = Add(x, w)", W), "Add node"),
        (graph("float[1,4] x", "2", "s = Shape(x) y = Cast<to=1>(s)"), "output 'y'"),
        (graph("float[1,4] x", "1,4", "s = Shape(x) y = ConstantOfShape(s)"), "output 'y'"),
        (graph("float[1,1,1] x", "1,1,1,1", "y = RNN<hidden_size=1>(x, c, c)", "float[1,1,1] c = {1}"), "RNN node"),
    ],
)
def test_other_near_misses(source, message):
    with pytest.raises(UsageError, match=message):
        with_batch(source, 3)


def test_a_batch_that_is_not_first_goes_by_its_name_or_with_the_others():
    source = graph("float[1,4] x, float[2,1,4] state", "2,1,4", "y = Add(state, x)")
    result = optimize(source, shapes={"x": (3, 4), "state": (2, 3, 4)})
    assert sizes(result.to_onnx().graph.output[0]) == [2, 3, 4] and result.check()
    result = optimize(source, shapes={"state": (-1, "batch", -1)}, dims={"batch": 5})
    assert list(map(sizes, result.to_onnx().graph.input)) == [[1, 4], [2, 5, 4]] and result.check()
    # It may be a sequence's length, whose positions are not items.
    with pytest.raises(UsageError, match=r"fixed at 1.*name it 'batch'"):
        optimize(source, shapes={"state": (2, "length", 4)})


def test_a_size_that_is_only_declared_open_changes_too():
    source = graph("float[batch,4] x", "?,2,2", "y = Reshape(x, s)", ints("s", 1, 2, 2))
    result = optimize(source, shapes={"x": ("batch", 4)}).to_onnx()
    assert run(result, random_feeds(result))[0].shape == (3, 2, 2)


def test_open_sizes_get_names_or_stay():
    source = graph("float[N,?,c] x", "N,?,c", "y = Relu(x)")
    result = optimize(source, shapes={"x": ("batch", "length", -1)}, assume=["length >= 2"])
    assert sizes(result.to_onnx().graph.input[0]) == ["batch", "length", "c"]
    assert sizes(result.to_onnx().graph.output[0])[::2] == ["batch", "c"]


def test_views_need_no_sizes_at_run_time():
    result = with_batch(INDEPENDENT["a view that drops the batch"], "batch").to_onnx()
    assert "Shape" not in op_types(result)


def test_an_old_model_gets_the_ir_version_that_new_constants_need():
    text = "main (float[1,2,2] x, int64[2] s) => (float[1,4] y) <int64[2] s = {1,4}> { y = Reshape(x, s) }"
    result = optimize(parse(text, opset=8, ir_version=3), shapes={"x": ("batch", 2, 2)})
    assert [value.name for value in result.to_onnx().graph.input] == ["x"] and result.check()


def test_a_constant_is_not_repeated_for_a_large_batch():
    source = graph("float[2,3,2] x", "2,4,2", "y = Concat<axis=1>(c, x)", "float[2,1,2] c = {1,2,1,2}")
    assert with_batch(source, 100_000).to_onnx().ByteSize() < 1000


def test_a_run_imports_none_of_this_unless_it_is_asked_for():
    code = "import sys, onnxwright; onnxwright.optimize(sys.argv[1]); print(*sys.modules)"
    example = Path(__file__).parents[2] / "examples/model.onnx"
    modules = subprocess.run([sys.executable, "-c", code, example], capture_output=True, text=True, check=True).stdout
    assert "onnxwright.rules" in modules
    assert not re.search(r"rules\.interface|api\.(surgery|folders|functions)|shapes\.resizing|repeats", modules)


def test_the_change_replays_and_is_checked_item_by_item(tmp_path, monkeypatch):
    source = INDEPENDENT["attention without a batch axis"]
    result = with_batch(source, "batch")
    result.save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == result.to_onnx()
    assert "items of the new batch agree" in str(result.check())

    monkeypatch.setattr(ChangeBatch, "_arranged", lambda self, v, shape, _: self.view(self._batched[v].tensor, shape))
    verdict = with_batch(source, "batch").check()
    assert not verdict and "(ChangeBatch), for item" in verdict.problem


def test_random_graphs_with_other_inputs_and_outputs():
    tally = Tally()
    with Judge(examine_surgery) as judge:
        for case in map(surgery_case, range(500)):
            tally.add(outcome := judge.examine(case))
            assert not outcome.fault, f"{outcome.fault}: {outcome.detail}\n{case}"
    assert tally.fired["ChangeBatch"] > 80 and min(tally.fired[name] for name in ("StartAt", "Rename", "Freeze")) > 0
