import numpy as np
import onnx
import pytest
from support import op_types, parse, random_feeds, run

from onnxwright import optimize, replay_log

HEADER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
MODEL = parse(f"""{HEADER}
main (float[n,2] x, float[n,4] z) => (float[n,2] y, float[n,4] w) {{
    y = local.Outer <slope = 0.5> (x)
    w = local.Outer <slope = 0.1> (z)
}}
{FUNCTION} Outer <slope> (a) => (b) {{
    t = Transpose(a) u = Transpose(t) i = local.Inner(u) l = LeakyRelu <alpha: float = @slope> (i) b = Identity(l)
}}
{FUNCTION} Inner (a) => (b) {{
    one = Constant <value = int64 {{1}}> ()
    s = Shape(a) width = Gather(s, one) f = Cast <to = 1> (width) c = Cast <to = 1> (a) b = Div(c, f)
}}
{FUNCTION} Idle (a) => (b) {{ b = Neg(a) }}""")


def bodies(model):
    return {function.name: [node.op_type for node in function.node] for function in model.functions}


def test_functions_stay_and_are_optimized_for_all_of_their_calls(tmp_path):
    result = optimize(MODEL, keep_functions=True)
    onnx.checker.check_model(model := result.to_onnx(), full_check=True)
    assert op_types(model) == ["Outer", "Outer"]
    assert bodies(model)["Outer"] == ["Inner", "LeakyRelu"] and "Idle" not in bodies(model)
    assert bodies(model)["Inner"].count("Cast") == 1 and "Shape" in bodies(model)["Inner"]
    for got, want in zip(run(model, random_feeds(MODEL)), run(MODEL, random_feeds(MODEL))):
        np.testing.assert_allclose(got, want, 1e-6)
    assert not optimize(model, keep_functions=True).rewrites
    result.save_log(tmp_path / "log")
    assert replay_log(MODEL, tmp_path / "log").to_onnx() == model and result.check()


@pytest.mark.parametrize("keep_functions", [False, True])
def test_a_target_chooses_its_opset_once_functions_are_inlined(keep_functions):
    source = parse("""<ir_version: 8, opset_import: ["" : 12, "local" : 1]>
    main (float[n,4] x) => (float[n,4] y) { gate = local.Gate(x) y = Mul(x, gate) }
    <domain: "local", opset_import: ["" : 12]> Gate (a) => (b) { b = HardSigmoid <alpha = 0.16666667> (a) }""")
    model = optimize(source, target="openvino", keep_functions=keep_functions).to_onnx()
    assert op_types(model) == (["Gate", "Mul"] if keep_functions else ["HardSwish"])


def test_a_size_that_all_calls_share_is_folded():
    model = optimize(MODEL, keep_functions=True, outputs=["y"]).to_onnx()
    assert "Shape" not in bodies(model)["Inner"]


def test_rounding_stays_where_a_caller_depends_on_it():
    text = f"""{HEADER} main (float[9] x) => (float[9] y) {{ s = local.Scale(x) y = READER(s) }}
    {FUNCTION} Scale (a) => (b) {{ c = Constant <value = float {{0.3}}> () m = Mul(a, c) b = Mul(m, c) }}"""
    for reader, products in (("Relu", 1), ("Floor", 2)):
        model = optimize(parse(text.replace("READER", reader)), keep_functions=True).to_onnx()
        assert bodies(model)["Scale"].count("Mul") == products


def test_nodes_are_counted_as_if_inlined_and_without_constants():
    assert optimize(MODEL).operators_before.total() == 2 * (4 + 5)
