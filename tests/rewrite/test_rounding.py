"""The tolerance of `onnxwright.testing` follows what rounding can do to each element."""

import numpy as np
import pytest
from notation import build
from onnx import TensorProto
from support import run

from onnxwright.testing import check_same_outputs
from onnxwright.testing.rounding import Rounding

X = "x: T[n,2]\n"


def difference(source, result, rows, precision=TensorProto.DOUBLE, opset=18):
    source, result, feeds = build(X + source, opset), build(X + result, opset), {"x": np.float32(rows)}
    return Rounding(source, precision).unexplained(feeds, run(source, feeds), run(result, feeds))


@pytest.mark.parametrize("opset", [7, 11, 18, 23])
@pytest.mark.parametrize("type_name", ["float16", "float", "double"])
def test_a_wrong_small_element_shows_beside_a_large_one(opset, type_name):
    source, result = (build(f"{X}y = Mul(x, {type_name}([1e3, {small}]))", opset, type_name) for small in (1e-3, 11e-4))
    with pytest.raises(AssertionError, match=r"output 'y' is .* at \[\d, 1\]"):
        check_same_outputs(source, result)


@pytest.mark.parametrize("opset", [7, 11, 18, 23])
def test_what_is_left_of_cancelling_terms_may_differ(opset):
    rows, cancelled = [[1e-3, 0.3]], "y = Sub(Add(x, 1000), 1000)"
    assert difference(cancelled, "y = Identity(x)", rows, opset=opset) is None
    assert difference(cancelled, "y = Add(x, 0.1)", rows, opset=opset)
    assert difference("y = Identity(x)", cancelled, rows, opset=opset)


def test_a_subgraph_is_shaken_too():
    text = """main (float[2] x) => (float[2] y) <bool c = {1}, float k = {1000}> {
        y = If(c) <then_branch = a () => (float[2] p) { t = Add(x, k) p = Sub(t, k) },
                   else_branch = b () => (float[2] q) { q = Neg(x) }> }"""
    source, x = build(text), np.float32([1e-3, 0.3])
    assert Rounding(source).unexplained({"x": x}, run(source, {"x": x}), [x]) is None
    assert Rounding(source).unexplained({"x": x}, run(source, {"x": x}), [x + 0.1])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_no_tolerance_hides_what_is_not_finite(special):
    assert difference("y = Sub(x, x)", "y = Sub(x, x)", [[special, 1]]) is None
    assert difference("y = Mul(x, 0)", "y = Expand(float(0), Shape(x))", [[special, 1]])


def test_a_comparison_is_not_shaken():
    assert difference("y = Less(x, 1)", "y = LessOrEqual(x, 1)", [[1, 2]])


def test_a_lower_precision_can_be_allowed():
    source, rounded = "y = Mul(x, 0.1)", "y = Mul(x, float(float16(0.1)))"
    assert difference(source, rounded, [[1, 2]])
    assert difference(source, rounded, [[1, 2]], TensorProto.FLOAT16) is None
    assert difference(source, "y = Mul(x, 0.105)", [[1, 2]], TensorProto.FLOAT16)


def test_float16_may_lose_what_is_tiny():
    source, rounded = "y = Mul(Mul(x, 1e-7), 1e7)", "y = Mul(Mul(x, float(float16(1e-7))), 1e7)"
    assert difference(source, rounded, [[1, 2]], TensorProto.FLOAT16) is None


def test_a_name_that_stands_for_unequal_sizes_does_not_stop_the_shaking():
    source = build("x: T[N,N]\nt = Sub(Add(x, 1000), 1000)\ny = Neg(Transpose(t, perm=[1, 0]))")
    x = np.float32([[1e-3, 0.3, 0.7]])
    feeds = {"x": np.concatenate([x, x])}
    assert Rounding(source).unexplained(feeds, run(source, feeds), [-feeds["x"].T]) is None
