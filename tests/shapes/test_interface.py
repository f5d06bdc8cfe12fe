import onnx
import pytest
from support import parse

from onnxwright.errors import ShapeError, UsageError
from onnxwright.ir import tensor_type
from onnxwright.shapes import ShapeInference

HALVES = """g (float[a,b] X, float[a,c] Y) => (float[a,e] Z) {
    xy = Concat<axis=1>(X, Y) S1, S2 = Split<axis=1, num_outputs=2>(xy) zs = Concat<axis=1>(S2, S1) Z = Relu(zs) }"""


def notes(values):
    return {v.name: tuple(d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim) for v in values}


def test_notes_and_evaluation(infer):
    model = parse(HALVES)
    inference = infer(model)
    inference.update_shapes(model)
    assert list(notes(model.graph.value_info).items()) == [
        ("xy", ("a", "b+c")),
        ("S1", ("a", "CeilToInt(b+c,2)")),
        ("S2", ("a", "b+c-CeilToInt(b+c,2)")),
        ("zs", ("a", "b+c")),
    ]
    assert notes(model.graph.output) == {"Z": ("a", "e")}
    onnx.checker.check_model(model, full_check=True)
    assert inference.evaluate_shape("S2", {"a": 3, "b": 4, "c": 7}) == (3, 5)
    assert (inference.get_type("zs"), inference.get_rank("zs")) == (onnx.TensorProto.FLOAT, 2)
    with pytest.raises(ShapeError, match=r"'zs'.*'c'"):
        inference.evaluate_shape("zs", {"a": 3, "b": 4})


def test_a_path_works_like_a_proto(tmp_path):
    onnx.save(parse(HALVES), tmp_path / "model.onnx")
    inference = ShapeInference()
    inference.run_model(tmp_path / "model.onnx")
    assert inference.get_shape("Z") == ("a", "b+c")


def test_input_names_are_opaque_and_blanks_are_distinct(infer):
    model = parse("g (float[n,m,p,q,r] x) => (float[] y) { y = Flatten<axis=2>(x) }")
    _, formula, blank, other, negative = model.graph.input[0].type.tensor_type.shape.dim
    formula.dim_param, blank.dim_param, other.dim_param, negative.dim_value = "n + 1", "?", "?", -1
    sizes = {"n": 2, "n + 1": 7, "x[2]": 2, "x[3]": 3, "x[4]": 5}
    assert infer(model).evaluate_shape("y", sizes) == (14, 30)


def test_inner_notes_are_not_trusted(infer):
    assert infer("g (float[n] x) => (float[1] y) <float[1] t> { t = Neg(x) y = Neg(t) }").get_shape("y") == ("n",)


def test_sizes_that_depend_on_data_are_distinct(infer):
    inference = infer("g (float[4] x, float[4] z) => (int64[] y) { p = NonZero(x) q = NonZero(z) y = Transpose(q) }")
    assert [inference.get_shape(name) for name in "pqy"] == [(1, "?data0"), (1, "?data1"), ("?data1", 1)]
    with pytest.raises(ShapeError, match="depends on data"):
        inference.evaluate_shape("y", {})


def test_a_fact_reaches_earlier_values(infer):
    assert infer("g (float[n,k] x, float[5,2] w) => (float[] y) { t = Neg(x) y = MatMul(t, w) }").get_shape("t")[1] == 5


def test_a_zero_is_ruled_out_by_a_later_node(compare):
    text = """g (float[b,s,4] x) => (float[] y) {
        rows = Flatten<axis=2>(x) shape = Shape(x) back = Reshape(rows, shape) y = %s }"""
    assert compare(text % "Add(back, x)").get_shape("back") == ("b", "s", 4)
    assert compare(text % "Neg(back)").evaluate_shape("back", {"b": 0, "s": 0}) == (0, 4, 4)


@pytest.mark.parametrize("op", ["MatMul", "Add", "Concat<axis=0>"])
def test_a_contradiction_names_the_node_and_both_sizes(infer, op):
    with pytest.raises(ShapeError, match=r"node 'y' cannot run: the sizes 3 and 4"):
        infer(f"g (float[n,3] x, float[4,4] z) => (float[] y) {{ y = {op}(x, z) }}")


def test_fixed_inputs_and_assumptions(infer):
    assert infer(HALVES, dims={"b": 1}, shapes={"Y": (2, 4)}).get_shape("S1") == (2, 3)
    assert infer(HALVES, assume=["c == b"]).get_shape("S2") == ("a", "b")
    assert infer(HALVES, dims={"b": 3}, assume=["c == b + 1"]).get_shape("Z") == ("a", 7)
    head = "g (float[n] x) => (float[] y) <int64[1] i = {0}, int64[1] j = {8}> { y = Slice(x, i, j) }"
    assert [infer(head, assume=[fact]).get_shape("y") for fact in ("n <= 8", "n > 7")] == [("n",), (8,)]
    with pytest.raises(ShapeError, match="cannot hold"):
        infer(HALVES, dims={"b": 3}, assume=["b == 4"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"batch": 1}}, "no input has a dimension named 'batch'"),
        ({"dims": {"a": -1}}, "whole number"),
        ({"shapes": {"W": (1,)}}, "no input named 'W'"),
        ({"shapes": {"X": (1,)}}, "has rank 2"),
        ({"shapes": {"X": (1, 2), "Y": (2, 2)}}, "both 1 and 2"),
        ({"assume": ["a == total"]}, "names 'total'"),
        ({"assume": ["a + b"]}, "exactly one of"),
        ({"assume": ["a == ("]}, "cannot read"),
    ],
)
def test_bad_options(infer, options, message):
    with pytest.raises(UsageError, match=message):
        infer(HALVES, **options)


def test_a_custom_operator(infer):
    model = parse("""<ir_version: 9, opset_import: ["" : 18, "my" : 1]>
        g (float[n,3] x) => (float[] y) <float[9] t> { t = my.Repeat<times=2>(x) y = Neg(t) }""")
    assert infer(model).type_of("y") is tensor_type(onnx.TensorProto.FLOAT, None)
    inference = ShapeInference()
    inference.register(
        "my", "Repeat", lambda call: tensor_type(call.elem_type, (call.shape()[0] * call.attrs["times"],))
    )
    inference.run_model(model)
    assert inference.get_shape("y") == ("2*n",)


def test_an_opset_that_is_too_old_gets_no_rules(infer):
    assert infer("g (float[2] x) => (float[] y) { y = Neg(x) }", 6).type_of("y").shape is None


def test_inference_goes_on_past_an_oversized_expression(infer):
    steps = " ".join(f"u{i} = Mul(t{i}, t{i}) t{i + 1} = Mod(u{i}, s)" for i in range(20))
    inputs = ", ".join(f"float[n{i},2] x{i}" for i in range(600))
    text = f"""g ({inputs}) => (float[] y) {{ y = Concat<axis=0>({", ".join(f"x{i}" for i in range(600))})
        t0 = Shape(x0) s = Shape(x1) {steps} z = ConstantOfShape(t20) }}"""
    inference = infer(text)
    assert inference.get_shape("y")[1] == inference.get_rank("z") == 2


def test_a_computed_target_may_be_minus_one(compare):
    text = """g (float[a] p, float[b] q, float[c,0] x) => (float[] y) <int64[1] two = {2}, int64[1] one = {1}> {
        both = Concat<axis=0>(p, q) total = Shape(both) less = Sub(total, two)
        target = Concat<axis=0>(less, one, total) y = Reshape(x, target) }"""
    compare(text, solved=False)
