import numpy as np
import onnx
import pytest
from support import op_types, parse, run

from onnxwright.errors import ModelError
from onnxwright.ir import Header, Patch, commit
from onnxwright.serde import find_function, instantiate, load, to_proto

HEADER = '<ir_version: 10, opset_import: ["" : 18, "f" : 1]>'
FUNCTION = '<domain: "f", opset_import: ["" : 18, "f" : 1]>'


def inlined(proto):
    model = load(proto)
    while calls := [node for graph in model.graph.walk() for node in graph.nodes if find_function(model, node)]:
        call = calls[0]
        _, values = instantiate(find_function(model, call), call, model)
        commit(model, Patch("inline", call.graph, {old: new for old, new in zip(call.outputs, values) if old}))
    commit(model, Patch("inline", model.graph, {}, header=Header(functions=[])))
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    return result


def test_references_defaults_omitted_inputs_and_subgraphs():
    proto = parse(f"""{HEADER}
        g (float[3] x, bool c) => (float[3] y, float[3] z) {{
            [first] y = f.Outer <slope = 0.5, shift = 3.0> (x, c)
            z = f.Outer <shift = 1.0> (y, c, top)
            top = Constant <value_float = 0.25> ()
        }}
        {FUNCTION} Outer <shift, slope: float = 0.25, missing> (a, c, high) => (r) {{
            k = Constant <value_float: float = @shift> ()
            t = f.Inner <alpha: float = @slope> (a)
            u = Elu <alpha: float = @missing> (t)
            r = If(c) <then_branch = p () => (float[3] v) {{ w = Constant <value_float: float = @shift> ()
                                                            s = Add(u, w) v = Clip(s, , high) }},
                       else_branch = q () => (float[3] v) {{ v = Mul(u, k) }}>
        }}
        {FUNCTION} Inner <alpha> (a) => (r) {{ r = LeakyRelu <alpha: float = @alpha> (a) }}""")
    result = inlined(proto)
    assert "first/t" in [name for node in result.graph.node for name in node.output]
    x = np.float32([-4, -1, 2])

    def outer(a, slope, shift, c, high):
        t = np.where(a < 0, a * slope, a)
        u = np.where(t < 0, np.expm1(t), t)
        return np.minimum(u + shift, high) if c else u * shift

    for c in (True, False):
        y = outer(x, 0.5, 3, c, np.inf)
        np.testing.assert_allclose(run(result, {"x": x, "c": np.array(c)}), [y, outer(y, 0.25, 1, c, 0.25)], 1e-5)


def test_a_graph_as_an_argument():
    proto = parse(f"""{HEADER}
        g (float[1] x, bool c) => (float[1] y) {{ y = f.F <body = b () => (float[1] n) {{ n = Neg(x) }}> (c) }}
        {FUNCTION} F <body> (c) => (r) {{ r = If(c) <then_branch: graph = @body, else_branch: graph = @body> }}""")
    assert run(inlined(proto), {"x": np.float32([2]), "c": np.array(False)})[0].tolist() == [-2]


def test_overloads():
    proto = parse(f"""{HEADER}
        g (float[1] x) => (float[1] y) {{ a = f.F(x) y = f.F(a) }}
        {FUNCTION} F (a) => (r) {{ r = Neg(a) }}
        {FUNCTION} F (a) => (r) {{ r = Exp(a) }}""")
    proto.functions[0].overload = proto.graph.node[1].overload = "other"
    assert op_types(inlined(proto)) == ["Exp", "Neg"]


def test_an_input_as_an_output_keeps_its_name():
    model = load(parse(f"{HEADER} g (float[1] x) => (float[1] y) {{ y = f.F(x) }} {FUNCTION} F (a) => (a) {{}}"))
    assert instantiate(model.functions[0], model.values["y"].producer, model) == ([], [model.values["x"]])
    assert model.graph.inputs[0].name == "x"


@pytest.mark.parametrize(
    ("call", "body", "message"),
    [("f.F(x, x)", "r = Neg(a)", "2 inputs, but its function has 1"), ("f.F(x)", "r = Neg(x)", "reads 'x'")],
)
def test_a_call_that_does_not_fit_is_refused(call, body, message):
    with pytest.raises(ModelError, match=message):
        inlined(parse(f"{HEADER} g (float[1] x) => (float[1] y) {{ y = {call} }} {FUNCTION} F (a) => (r) {{ {body} }}"))
