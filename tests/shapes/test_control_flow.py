import pytest
from support import parse

from onnxwright.errors import ShapeError
from onnxwright.serde import load
from onnxwright.shapes import Inference


def impossible_bodies(text):
    model = load(parse(text))
    inference = Inference(model)
    inference.run()
    return [graph.name for graph in model.graph.walk() if inference.is_impossible(graph)]


def test_branches_agree_on_some_sizes(compare):
    text = """g (float[a,b] x, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] u) { u = Concat<axis=1>(x, x) },
                   else_branch = e () => (float[] v) { v = Neg(x) }> }"""
    assert compare(text, solved=False).get_shape("y") == ("a", "?data0")


def test_a_fact_holds_only_on_its_branch(compare):
    text = """g (float[a,b] x, float[3,3] w, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] u) { u = MatMul(x, w) },
                   else_branch = e () => (float[] v) { v = Neg(x) }> }"""
    inference = compare(text)
    assert inference.get_shape("x") == inference.get_shape("y") == ("a", "b")
    assert inference.get_shape("u") == ("a", 3)


def test_a_known_condition_picks_the_branch(compare):
    text = """g (float[a,2] x) => (float[] y) <int64[1] two = {2}> {
        s = Shape<start=1>(x) c = Equal(s, two)
        y = If(c) <then_branch = t () => (float[] u) { u = Transpose(x) },
                   else_branch = e () => (float[] v) { v = Neg(x) }> }"""
    assert compare(text).get_shape("y") == (2, "a")


def test_a_contradiction_in_a_branch_rules_it_out(infer):
    text = """g (float[a,2] x, float[3,3] w, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] u) { u = MatMul(x, w) },
                   else_branch = e () => (float[] v) { v = Neg(x) }> }"""
    assert impossible_bodies(text) == ["t"]
    assert infer(text).get_shape("y") == ("a", 2)


def test_a_later_node_rules_a_branch_out(compare):
    text = """g (float[a,b] x) => (float[] y) <int64[1] one = {1}> {
        s = Shape<start=1>(x) c = Equal(s, one)
        z = If(c) <then_branch = t () => (float[] u) { u = Squeeze(x, one) },
                   else_branch = e () => (float[] v) { v = Identity(x) }>
        y = %s(z) }"""
    assert impossible_bodies(text % "Transpose<perm=[0]>") == ["e"]
    assert impossible_bodies(text % "Transpose") == []
    compare(text % "Transpose", solved=False)


LOOP = """g (float[a,2] x, float[n] ticks) => (float[] y, float[] z, float[] history) <bool go = {1}> {
    count = Size(ticks)
    y, z, history = Loop(count, go, x, x) <body = b (int64 i, bool c, float[] p, float[] q)
        => (bool d, float[] r, float[] s, float[?,2] seen) { d = Identity(c) r = %s s = Neg(q) seen = Neg(x) }> }"""


def test_a_loop_that_appends(compare):
    inference = compare(LOOP % "Concat<axis=0>(p, x)", solved=False)
    assert inference.get_shape("y") == ("a+a*n", 2)
    assert inference.get_shape("z") == ("a", 2)
    assert inference.get_shape("history")[::2] == ("n", 2)


@pytest.mark.parametrize("step", ["Concat<axis=0>(p, p)", "Transpose(p)", "ReduceSum<keepdims=0>(p)"])
def test_a_loop_that_changes_its_state(compare, step):
    compare(LOOP % step, solved=False)


def test_a_carried_number_is_not_taken_for_its_first_value(compare):
    text = """g (float[n] x) => (int64 y) <int64 one = {1}> { count = Size(x)
        y = Loop(count, , one) <body = b (int64 i, bool c, int64 p) => (bool d, int64 q) {
            d = Identity(c) q = Add(p, one) }> }"""
    assert compare(text).type_of("q").values is None


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (18, "g (float[2] s, float[2,n] x) => (float[] y, float[] z) { y, z = Scan(s, x) <scan_input_axes=[-1], %s> }"),
        (8, "g (float[b,2] s, float[b,n,2] x) => (float[] y, float[] z) { y, z = Scan(, s, x) <%s> }"),
    ],
)
def test_scan(compare, opset, text):
    body = (
        "num_scan_inputs=1, body = b (float[2] p, float[2] e) => (float[2] q, float[2] o) { q = Add(p, e) o = Neg(q) }"
    )
    compare(text % body, opset, sizes=(1, 3))


def test_items_that_differ_get_sizes_of_their_own(compare):
    text = """g (float[a,2] x, float[b,2] z, int64 i, int64 j) => (float[] y, float[] w) {
        q = SequenceConstruct(x, z, x, z) y = SequenceAt(q, i) w = SequenceAt(q, j) }"""
    inference = compare(text, solved=False)
    assert [inference.get_shape(name) for name in "yw"] == [("?data0", 2), ("?data1", 2)]


FUNCTION = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
g (float[a,2] x, float[%s] z) => (float[] y) { u = local.Join<axis=0>(x, z) y = local.Join<axis=1>(u, u) }
<domain: "local", opset_import: ["" : 18]> Join <axis> (p, q) => (r) { r = Concat<axis: int = @axis>(p, q) }"""


def test_local_functions(compare, infer):
    assert compare(FUNCTION % "b,2").get_shape("y") == ("a+b", 4)
    with pytest.raises(ShapeError, match=r"local::Join node 'u'.* 2 and 3"):
        infer(FUNCTION % "b,3")
