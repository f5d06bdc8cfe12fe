import onnx
import pytest
from support import op_types, parse

from onnxwright import Draft, GraphBuilder, optimize, replay
from onnxwright.errors import PatchError, ReplayError
from onnxwright.ir import Patch

CHAINS = """main (float[2] x, bool c) => (float[2] y, float[2] z) {
    a = Neg(x)
    y = If(c) <then_branch = yes () => (float[2] t) { u = Abs(a) t = Exp(u) },
               else_branch = no () => (float[2] e) { e = Sin(x) }>
    p = Tanh(x)
    q = Relu(p)
    z = Add(q, y)
}"""


@pytest.mark.parametrize("old", ["a", "u"], ids=["in the main graph", "in a body"])
def test_a_later_value_moves_up_with_its_ancestors(old):
    builder = GraphBuilder(parse(CHAINS))
    values = builder.model.values
    record = builder.commit(Patch("Test", values[old].graph, {values[old]: values["q"]})) and builder.rewrites[0]
    model = builder.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Tanh", "Relu", "If", "Add"]
    assert replay(parse(CHAINS), [record]) == model.graph
    assert ("then_branch" in str(record)) == (old == "u")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("p", "z", "its own result"), ("a", "y", "its own result"), ("u", "z", "its own result"), ("q", "u", "subgraph")],
)
def test_an_invalid_patch_changes_nothing(old, new, message):
    builder = GraphBuilder(parse(CHAINS))
    before, values = builder.to_onnx(), builder.model.values
    with pytest.raises(PatchError, match=message):
        builder.commit(Patch("Test", builder.graph, {values[old]: values[new]}))
    assert builder.to_onnx() == before
    assert builder.rewrites == []


def test_a_new_value_takes_the_name_of_the_old_and_unread_drafts_stay_out():
    builder = GraphBuilder(parse(CHAINS))
    op, values = Draft.of(builder), builder.model.values
    op.Cos(values["x"])
    op.commit("Test", {values["q"]: op.Max(values["x"], 3)})
    graph = builder.build_graph()
    assert [(node.op_type, *node.output) for node in graph.node[2:]] == [("Max", "q"), ("Add", "z")]
    (record,) = builder.rewrites
    assert [node.op for node in record.matched_nodes] == ["Relu", "Tanh"]
    assert len(record.added_initializers) == 1


def test_two_outputs_never_become_one_value():
    result = optimize(parse("main (float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Neg(x) }")).to_onnx()
    assert op_types(result) == ["Neg", "Identity"]
    assert [output.name for output in result.graph.output] == ["y", "z"]


def test_records_of_another_model_are_refused():
    records = optimize(parse("main (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }")).rewrites
    with pytest.raises(ReplayError, match=r"record 1 \(RemoveIdentityNodes\).*Abs"):
        replay(parse("main (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }"), records)
    with pytest.raises(ReplayError, match=f"record {len(records) + 1} "):
        replay(parse("main (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }"), records * 2)


def test_each_place_of_a_value_that_is_read_twice_is_redirected():
    body = "a = Neg(x) b = Identity(a) c = Identity(b) y = Concat<axis=0>(b, x, c, a, b)"
    text = f"main (float[2] x) => (float[10] y) {{ {body} }}"
    assert list(optimize(parse(text)).to_onnx().graph.node[-1].input) == ["a", "x", "a", "a", "a"]
