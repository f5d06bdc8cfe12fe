import shutil

import pytest
from onnx import TensorProto, helper
from playwright.sync_api import Error, expect, sync_playwright
from support import parse

from onnxwright import optimize

MARKUP = '</script><img src=x onerror="window.hacked=1"><!--<script>&amp;{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        except Error as error:
            pytest.skip(f"Chromium does not start: {error.message.splitlines()[0]}")
        yield launched
        launched.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's report. The page must raise no error, and ask for nothing but itself."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(result, findings=()):
        result.save_report(tmp_path / "report.html", findings)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert (errors, len(requests)) == ([], 1)


def marked_up():
    nodes = [
        helper.make_node("Transpose", ["x"], [MARKUP], name=MARKUP, perm=[1, 0, 2]),
        helper.make_node("Transpose", [MARKUP], ["t"], perm=[0, 2, 1]),
        helper.make_node(MARKUP, ["t"], ["y"], domain="custom"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [MARKUP, "b", "c"]) for name in "xy")
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("custom", 1)]
    return helper.make_model(helper.make_graph(nodes, MARKUP, [x], [y]), opset_imports=opsets, ir_version=9)


def test_search_and_opening_a_change(show):
    steps = " ".join(f"i{k} = Identity(r{k})  r{k + 1} = Sin(i{k})" for k in range(130))
    result = optimize(
        parse(f"""g (float[n, 3, 4] r0) => (float[3, 4, n] y) {{ {steps}
            first_turn = Transpose<perm = [1, 0, 2]>(r130)  y = Transpose<perm = [0, 2, 1]>(first_turn) }}""")
    )
    page = show(result, [result.check()])
    expect(page.locator(".finding")).to_contain_text("check passed")
    expect(page.locator(".change")).to_have_count(100)
    page.click("#more")
    expect(page.locator(".change")).to_have_count(len(result.rewrites))

    page.fill("#search", "FIRST_turn")
    expect(page.locator(".change")).to_have_count(1)
    page.click(".change summary")
    expect(page.locator(".before .node .label")).to_have_text(["Transpose", "Transpose"])
    expect(page.locator(".after .node")).to_contain_text("float[3,4,n]")

    page.fill("#search", "#7")
    expect(page.locator(".change summary span").first).to_have_text("#7")
    page.fill("#search", "no such thing")
    expect(page.locator("#found")).to_have_text(f"0 of {len(result.rewrites)}")
    page.click(".chart button:text-is('Identity')")
    expect(page.locator(".change")).to_have_count(100)


def test_names_stay_text(show, tmp_path):
    page = show(optimize(marked_up()))
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.fill("#search", "</script><img")
    page.click(".change summary")
    expect(page.locator(".before title", has_text=MARKUP).first).to_be_attached()
    assert page.locator("img").count() == 0 and page.evaluate("window.hacked") is None
    assert "<img" not in (tmp_path / "report.html").read_text("utf-8")


def test_what_a_higher_opset_would_fuse(show):
    model = parse("""g (float[n, 4] x, float[4] scale) => (float[n, 4] y) <float two = {2}, float eps = {1e-6}> {
        square = Pow(x, two)  mean = ReduceMean<axes = [-1]>(square)  sum = Add(mean, eps)  root = Sqrt(sum)
        normal = Div(x, root)  y = Mul(normal, scale) }""", opset=17)  # fmt: skip
    first = show(optimize(model)).locator("#nearly p").first
    expect(first).to_contain_text("with --opset 23")
    expect(first).to_contain_text("1 RMSNormalization")


def test_the_notebook_summary_escapes_names():
    summary = optimize(marked_up())._repr_html_()
    assert "3 nodes to 2" in summary and "<img" not in summary and "&lt;img" in summary
