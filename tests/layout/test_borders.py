"""Inputs and outputs in other layouts."""

import numpy as np
import onnx
import pytest
from notation import build
from support import op_types, parse, random_feeds, run

from onnxwright import OnnxwrightError, optimize, replay

CHANNELS_LAST = """
x: float[n,h,5,3]
w: const float[4,3,1,1]
t = Transpose(Mul(x, float([1, 2, 3])), perm=[0, 3, 1, 2])
y = Softmax(Transpose(Conv(t, w), perm=[0, 2, 3, 1]))
"""
CHANNELS_FIRST = "x: float[n,3,h,5]\nw: const float[4,3,1,1]\ny = Relu(Conv(x, w))"


def sizes(declared):
    return [size.dim_param or size.dim_value for size in declared.type.tensor_type.shape.dim]


def check(source, taken, given, **options):
    result = optimize(source, **options)
    model = result.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert replay(source, result.rewrites) == model.graph
    for old, new, perm in zip(*[[*m.graph.input, *m.graph.output] for m in (source, model)], (taken, given)):
        assert (new.name, sizes(new)) == (old.name, [sizes(old)[axis] for axis in perm])
    x = random_feeds(source, {"n": 2, "h": 7})["x"]
    expected = run(source, {"x": x})[0].transpose(given)
    np.testing.assert_allclose(run(model, {"x": x.transpose(taken).copy()})[0], expected, atol=1e-5)
    return op_types(model)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC:NCHW", "nchw"])
def test_both_conversions_go(layout):
    options = {"input_layouts": {"x": layout}, "output_layouts": {"y": layout}}
    assert "Transpose" not in check(build(CHANNELS_LAST), (0, 3, 1, 2), (0, 3, 1, 2), **options)


def test_a_conversion_comes_where_the_model_has_none():
    options = {"input_layouts": {"x": "NHWC"}, "output_layouts": {"y": "NCHW"}}
    assert check(build(CHANNELS_FIRST), (0, 2, 3, 1), (0, 1, 2, 3), **options).count("Transpose") == 1


@pytest.mark.parametrize(
    ("shape", "steps", "layout", "perm"),
    [
        ("4,5,3", "Transpose(Unsqueeze(x, axes=[0]), perm=[0, 3, 1, 2])", "CHW", None),
        ("1,4,5,1", "Reshape(x, [1, 1, 4, 5])", "NCHW", (0, 3, 1, 2)),
        ("n,1,1,3", "Reshape(x, [-1, 3, 1, 1])", "NCHW", (0, 3, 1, 2)),
        ("n,5,3", "Transpose(x, perm=[0, 2, 1])", "NCL", (0, 2, 1)),
        ("n,2,4,5,3", "Transpose(x, perm=[0, 4, 1, 2, 3])", "NCDHW", (0, 4, 1, 2, 3)),
    ],
)
def test_other_forms_of_image(shape, steps, layout, perm):
    source = build(f"x: float[{shape}]\ny = GlobalAveragePool({steps})")
    given = range(len(sizes(source.graph.output[0])))
    assert "Transpose" not in check(source, perm or (2, 0, 1), tuple(given), input_layouts={"x": layout})


@pytest.mark.parametrize(
    "step",
    [
        "BatchNormalization(t, s, s, s, s)",
        "InstanceNormalization(t, s, s)",
        "Resize(t, None, float([1, 1, 2, 2]), mode='cubic')",
    ],
)
def test_the_layout_shows_through_operators_that_keep_their_order(step):
    lines = "x: float[n,4,5,3]", "s = float([1, 2, 3])", "t = Transpose(x, perm=[0, 3, 1, 2])"
    source = build("\n".join([*lines, f"y = GlobalAveragePool({step})"]))
    assert "Transpose" not in check(source, (0, 3, 1, 2), (0, 1, 2, 3), input_layouts={"x": "NCHW"})


@pytest.mark.parametrize(
    "steps",
    [
        "y = Relu(x)",
        "y = GlobalMaxPool(x)\ny2 = GlobalMaxPool(Transpose(x, perm=[0, 3, 1, 2]))",
        "y = GlobalMaxPool(Transpose(x, perm=[0, 3, 2, 1]))",
        "y = GlobalMaxPool(Reshape(x, [2, 3, 4, 5]))",
    ],
)
def test_it_asks_where_the_graph_does_not_tell(steps):
    with pytest.raises(OnnxwrightError, match="as in x=NHWC:NCHW"):
        optimize(build(f"x: float[2,4,5,3]\n{steps}"), input_layouts={"x": "NCHW"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layouts": {"X": "NCHW"}}, "no input 'X'; did you mean 'x'"),
        ({"input_layouts": "NCHW"}, "input_layouts must be a dictionary"),
        ({"output_layouts": {"x": "NCHW"}}, "no output 'x'"),
        ({"input_layouts": {"x": "CHW"}}, "has rank 4, but CHW has 3 letters"),
        ({"input_layouts": {"x": "NCHH"}}, "a letter for each axis"),
        ({"input_layouts": {"x": "A:B:C"}}, "a letter for each axis"),
        ({"input_layouts": {"x": "NHWC:NCHD"}}, "must have the same letters"),
    ],
)
def test_errors(options, message):
    with pytest.raises(OnnxwrightError, match=message):
        optimize(build(CHANNELS_LAST), **options)


def test_a_name_cannot_have_two_layouts():
    source = parse("main (float[2,3] x) => (float[2,3] x) {}")
    with pytest.raises(OnnxwrightError, match="both an input and an output"):
        optimize(source, input_layouts={"x": "HW:WH"})


def test_an_output_that_other_nodes_read():
    source = build("x: float[2,3]\ny = Relu(x)\ny2 = Neg(y)")
    x = random_feeds(source)["x"]
    turned, plain = run(optimize(source, output_layouts={"y": "AB:BA"}).to_onnx(), {"x": x})
    np.testing.assert_array_equal(turned.T, np.maximum(x, 0))
    np.testing.assert_array_equal(plain, -np.maximum(x, 0))
