import json
import subprocess
import sys
from math import ceil, log2
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import op_types, parse

from onnxwright import bisect, check, optimize, pattern, require
from onnxwright.cli import main
from onnxwright.errors import CheckError, UsageError
from onnxwright.verify.closeness import measure
from onnxwright.verify.reference import Reference

MODELS = Path(__file__).parent.parent / "models"

WRONG = """
from onnxwright import pattern, require

@pattern("Sigmoid(x)")
def wrong_once(op, x, root):
    require(root.output.name == "s40", "another node")
    return op.HardSigmoid(x)
"""


@pattern("Sigmoid(x)")
def wrong_once(op, x, root):
    require(root.output.name == "s40", "another node")
    return op.HardSigmoid(x)


def unary(body, elem_type="float", shape="[n, 4]"):
    return parse(f"g ({elem_type}{shape} x) => ({elem_type}{shape} y) {{ {body} }}")


@pytest.fixture
def deep(tmp_path):
    steps = [f"i{k} = Identity(a{k})  s{k} = Sigmoid(i{k})  a{k + 1} = Sub(x, s{k})" for k in range(64)]
    onnx.save(unary(f"a0 = Identity(x) {' '.join(steps)} y = Mul(a41, a64)"), tmp_path / "deep.onnx")
    return tmp_path / "deep.onnx"


def status(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.mark.parametrize("name", ["gpt2.dynamo", "unet.raw"])
def test_inputs_are_made_for_real_models(name):
    result = optimize(MODELS / f"{name}.onnx")
    verdict = result.check()
    assert verdict and len(set(verdict.inputs)) >= 3
    changed = result.to_onnx()
    weight = max(changed.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weight.raw_data = (onnx.numpy_helper.to_array(weight) * np.float32(1.1)).tobytes()
    assert not check(MODELS / f"{name}.onnx", changed)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[b, 2, h, w] x) => (float[b, 32, p, q] y) { y = SpaceToDepth<blocksize = 4>(x) }",
        "g (float[a] u, float[b] v, float[c] w) => (float[c] y) { s = Concat<axis = 0>(u, v)  y = Add(s, w) }",
        "g (int64[b, n] ids) => (float[b, n] y) <float[2] t = {1, 2}> { y = Gather(t, ids) }",
        "g (float[n] x) => (float[n] y) { y = Log(x) }",
        "g (seq(float[n]) x) => (float[m] y) { y = ConcatFromSequence<axis = 0>(x) }",
        "g (string[n] x) => (string[n] y) { y = Identity(x) }",
        "g () => (float y) { y = Constant<value_float = 1.0>() }",
    ],
)
def test_inputs_meet_what_the_model_needs(text):
    verdict = check(parse(text), parse(text))
    assert verdict and verdict.values


def test_a_mask_covers_the_cache_and_the_new_tokens():
    feeds = Reference(MODELS / "llama.ts.onnx").feeds
    sizes = [(f["input_ids"].shape[1], f["past_key_0"].shape[2], f["attention_mask"].shape[1]) for f in feeds]
    assert all(new + past == total for new, past, total in sizes)
    assert any(past == 0 for _, past, _ in sizes) and not feeds[0]["attention_mask"].all()


def test_each_value_of_a_switch_is_tried():
    text = """g (float[n] x, int64 rate) => (float[n] y) <int64 high = {16000}> {
        is_high = Equal(rate, high)  a = Relu(x)  b = Neg(x)  y = Where(is_high, a, b) }"""
    for old in ("Relu", "Neg"):
        assert not check(parse(text), parse(text.replace(old, "Abs")))


def test_a_failure_names_the_first_tensor_that_differs():
    body = "a = Relu(x)  b = Sigmoid(a)  c = Neg(b)  y = Add(c, a)"
    verdict = check(unary(body), unary(body.replace("Sigmoid", "Tanh")))
    assert (bool(verdict), verdict.tensor) == (False, "b")


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        ("g (float[n, 4] u) => (float[n, 4] y) { y = Relu(u) }", "input 0 is 'u', not 'x'"),
        ("g (float[n, 4] x) => (double[n, 4] y) { y = Cast<to = 11>(x) }", "'y' is double"),
        ("g (float[n, 4] x) => (float[?, ?] y) { y = Transpose(x) }", "has the shape"),
        ("g (float[n, 4] x) => (float[n, 4] y) { y = Sqrt(x) }", "is nan"),
        ("g (float[n, 4] x) => (float[n, 4] y) { y = NoSuchOperator(x) }", "does not run"),
    ],
)
def test_other_kinds_of_failure(other, problem):
    assert problem in check(unary("y = Relu(x)"), parse(other)).problem


def test_the_tolerance_suits_the_element_type():
    scaled = "k = Constant<value_float = 1.002>()  c = CastLike(k, x)  y = Mul(x, c)"
    assert check(unary("y = Identity(x)", "float16"), unary(scaled, "float16"))
    assert not check(unary("y = Identity(x)"), unary(scaled))
    assert check(unary("y = Identity(x)"), unary(scaled), tolerance=0.01)
    assert measure(np.array([2**60]), np.array([2**60 + 1])).exceeds(0.1)
    assert measure(np.float32([-3e38, 1]), np.float32([-3e38, 1.1])).exceeds(1e-3)


@pytest.mark.parametrize(
    ("right", "wrong", "elem_type", "shape"),
    [
        ("y = Abs(x)", "y = Identity(x)", "float", ""),
        ("y = Abs(x)", "y = Identity(x)", "int64", "[n, 4]"),
        ("y = Relu(x)", "r = Relu(x)  six = Constant<value_float = 6.0>()  y = Min(r, six)", "float", "[n, 4]"),
        ("c = Constant<value_float = 1e-9>()  y = Mul(x, c)", "y = Sub(x, x)", "float", "[n, 4]"),
    ],
)
def test_made_inputs_show_faults_of_sign_and_size(right, wrong, elem_type, shape):
    assert not check(unary(right, elem_type, shape), unary(wrong, elem_type, shape))


def test_a_saturated_sigmoid_may_differ_in_the_last_bits_of_one():
    assert not measure(np.float32([0, 2**-25]), np.float32([5 * 2**-25, 0])).error


def test_a_few_flips_do_not_excuse_an_output_that_is_off_everywhere():
    labels = np.arange(10_000) % 7
    noise = measure(labels, np.where(np.arange(10_000) == 1, 6, labels))
    assert measure(labels, np.where(np.arange(10_000) < 3, 3, labels)).is_like(noise)
    assert not measure(labels, labels + 1).is_like(noise)


def test_each_output_has_its_own_tolerance():
    text = (
        "g (float[n] x) => (float[n] y, float16[n] z) {{ z = Cast<to = 10>(x)  c = Constant<value_float = {}>() {} }}"
    )
    assert not check(*[parse(text.format(scale, "y = Mul(x, c)")) for scale in (1.0, 1.01)])


def test_sizes_outlast_the_strides():
    pool = "y = MaxPool<kernel_shape = [400], strides = [320]>(x)"
    model = parse(f"g (float[b, 1, n] x) => (float[b, 1, m] y) {{ {pool} }}")
    assert "x[1,1,1024]" in check(model, model).inputs


def test_a_frozen_size_is_another_interface():
    source, frozen = unary("y = Relu(x)"), unary("y = Relu(x)", shape="[1, 4]")
    assert "the input 'x' is float[1,4], not float[n,4]" in check(source, frozen).problem
    assert check(source, frozen, inputs={"x": np.ones((1, 4))})
    stale = parse("g (float[n, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    assert "is declared with the shape [1,4], but has [2, 4]" in check(source, stale).problem
    assert check(stale, stale)


@pytest.mark.parametrize("as_node", [False, True])
def test_float16_is_held_to_what_rounding_does_to_the_source(as_node):
    model = parse("g (int64[n] x) => (float[n, 64] y) { e = Gather(w, x)  p = MatMul(e, w)  y = Sin(p) }")
    weight = np.random.default_rng(0).normal(0, 3, (64, 64)).astype(np.float32)
    tensor = onnx.numpy_helper.from_array(weight, "w")
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    result = optimize(model, dtype="float16")
    verdict = result.check()
    assert verdict and verdict.error > verdict.tolerance
    assert not result.check(tolerance=verdict.tolerance)


def test_random_operators_in_functions_get_seeds_too():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[n] x) => (float[n] y) { a = local.Noisy(x)  y = local.Noisy(a) }
        <domain: "local", opset_import: ["" : 17]> Noisy (a) => (b) { r = RandomNormalLike(a)  b = Add(a, r) }""")
    verdict = optimize(model).check()
    assert verdict and "random" in verdict.notes[0]


def test_a_random_source_is_compared_under_seeds():
    body = "r = RandomNormalLike(x)  s = RandomNormalLike(x)  t = Sub(r, s)  y = Add(x, t)"
    verdict = check(unary(body), unary("unused = Neg(x) " + body))
    assert verdict and "random" in verdict.notes[0]
    assert not check(unary(body), unary(body.replace("s = RandomNormalLike(x)", "s = Identity(r)")))


def test_amplified_rounding_is_told_from_a_fault():
    def wave(body):
        return unary(f"k = Constant<value_float = 30001.0>()  one = Constant<value_float = 1.0>()  {body}")

    source = wave("a = Mul(x, k)  y = Sin(a)")
    verdict = check(source, wave("j = Sub(k, one)  b = Mul(x, j)  a = Add(b, x)  y = Sin(a)"))
    assert verdict and "amplifies rounding" in verdict.notes[0]
    assert not check(source, wave("a = Mul(x, k)  y = Cos(a)"))


@pytest.mark.parametrize(
    ("body", "inputs", "cause"),
    [
        ("y = NoSuchOperator(x)", None, "cannot load the source"),
        ("z = Sub(x, x)  y = Div(z, z)", None, "not finite"),
        ("y = Relu(x)", {"x": np.zeros((0, 4))}, "nothing was compared"),
        ("y = Relu(x)", {"x": np.zeros((1, 5))}, "does not run on the inputs given"),
    ],
)
def test_nothing_compared_is_no_pass(body, inputs, cause):
    with pytest.raises(CheckError, match=cause):
        check(unary(body), unary(body), inputs=inputs)


def test_given_inputs_in_each_form(tmp_path):
    positive = np.ones((2, 4))
    np.savez(tmp_path / "named.npz", x=positive, y=positive)
    np.savez(tmp_path / "unnamed.npz", positive)
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(positive.astype("f")), tmp_path / "test_data_set_0/input_0.pb")
    relu, absolute = unary("y = Relu(x)"), unary("y = Abs(x)")
    for name in ("named.npz", "unnamed.npz", "test_data_set_0", "."):
        assert check(relu, absolute, inputs=tmp_path / name).values == 8
    assert not check(relu, absolute, inputs=[{"x": positive}, {"x": -positive}])
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    for inputs, cause in (
        (tmp_path / "pickled.npz", "plain arrays"),
        (tmp_path / "no", "read"),
        ({"X": 1}, "mean 'X'"),
    ):
        with pytest.raises(UsageError, match=cause):
            check(relu, absolute, inputs=inputs)


@pytest.mark.parametrize("options", [{"dims": {"n": 5}}, {"outputs": ["a41"]}, {"dtype": "float16"}], ids=str)
def test_options_that_change_the_model_on_purpose_pass(deep, options):
    assert optimize(deep, **options).check()


def test_bisect_takes_logarithmic_runs_and_saves_the_nodes(deep, tmp_path):
    result = optimize(deep, extra_patterns=[wrong_once])
    result.save_log(tmp_path / "log")
    culprit = bisect(deep, tmp_path / "log", save_as=tmp_path / "bug")
    assert culprit.step.pattern == "WrongOnce" and culprit.advice.endswith("--skip WrongOnce")
    assert culprit.runs <= ceil(log2(len(result.rewrites))) + 1
    assert [op_types(onnx.load(path)) for path in culprit.files] == [["Sigmoid"], ["HardSigmoid"]]
    assert "differs" in str(check(*culprit.files))


def test_bisect_with_a_command(deep, tmp_path):
    optimize(deep, extra_patterns=[wrong_once]).save_log(tmp_path / "log")
    script = "import sys; sys.exit(sys.argv[2].encode() in open(sys.argv[1][7:], 'rb').read())"
    command = [sys.executable, "-S", "-c", script, "--onnx={}"]
    assert bisect(deep, tmp_path / "log", run=[*command, "HardSigmoid"]).step.pattern == "WrongOnce"
    assert bisect(deep, tmp_path / "log", run=[*command, "Softmax"]) is None
    with pytest.raises(CheckError, match="before any rewrite"):
        bisect(deep, tmp_path / "log", run=[*command, "Sigmoid"])
    with pytest.raises(UsageError, match="cannot run"):
        bisect(deep, tmp_path / "log", run=str(tmp_path / "absent"))


def test_a_failed_check_writes_the_log_but_no_model(deep, tmp_path, capsys):
    (tmp_path / "wrong.py").write_text(WRONG)
    out, log = tmp_path / "out.onnx", tmp_path / "log"
    assert status("optimize", deep, out, "--patterns", tmp_path / "wrong.py", "--check", "--log", log, "--json") == 1
    found = json.loads(capsys.readouterr().out)["check"]
    assert (found["tensor"], found["pattern"], out.exists()) == ("s40", "WrongOnce", False)
    assert status("bisect", deep, log) == 1
    assert "--skip WrongOnce" in capsys.readouterr().out
    assert status("explain", deep, log, "s40") == 0
    assert "+ s40 = HardSigmoid(a40" in capsys.readouterr().out
    for until, expected in ((found["record"] - 1, 0), (found["record"], 1)):
        assert status("replay", deep, log, out, "--until", until) == 0
        assert status("check", deep, out) == expected


@pytest.mark.parametrize("flag", ["--log", "--report"])
def test_a_log_never_takes_the_place_of_a_model(deep, flag, tmp_path):
    before = deep.read_bytes()
    for target in (deep, tmp_path / "out.onnx"):
        assert status("optimize", deep, tmp_path / "out.onnx", flag, target) == 2
    assert deep.read_bytes() == before


def test_without_onnxruntime_the_error_says_how_to_get_it(deep, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert status("optimize", deep, tmp_path / "out.onnx", "--check") == 2
    assert "pip install onnxruntime" in capsys.readouterr().err


def test_optimizing_imports_none_of_this():
    script = "from onnxwright import optimize; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"onnxwright.verify", "onnxwright.log", "onnxwright.report", "onnxruntime", "jinja2"} & set(loaded)
