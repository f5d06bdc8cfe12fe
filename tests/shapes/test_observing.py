"""Types stay current as patches are committed."""

from support import parse

from onnxwright.dim import symbol
from onnxwright.ir import Header, Node, Patch, Value, commit
from onnxwright.serde import load
from onnxwright.shapes import Inference, fix_inputs


def observed(text):
    model = load(parse(text))
    inference = Inference(model)
    inference.run()
    model.observers.append(inference.observe)
    return model


def replace(model, name, op, source):
    graph = model.graph
    new = Node(graph, op, [model.values[source]], [Value("new", graph)]).output
    commit(model, Patch("test", graph, {model.values[name]: new}))
    return new


def test_better_knowledge_reaches_the_end_of_a_deep_chain():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    model = observed(f"g (float[n] x, int64[k] s) => (float[] t3000) {{ t0 = Reshape(x, s) {chain} }}")
    assert model.values["t3000"].type.shape is None
    replace(model, "t0", "Identity", "x")
    assert model.values["t3000"].type.shape == (symbol("n"),)


def test_a_replacement_inherits_what_was_known():
    model = observed("g (float[n,1] x) => (float[] y) <int64[1] one = {1}> { t = Squeeze(x, one) y = Neg(t) }")
    assert replace(model, "t", "Squeeze", "x").type.shape == (symbol("n"),)


def test_fixing_inputs_infers_everything_again():
    model = observed("g (float[n] x) => (float[n] y) { t = Neg(x) y = Neg(t) }")
    commit(model, fix_inputs(model, {"n": 4}))
    assert model.values["t"].type.shape == (4,)
    assert fix_inputs(model, shapes={"x": (4,)}) is None


def test_facts_go_with_the_nodes_that_are_cut_off():
    model = observed("g (float[n] x, float[5] w) => (float[] t, float[] y) { t = Neg(x) y = MatMul(t, w) }")
    t = model.values["t"]
    assert t.type.shape == (5,)
    commit(model, Patch("cut", model.graph, {}, header=Header(outputs=[(t, model.graph.declared_outputs[0])])))
    assert t.type.shape == (symbol("n"),)
