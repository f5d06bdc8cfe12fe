import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from notation import build, render
from support import op_types, parse, run

from onnxwright import GraphBuilder, GraphOptimizer, OnnxwrightError, optimize, pretty_onnx, replay
from onnxwright.testing import check_same_outputs

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.onnx"))


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_real_exports(path, exact, tmp_path):
    result, saved = optimize(path, exact=exact), tmp_path / "out.onnx"
    result.save(saved)
    onnx.checker.check_model(saved, full_check=True)
    assert result.operators_after.total() < 0.7 * result.operators_before.total()
    assert saved.stat().st_size < 1.1 * path.stat().st_size
    for feeds in map(dict, map(np.load, path.parent.glob(f"{path.stem}.feeds*.npz"))):
        for want, got in zip(run(path, feeds), run(saved, feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=0 if exact else 1e-4 * np.abs(want).max())
    assert replay(path, result.rewrites) == onnx.load(saved).graph
    assert optimize(onnx.load(path), exact=exact).to_onnx().SerializeToString() == saved.read_bytes()
    assert optimize(saved, exact=exact).rewrites == []


def test_bytes_do_not_depend_on_the_hash_seed():
    program = (
        "import hashlib, sys, onnxwright\n"
        "for path in sys.argv[1:]:\n"
        "    print(hashlib.sha256(onnxwright.optimize(path).to_onnx().SerializeToString()).hexdigest())"
    )
    command = [sys.executable, "-c", program, *MODELS]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second


def test_clean_up_alone_and_its_replay():
    model = parse("""cleanup (float[1] x) => (float[1] y) <float[1] weight = {1}, float[1] twin = {1}> {
        summed = Add(x, weight)
        forwarded = Identity(summed)
        y = Add(forwarded, twin)
        dead_end = Neg(x)
    }""")
    before, builder = model.SerializeToString(), GraphBuilder(model)
    records = GraphOptimizer(builder, patterns=False).optimize()
    assert {r.pattern_name for r in records} == {
        "RemoveIdentityNodes",
        "RemoveUnusedNodes",
        "RemoveDuplicateInitializers",
    }
    assert pretty_onnx(replay(model, records)).splitlines() == [
        "graph: name='cleanup'",
        "input: float[1] x",
        "init: float[1] weight",
        "0: Add(x, weight) -> summed",
        "1: Add(summed, weight) -> y",
        "output: float[1] y",
    ]
    assert replay(model, records).SerializeToString() == builder.build_graph().SerializeToString()
    assert model.SerializeToString() == before


def test_equal_weights_are_merged_and_nearly_equal_ones_are_not():
    g, weights = GraphBuilder(), np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)
    nearly = weights.copy()
    nearly[3, 5] += 1
    x = g.inp("x", np.float32, ["n", 64])
    for array in (weights, nearly, weights):
        x = g.op.Tanh(g.op.MatMul(x, array))
    g.out(x)
    result = optimize(g.to_onnx()).to_onnx()
    assert len(result.graph.initializer) == 2
    check_same_outputs(g.to_onnx(), result)


def test_what_is_not_understood_passes_through():
    model = parse("""<ir_version: 9, opset_import: ["": 18, "com.example": 1]>
    main (float[2] x) => (float[2] y) {
        [first] a = com.example.Identity<level=3>(x)
        b = com.example.Identity<level=3>(x)
        y = Sub(a, b)
    }""")
    model.graph.node[0].doc_string = "kept"
    model.metadata_props.add(key="author", value="someone")
    result = optimize(model).to_onnx()
    assert (result.graph.node[:2], result.metadata_props) == (model.graph.node[:2], model.metadata_props)

    future = parse("main (float[2] x) => (float[2] y) { a = Identity(x) y = Cast<to=1>(a) }", opset=99)
    assert op_types(optimize(future).to_onnx()) == ["Identity", "Cast"]


FUNCTIONS = """<ir_version: 9, opset_import: ["": 18, "local": 1]>
main (float[n] x) => (float[n] y) { a = local.Twice<k=2.0>(x)  y = local.Twice<k=3.0>(a) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <k> (v) => (r) { u = local.Leak<k: float = @k>(v)  r = local.Leak<k: float = @k>(u) }
<domain: "local", opset_import: ["": 18]>
Leak <k> (v) => (r) { t = Sin(v)  r = Elu<alpha: float = @k>(t) }
"""


def test_functions_within_functions_are_inlined():
    model = parse(FUNCTIONS)
    result = optimize(model)
    inlined = result.to_onnx()
    assert op_types(inlined) == ["Sin", "Elu"] * 4
    assert (len(inlined.functions), [opset.domain for opset in inlined.opset_import]) == (0, [""])
    assert replay(model, result.rewrites) == inlined.graph
    check_same_outputs(model, inlined, exact=True)


def test_functions_that_recur_are_refused_and_those_that_explode_stay():
    with pytest.raises(OnnxwrightError, match="calls itself"):
        optimize(parse(FUNCTIONS.replace("t = Sin(v)", "t = local.Twice(v)")))
    head = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    text = FUNCTIONS.split("main")[0] + "main (float[n] x) => (float[n] y) { y = local.F40(x) }"
    text += f"{head} F0 (v) => (r) {{ r = Sin(v) }}"
    text += "".join(f"{head} F{i + 1} (v) => (r) {{ u = local.F{i}(v) r = local.F{i}(u) }}" for i in range(40))
    assert op_types(optimize(parse(text)).to_onnx()) == ["F40"]


CHAIN = """main (float[batch,3] x) => (float[batch,3] y) {
    [negate] a = Neg(x)
    [forward] b = Identity(a)
    c = Identity(b)
    y = Tanh(c)
}"""


@pytest.mark.parametrize("name", ["forward", "b"])
def test_keep(name):
    result = optimize(parse(CHAIN), keep=[name])
    assert [(node.name, *node.output) for node in result.to_onnx().graph.node] == [
        ("negate", "a"),
        ("forward", "b"),
        ("", "y"),
    ]
    assert replay(parse(CHAIN), result.rewrites) == result.to_onnx().graph


def test_keep_reaches_into_a_branch():
    model = parse("""main (float[2] x) => (float[2] y) <bool on = {1}> {
        y = If(on) <then_branch = a () => (float[2] t) { u = Identity(x) t = Neg(u) },
                    else_branch = b () => (float[2] e) { e = Abs(x) }>
    }""")
    assert op_types(optimize(model, keep=["u"]).to_onnx()) == ["If", "Identity", "Neg", "Abs"]


def test_outputs_cut_the_model():
    result = optimize(parse(CHAIN), outputs=["c"])
    cut = result.to_onnx()
    onnx.checker.check_model(cut, full_check=True)
    assert render(cut) == "c = Neg(x)"
    assert replay(parse(CHAIN), result.rewrites) == cut.graph


@pytest.mark.parametrize("options", [{"dims": {"n": 2}}, {"shapes": {"x": (2, 3)}}])
def test_fixed_sizes_fold(options):
    model = build("x: T[n,3]\ny = Mul(x, Cast(Size(x), to=T))")
    result = optimize(model, **options)
    assert render(result.to_onnx()) == "y = Mul(x, 6)"
    assert "float[2,3] y" in pretty_onnx(result.to_onnx())
    assert replay(model, result.rewrites) == result.to_onnx().graph


def test_assumptions_are_used():
    model = build("a: T[n]\nb: T[m]\ny = Mul(a, Cast(Sub(Size(b), Size(a)), to=T))")
    assert render(optimize(model, assume=["m == n + 2"]).to_onnx()) == "y = Mul(a, 2)"


@pytest.mark.parametrize(
    "options", [{"keep": ["bb"]}, {"outputs": ["bb"]}, {"dims": {"bb": 1}}, {"shapes": {"bb": (1,)}}]
)
def test_an_unknown_name_is_an_error(options):
    with pytest.raises(OnnxwrightError, match="'bb'"):
        optimize(parse(CHAIN), **options)


@pytest.mark.parametrize("stale", ["[1,2]", "[6]"])
def test_a_stale_output_declaration_is_mended(stale):
    model = parse(f"main (float[2,3] x, float[3,2] z) => (float{stale} y) {{ s = Shape(z) y = Reshape(x, s) }}")
    result = optimize(model).to_onnx()
    onnx.checker.check_model(result, full_check=True)
    assert "output: float[3,2] y" in pretty_onnx(result)


def test_a_deep_graph_needs_no_recursion():
    g = GraphBuilder()
    x = g.inp("x", np.float32, ["n", 2])
    for _ in range(3000):
        x = g.op.Sin(g.op.Identity(x))
    g.out(x)
    assert len(optimize(g.to_onnx()).to_onnx().graph.node) == 3000
