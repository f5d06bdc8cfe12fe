"""The list of changes, on a language model and on a model with subgraphs.

REPORT_TEST_MODEL can name another export of a Llama-like model with a cache, to run these tests at full size.
"""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import parse

from onnxwright import optimize

LANGUAGE_MODEL = os.environ.get("REPORT_TEST_MODEL", Path(__file__).parents[1] / "models" / "llama.ts.onnx")

BRANCHES = """g (float[n, 4] x, bool flag) => (float[n, 4] y) <bool always = {1}, float[2] spare_weight = {1, 2}> {
    untouched = Sin(x)
    chosen = If(always) <then_branch = a () => (float[n, 4] taken) { taken = Cos(untouched) },
        else_branch = b () => (float[n, 4] dropped) { dropped_inner = Tan(x)  dropped = Exp(dropped_inner) }>
    y = If(flag) <then_branch = c () => (float[n, 4] z) { copy_in_branch = Identity(chosen)  z = Abs(copy_in_branch) },
        else_branch = d () => (float[n, 4] other) { other = Neg(x) }> }"""

# Whatever is drawn or written past the edge of its frame or of the window, over another box, or in small letters.
FLAWS = """() => {
  const flaws = [], rect = (element) => element.getBoundingClientRect();
  if (document.documentElement.scrollWidth > innerWidth) flaws.push("the page scrolls sideways");
  if (document.querySelector("body [title], svg title")) flaws.push("a tooltip");
  for (const element of document.querySelectorAll("figure, .box, th, td, pre, .change > summary > *"))
    if (element.scrollWidth > element.clientWidth + 1) flaws.push(`cut off: ${element.textContent.slice(0, 80)}`);
  for (const figure of document.querySelectorAll("figure")) {
    const boxes = [...figure.querySelectorAll(".box")];
    if (boxes.some((box) => parseFloat(getComputedStyle(box).fontSize) < 12)) flaws.push("small text");
    const rects = boxes.map(rect), frame = rect(figure);
    rects.forEach((a, index) => {
      if (a.left < frame.left || a.right > frame.right || a.bottom > frame.bottom) flaws.push("outside its frame");
      for (const b of rects.slice(index + 1))
        if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom) flaws.push("an overlap");
    });
  }
  return flaws;
}"""


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    result, path = optimize(LANGUAGE_MODEL, opset=23), tmp_path_factory.mktemp("report") / "report.html"
    result.save_report(path)
    return result, path


def numbers(result, condition):
    return [number for number, record in enumerate(result.rewrites, 1) if condition(record)]


def listed(page):
    while page.is_visible("#more"):
        page.click("#more")
    return [int(text[1:]) for text in page.locator(".change .number").all_text_contents()]


def test_a_change_and_a_search_survive_a_reload(show, language_model):
    result, path = language_model
    last = len(result.rewrites)
    page = show(path, address=f"#change={last}")
    expect(page.locator(".change[open] .number")).to_have_text(f"#{last}")
    expect(page.locator(".change[open] > summary")).to_be_focused()

    page.fill("#search", "RMSNormalization")
    number = page.locator(".change .number").nth(20).text_content()
    page.locator(".change > summary").nth(20).click()
    expect(page).to_have_url(re.compile(f"#search=RMSNormalization&change={number[1:]}$"))
    page.reload()
    expect(page.locator("#search")).to_have_value("RMSNormalization")
    expect(page.locator(".change[open] .number")).to_have_text(number)
    expect(page.locator(".change[open] > summary")).to_be_in_viewport()

    page.click(".change[open] .body a")
    expect(page).to_have_url(re.compile(f"#change={number[1:]}$"))
    page.go_back()
    expect(page.locator("#search")).to_have_value("RMSNormalization")


def test_an_operator_finds_just_the_changes_that_have_it(show, language_model):
    result, path = language_model
    page = show(path)
    page.click("#operators summary")
    for op in ("Add", "Cast"):  # The first is a part of many tensors' names, and the second is a pattern's name too.
        page.click(f"[data-search='op:{op}']")
        assert listed(page) == numbers(
            result, lambda r, op=op: op in [n.op for n in r.former_nodes] + [n.op_type for n in r.added_nodes]
        )
    page.fill("#search", "op:Add")
    exact = listed(page)
    page.fill("#search", "Add")
    assert listed(page) == exact
    page.click("#answer button")
    assert set(listed(page)) > set(exact)
    page.click("#patterns [data-search='pattern:FixReshapeTarget']")
    assert listed(page) == numbers(result, lambda record: record.pattern_name == "FixReshapeTarget")


def test_new_operators_are_not_folded_away(show, language_model):
    result, path = language_model
    page, new = show(path), set(result.operators_after) - set(result.operators_before)
    assert "Attention" in new
    for op in new:
        expect(page.locator(f"[data-search='op:{op}']")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1920])
def test_each_kind_of_change_is_legible(show, language_model, width):
    result, path = language_model
    page = show(path, width=width)
    page.evaluate("document.querySelectorAll('section > details').forEach((details) => (details.open = true))")
    largest = sorted(enumerate(result.rewrites, 1), key=lambda item: len(item[1].matched_nodes))
    for pattern, number in {record.pattern_name: number for number, record in largest}.items():
        page.evaluate(f"location.hash = 'search=%23{number}&change={number}'")
        expect(page.locator(".change[open] .number")).to_have_text(f"#{number}")
        assert page.evaluate(FLAWS) == [], pattern


def test_attributes_have_a_line_each_and_the_sides_stack_when_they_must(show, language_model):
    result, path = language_model
    number = numbers(result, lambda record: record.pattern_name == "FoldHeadsIntoAttention")[0]
    attrs = next(node.attrs for node in result.rewrites[number - 1].added_nodes if node.op_type == "Attention")
    page = show(path, address=f"#change={number}")
    lines = page.locator(".after .node", has_text="kv_num_heads").locator("div").all_inner_texts()
    assert {f"{name}={attrs[name]}" for name in ("kv_num_heads", "q_num_heads")} <= set(lines)

    page.fill("#search", "pattern:Cast")
    page.click(".change summary")
    expect(page.locator(".sides")).to_have_class("sides beside")
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator(".sides")).to_have_class("sides")
    assert page.evaluate(FLAWS) == []


def test_a_rule_has_its_reason_beside_its_formula(show, language_model):
    page = show(language_model[1], address="#search=pattern:FixReshapeTarget")
    page.click(".change summary")
    expect(page.locator(".body dt")).to_have_text(["Rule", "Why"])
    expect(page.locator(".body dd").first).to_contain_text("Reshape(x, computed) = ")
    expect(page.locator(".body dd").last).to_contain_text("no longer computed in each run")


def test_what_was_searched_for_is_marked_and_stays_among_the_nodes_shown(show):
    chain = " ".join(f"dead{k + 1} = Sin(dead{k})" for k in range(150))
    page = show(optimize(parse(f"g (float[4] dead0) => (float[4] y) {{ {chain} y = Cos(dead0) }}")))
    page.fill("#search", "dead5")
    page.click(".change summary")
    expect(page.locator(".before figcaption")).to_contain_text("60 of 150 nodes")
    expect(page.locator(".before .hit mark")).to_have_text(["dead5"])
    page.click(".body summary")
    expect(page.locator(".body pre > span")).to_have_count(150)


def test_a_removed_name_an_untouched_one_and_a_typing_error_get_different_answers(show):
    result = optimize(parse(BRANCHES))
    page = show(result, width=390)
    (inlining,) = numbers(result, lambda record: record.pattern_name == "InlineConstantIf")
    for query, answer, count in [
        ("dropped_inner", f"is in the source only, and went with #{inlining}.", 1),
        ("spare_weight", "is in the source only, and went with #", 1),
        ("other", "is in the source and in the result, and no change touches it.", 0),
        ("othe", "No change touches a name with othe in it. The model has 1 such name: other", 0),
        ("droped_inner", "is named droped_inner. Did you mean dropped_inner", 0),
        ("tan", "Tan is an operator, with 1 node before and 0 after.", 1),
        ("Neg", "No change touches it.", 0),
        ("#999", "There is no change #999.", 0),
        ("Tan Identity", "No change has all of these words.", 0),
    ]:
        page.fill("#search", query)
        expect(page.locator("#answer")).to_contain_text(answer)
        expect(page.locator(".change")).to_have_count(count)
    page.fill("#search", "dropped_inner")
    page.click("#answer a")
    expect(page.locator(".before .hit")).to_contain_text(["If"])
    page.fill("#search", "copy_in_branch")
    page.click(".change summary")
    expect(page.locator(".body dl")).to_contain_text("then_branch")
    assert page.evaluate(FLAWS) == []
    assert [step.number for step in result.explain("dropped_inner").steps] == [inlining]


def test_the_keyboard_is_enough_and_the_focus_follows(show, language_model):
    page = show(language_model[1], width=390)
    for _ in range(3):  # past the link to the changes and the button that copies
        page.keyboard.press("Tab")
    op = page.evaluate("document.activeElement.dataset.search")
    page.keyboard.press("Enter")
    expect(page.locator("#search")).to_have_value(op)
    expect(page.locator("#answer")).to_be_focused()
    expect(page.locator("#answer")).to_be_in_viewport()

    page.keyboard.press("/")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("layers")
    page.keyboard.press("Enter")
    expect(page.locator(".change > summary").first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".change[open] figure")).to_have_count(2)

    page.focus("#more")
    page.keyboard.press("Enter")
    expect(page.locator(".change > summary").nth(100)).to_be_focused()
