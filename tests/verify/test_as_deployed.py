"""What a check finds only with the runtime's optimizations on, or with sizes that differ."""

import pytest
from support import parse

from onnxwright import check

SIZES = """g (float[n,2] x) => (float[n,2] y, int64[2] z) <float[%s,2] t> { t = Sin(x) y = Cos(t) z = Shape(t) }"""


def test_a_stale_note_that_the_runtime_folds_fails_the_check():
    verdict = check(parse(SIZES % "n"), parse(SIZES % "7"))
    assert verdict.problem.startswith("with onnxruntime's optimizations on, the output 'z' is 7 at [0], not 2")


def test_a_lack_of_memory_is_no_failed_check():
    text = "g (float[1] x) => (float y) <int64[1] s = {%d}> { e = Expand(x, s) y = ReduceMax<keepdims=0>(e) }"
    with pytest.raises(MemoryError):
        check(parse(text % 2), parse(text % 2**50))


def test_what_the_source_does_not_survive_is_not_held_against_the_result():
    verdict = check(parse(SIZES % "7"), parse(SIZES % "7"))
    assert verdict
    assert "not judged" in verdict.notes[0]
    assert check(parse(SIZES % "7"), parse(SIZES % "n")).notes == []


def test_a_result_that_only_the_runtimes_optimizer_refuses():
    """Once the runtime has folded the end, its inference takes the slice for empty."""
    text = """g (float[3] x) => (float[?] y) <int64[1] back = {-1}, int64[1] first = {0}, int64[1] far = {%d}> {
        end = %s(far) s = Slice(x, back, end, first, back) y = Add(s, x) }"""
    sound, fragile = parse(text % (9, "Neg")), parse(text % (2**63 - 1, "Abs"))
    assert check(sound, fragile).problem.startswith("with onnxruntime's optimizations on, the result does not run")
    assert check(fragile, fragile)


@pytest.mark.parametrize("name", ["None", "?"])
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("s = Shape(a) y = Slice(b, origin, s)", "y = Identity(b)"),
        ("s = Shape(a) y = Expand(b, s)", "y = Identity(b)"),
    ],
)
def test_anonymous_sizes_are_tried_apart(name, right, wrong):
    text = f'g (float["{name}",4] a, float["{name}",4] b) => (float[?,4] y) <int64[2] origin = {{0,0}}> {{ %s }}'
    assert "has the shape" in check(parse(text % right), parse(text % wrong)).problem
    assert check(parse(text % right), parse(text % right))


def test_the_axes_of_a_repeated_name_are_tried_apart():
    text = "g (float[n,n] x) => (float[?,?] y) { t = Transpose(x) %s }"
    assert not check(parse(text % "s = Shape(x) y = Reshape(t, s)"), parse(text % "y = Identity(t)"))
