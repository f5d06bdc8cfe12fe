import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from api.test_traps import TRAPS, all_feeds
from kernels.test_conformance import as_input, assert_close
from onnx_cases import all_cases
from plan.plan_support import check
from support import parse

from onnxwright import OnnxwrightError
from onnxwright.cli import main
from onnxwright.errors import LimitError, UsageError
from onnxwright.plan import ExecutionError, FeedError, UnsupportedError, build_plan

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.onnx"))
PAIR = """main (float[n,2] a, float[n,2] b, int32 k) => (float[n,2] y) <int32 k = {2}> {
    t = Pow(a, k)
    unused = Neg(t)
    y = Sub(t, b)
}"""
ONES = np.ones((3, 2), np.float32)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_real_exports(path):
    check(path, [dict(np.load(path.with_suffix(f".feeds{index}.npz"))) for index in (0, 1)])


@pytest.mark.parametrize("path", [path for path in TRAPS if path.stem != "random_ops"], ids=lambda path: path.stem)
def test_traps(path):
    model = parse(path.read_text())
    check(model, list(all_feeds(model, path.read_text())))


def test_the_cases_of_onnx_for_bodies_containers_and_strings():
    kinds = ("if", "loop", "scan9", "sequence", "optional", "range", "str", "ai_onnx_ml")
    cases = [case for case in all_cases() if case.name.removeprefix("test_").startswith(kinds)]
    assert len(cases) > 50
    for case in cases:
        plan = build_plan(case.model)
        for inputs, outputs in case.data_sets:
            results = plan.run({info.name: as_input(given) for info, given in zip(plan.inputs, inputs)})
            for result, expected in zip(results, outputs, strict=True):
                assert_close(result, as_input(expected), case)


def test_scan_axes_and_directions():
    check(
        parse("""main (float[2] s, float[2,n] x) => (float[2] last, float[2,n] y) {
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], scan_output_axes=[1],
            scan_output_directions=[1],
            body = step (float[2] t, float[2] v) => (float[2] u, float[2] o) { u = Sub(v, t) o = Mul(u, s) }>(s, x)
    }""")
    )


def test_inner_tensors_need_only_their_own_nodes():
    text = """<ir_version: 9, opset_import: ["": 18, "mine": 1]>
    main (float[2] x) => (float[2] y) <float[2] w = {1,2}> { t = Add(x, w) y = mine.Magic(t) }"""
    plan = build_plan(parse(text))
    assert [array.tolist() for array in plan.run({"x": [1, 1]}, ["t", "w", "x"])] == [[2, 3], [1, 2], [1, 1]]
    with pytest.raises(UnsupportedError, match="mine::Magic node 'y'"):
        plan.run({"x": [1, 1]})
    with pytest.raises(UsageError, match="no tensor 'tt'; did you mean 't'"):
        plan.run({"x": [1, 1]}, ["tt"])


def test_a_time_for_each_node():
    plan = build_plan(parse(PAIR))
    (result,), times = plan.run({"a": 2 * ONES, "b": ONES, "k": 3}, profile=True)
    assert (result == 7).all()
    assert [(time.node, time.seconds > 0) for time in times] == list(zip(plan.execution_order, (True, False, True)))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([ONES, ONES], "must be a dictionary"),
        ({"a": ONES}, "lack the input 'b'"),
        ({"a": ONES, "b": ONES, "z": ONES}, "no input 'z'; it has 'a', 'b', 'k'"),
        ({"a": ONES, "b": ONES.astype(float)}, "'b' must be float32, not float64"),
        ({"a": ONES, "b": None}, "'b' must be float32, not NoneType"),
        ({"a": ONES, "b": [[1], [1, 2]]}, "'b' is not an array"),
        ({"a": ONES, "b": ONES, "k": 1.5}, "'k' must be int32, not float64"),
        ({"a": ONES, "b": ONES[0]}, r"'b' must have the shape \[n, 2\], not \[2\]"),
        ({"a": ONES, "b": ONES.T}, r"'b' must have the shape \[n, 2\], not \[2, 3\]"),
        ({"a": ONES, "b": ONES[:1]}, "'n' is 3 in input 'a', but 1 in input 'b'"),
    ],
)
def test_wrong_feeds(feeds, message):
    with pytest.raises(FeedError, match=message):
        build_plan(parse(PAIR)).run(feeds)


def test_a_failing_node_is_named():
    plan = build_plan(parse("main (float[n] x, int64 i) => (float y) { [pick] y = Gather(x, i) }"))
    with pytest.raises(ExecutionError, match=r"Gather node 'pick' failed: .*'x' float32\[2\]"):
        plan.run({"x": [1, 2], "i": 2})


def test_a_body_that_does_not_fit_its_node():
    text = """main (int64 n, float x) => (float y) {
        y = Loop<body = b (int64 i, bool c) => (bool d, float v) { d = Not(c) v = Neg(x) }>(n, "", x) }"""
    with pytest.raises(OnnxwrightError, match="its body has 2 inputs and 2 outputs, and needs 3 and 2"):
        build_plan(parse(text))


def test_a_function_that_calls_itself():
    text = """<ir_version: 9, opset_import: ["": 18, "f": 1]> main (float x) => (float y) { y = f.Again(x) }
    <domain: "f", opset_import: ["f": 1]> Again (a) => (b) { b = f.Again(a) }"""
    with pytest.raises(LimitError, match="'Again' calls itself"):
        build_plan(parse(text)).run({"x": 1})


def test_results_belong_to_the_caller():
    plan = build_plan(
        parse("""main (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d) <float[2] w = {1,2}> {
        a = Identity(x) b = Neg(w) c = Abs(x) d = Identity(c) }""")
    )
    feeds = {"x": np.float32([3, 4])}
    for _ in range(2):
        for result, expected in zip(plan.run(feeds), ([3, 4], [-1, -2], [3, 4], [3, 4])):
            assert result.tolist() == expected
            result[:] = 0


def test_random_nodes_are_not_computed_once():
    plan = build_plan(parse("main () => (float[9] y) { y = RandomUniform<shape=[9]>() }"))
    assert plan.run({})[0].tolist() != plan.run({})[0].tolist()


def test_views_hold_their_buffer_and_constants_do_not_count():
    plan = build_plan(
        parse("""main (float[n,4] x) => (float[4,n] y, int64[?,?] z) <float[4] w = {1,2,3,4}> {
        v = Neg(w) a = Add(x, v) t = Transpose(a) b = Relu(t) c = Add(b, t) y = Tanh(c) z = NonZero(x) }""")
    )
    assert plan.peak_memory({"n": 10}) == plan.peak_memory(shapes={"x": (10, 4)}) == (3 * 160, "c", ("z",))
    with pytest.raises(UsageError, match="depends on dimension 'n' of 'x'"):
        plan.peak_memory()


def test_the_command(tmp_path, capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["plan", str(tmp_path / "m.onnx"), *arguments])
        return stop.value.code, *capsys.readouterr()

    onnx.save(parse("main (float[n] x) => (float[n] y) { t = Mul(x, x) y = Add(t, x) }"), tmp_path / "m.onnx")
    status, text, _ = command("--dim", "n=1000")
    assert status == 0
    assert "0: MulAdd[Mul Add](x, x, x) -> y" in text
    assert ["muladd", "1"] in map(str.split, text.splitlines())
    assert "peak activation memory: 4.0 kB, at y; 8.0 kB without fusions" in text
    assert "--dim" in command()[1]
    found = json.loads(command("--json", "--no-fuse", "--shape", "x=10")[1])
    assert ([node["op_type"] for node in found["execution_order"]], found["peak"]["bytes"]) == (["Mul", "Add"], 80)
    assert command("--dim", "m=1") == (2, "", "error: no input has a dimension named 'm'; there are 'n'\n")


@pytest.mark.parametrize("outputs", [3, [["y"]]])
def test_outputs_are_names(outputs):
    plan = build_plan(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))
    with pytest.raises(OnnxwrightError, match="names of tensors"):
        plan.run({"x": [1.0]}, outputs)
