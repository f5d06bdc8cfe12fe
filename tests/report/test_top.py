"""What the top of the page tells a colleague."""

import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from playwright.sync_api import expect
from support import parse

from onnxwright import optimize, tune
from onnxwright.api import tuning
from onnxwright.api.command_line import command_line
from onnxwright.api.options import OPTIONS, Options
from onnxwright.api.run import Run
from onnxwright.cli import main
from onnxwright.serde import stored_size
from onnxwright.units import file_size
from onnxwright.verify.timing import Timing

MARKUP = '</script><img src=x onerror="window.hacked=1"><!--<script>&amp;{{7*7}}'
WRONG = """from onnxwright import pattern

@pattern("Sigmoid(x)")
def harden(op, x):
    return op.HardSigmoid(x)
"""


def layers():
    model = parse("""g (float[n, 64] x) => (float[n, 64] y) {
        i = Identity(x)  first = MatMul(i, v)  s = Sigmoid(first)  j = Identity(s)  y = MatMul(j, w) }""")
    weights = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    model.graph.initializer.extend(map(numpy_helper.from_array, weights, "vw"))
    return model


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(layers(), "in.onnx")
    return tmp_path / "in.onnx"


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["optimize", *map(str, arguments), "--report", "report.html"])
    return stop.value.code


def paste(command):
    function = f'onnxwright() {{ "{sys.executable}" -m onnxwright "$@"; }}'
    return subprocess.run(["bash", "-c", f"{function}\n{command}"], capture_output=True, check=False).returncode


def test_a_file_that_did_not_shrink_says_so_and_nothing_is_claimed(show, source):
    assert run(source, "out.onnx") == 0
    page = show(source.with_name("report.html"))
    expect(page.locator("#size")).to_contain_text("33.0 kB → 33.0 kB")
    expect(page.locator("#size .remark")).to_have_text("about the same")
    expect(page.locator("#nodes")).to_contain_text("5 → 3")
    expect(page.locator("#latency")).to_contain_text("not timed")
    expect(page.locator("#error")).to_contain_text("not checked")
    expect(page.locator("#failure, #times, #loss, #trials")).to_have_count(0)


def test_what_was_measured(show, source):
    result = optimize(source)
    page = show(result, [result.check(), Timing(0.002, 0.001, 0.5, 0.01, 11, "x[1,64]")])
    expect(page.locator("#latency")).to_contain_text("2 ms → 1 ms")
    expect(page.locator("#latency .remark")).to_have_text("2.00 times as fast")
    expect(page.locator("#error")).to_contain_text("check passed")
    assert sorted(page.locator("#times tbody th").all_inner_texts()) == ["MatMul", "Sigmoid"]


def test_sizes_count_external_data(show, source):
    onnx.save(layers(), source, save_as_external_data=True, location="in.data")
    assert run(source, "out.onnx", "--dtype", "float16") == 0
    sizes = [file_size(stored_size(path)) for path in (source, source.with_name("out.onnx"))]
    expect(show(source.with_name("report.html")).locator("#size")).to_contain_text(" → ".join(sizes))


def test_a_failed_check_comes_first_and_the_pasted_command_writes_nothing(show, source):
    source.with_name("wrong.py").write_text(WRONG)
    assert run(source, "out.onnx", "--patterns", source.with_name("wrong.py"), "--check") == 1
    page = show(source.with_name("report.html"))
    expect(page.locator("main > :first-child h2")).to_have_text("The check failed. No model was written.")
    expect(page.locator("#error")).to_contain_text("check failed")
    page.click("#failure a")
    expect(page.locator(".change[open] b")).to_have_text("Harden")
    command = page.text_content("#command")
    assert command == "onnxwright optimize in.onnx in.optimized.onnx --patterns wrong.py --check"
    assert paste(command) == 1 and not os.path.exists("in.optimized.onnx")


def test_the_trials_of_tuning(show, source, monkeypatch):
    monkeypatch.setattr(tuning, "speed_groups", lambda *_: {"tidying": ("RemoveIdentityNodes",)})
    monkeypatch.setattr(tuning.Stopwatch, "time", lambda *_: Timing(0.001, 0.002, 2, 0.1, 11))
    page = show(tune(source))
    expect(page.locator("#trials td")).to_have_text(["1 ms → 2 ms (ratio 2.00 ± 0.10)", "left out"])
    expect(page.locator("#command")).to_contain_text("--skip RemoveIdentityNodes")


def test_the_error_by_layer(show, source):
    items = [{"x": x} for x in np.random.default_rng(1).standard_normal((12, 8, 64), np.float32)]
    result = optimize(source, dtype="int8", calibration=items)
    page = show(result)
    expect(page.locator("#error dd").first).to_have_text(f"{result.loss.errors['y']:.2g}")
    expect(page.locator("#error")).to_contain_text("not checked")
    expect(page.locator("#command")).to_contain_text("--dtype int8 --calibration PATH")
    shares = [layer.share for layer in result.loss.layers]
    heights = [bar.bounding_box()["height"] for bar in page.locator(".layers i").all()]
    assert np.divide(heights, max(heights)) == pytest.approx(np.divide(shares, max(shares)), abs=0.03)
    page.click("#layers button:text-is('first')")
    expect(page.locator(".change", has_text="Quantize").first).to_be_visible()


@pytest.mark.parametrize("name", ["a b'; touch hacked #", '$(touch hacked)`touch hacked`"\\', "-x\n\r\x1b[201~'é"])
def test_the_copied_command_makes_the_same_file_whatever_the_names(show, source, name):
    model = layers()
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = name
    onnx.save(model, path := source.with_name(f"{name}.onnx"))
    result = optimize(path, keep=name, shapes={"x": (3, 64)}, skip=["MergeViews", "Cast"], exact=True, opset=21)
    result.save("out.onnx")
    expected = source.with_name("out.onnx").read_bytes()
    os.remove("out.onnx")
    page = show(result)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()")
    assert command.isprintable() and paste(command) == 0
    assert source.with_name("out.onnx").read_bytes() == expected and not os.path.exists("hacked")


def test_the_command_names_no_folder_and_never_replaces_the_source(tmp_path):
    options = Options(dtype="int8", calibration=[tmp_path / "a.npz", str(tmp_path / "b.npz")], max_error=0.02)
    assert command_line(tmp_path / "m.onnx", tmp_path / "small" / "m.onnx", options) == (
        "onnxwright optimize m.onnx m.optimized.onnx --dtype int8 --calibration a.npz --calibration b.npz "
        "--max-error 0.02"
    )
    assert not any(option.flag in command_line("a", None, Options()) for option, _ in OPTIONS.values() if option.flag)


def test_what_a_higher_opset_would_fuse_takes_one_short_run(show, monkeypatch):
    model = parse("""g (float[n, 4] x, float[4] scale) => (float[n, 4] y) <float two = {2}, float eps = {1e-6}> {
        square = Pow(x, two)  mean = ReduceMean<axes = [-1]>(square)  sum = Add(mean, eps)  root = Sqrt(sum)
        normal = Div(x, root)  y = Mul(normal, scale) }""", opset=17)  # fmt: skip
    result, runs, start = optimize(model), [], Run.__init__
    before = result.to_onnx()
    monkeypatch.setattr(Run, "__init__", lambda *arguments: runs.append(start(*arguments)))
    expect(show(result).locator("#nearly > p")).to_contain_text("with --opset 23 at least 1 RMSNormalization")
    assert len(runs) == 1 and result.to_onnx() == before


def test_what_exact_leaves_out(show):
    model = parse("g (float[n] x) => (float[n] y) <float a = {3}, float b = {7}> { t = Mul(x, a)  y = Mul(t, b) }")
    expect(show(optimize(model, exact=True)).locator("#nearly > p")).to_contain_text("without --exact more patterns")


def marked_up():
    nodes = [
        helper.make_node("Transpose", ["x"], [MARKUP], name=MARKUP, perm=[1, 0, 2]),
        helper.make_node("Transpose", [MARKUP], ["t"], perm=[0, 2, 1]),
        helper.make_node(MARKUP, ["t"], ["y"], domain="custom"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [MARKUP, "b", "c"]) for name in "xy")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("custom", 1)]
    return helper.make_model(helper.make_graph(nodes, MARKUP, [x], [y]), opset_imports=opsets, ir_version=9)


def test_names_stay_text(show, tmp_path):
    page = show(optimize(marked_up()))
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.fill("#search", MARKUP)
    page.click(".change summary")
    expect(page).to_have_url(re.compile("change="))
    page.reload()
    expect(page.locator("#answer code")).to_have_text(MARKUP)
    expect(page.locator(".before mark")).to_have_text(MARKUP)
    page.click(".body summary")
    expect(page.locator(".body pre")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None
    assert "<img" not in (tmp_path / "report.html").read_text("utf-8")


def test_the_notebook_summary_escapes_names():
    summary = optimize(marked_up())._repr_html_()
    assert "3 nodes to 2" in summary and "<img" not in summary and "&lt;img" in summary


def test_a_model_with_no_nodes(show):
    result = optimize(parse("g (float[4] x) => (float[4] x) {}"), skip="LowerIRVersion")
    expect(show(result, [result.bench(seconds=0)]).locator("#found")).to_have_text("0 of 0")
