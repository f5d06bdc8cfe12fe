from support import parse

from onnxwright.serde import load, pretty_model, pretty_node, pretty_onnx

SOURCE = """<ir_version: 9, opset_import: ["ai.onnx" : 18, "my" : 1]>
    g (float[N,?] x, bool c, seq(int64[]) s) => (float[2] y) <float[1] w = {1}, float[9] a> {
        k = Constant <value = int64[2] {1, -1}> ()
        a = my.Op <mode = "fast", alpha = 0.1, axes = [0, 1]> (x, , w)
        y = If(c) <then_branch = t () => (float[2] p) { p = Neg(a) }>
    }
    <domain: "my", opset_import: ["" : 18]> F <alpha> (a) => (r) { r = Elu <alpha: float = @alpha> (a) }"""

TEXT = """\
opset: domain='' version=18
opset: domain='my' version=1
graph: name='g'
input: float[N,?] x
input: bool[] c
input: sequence(int64[...]) s
init: float[1] w
0: Constant(value=int64[2] {1, -1}) -> k
1: my::Op(x, '', w, alpha=0.1, axes=[0, 1], mode='fast') -> a
2: If(c) -> y
    then_branch:
        graph: name='t'
        0: Neg(a) -> p
        output: float[2] p
output: float[2] y
function: my::F(a, @alpha) -> r
    0: Elu(a, alpha=@alpha) -> r"""


def test_a_model_a_graph_and_a_node():
    proto = parse(SOURCE)
    assert pretty_onnx(proto) == pretty_model(load(proto)) == TEXT
    assert pretty_onnx(proto.graph).splitlines() == TEXT.splitlines()[2:-2]
    assert pretty_node(load(proto).values["a"].producer) == TEXT.splitlines()[8].removeprefix("1: ")


def test_no_weight_is_read(tmp_path, weighted, store):
    model = load(store(tmp_path / "m.onnx"))
    (tmp_path / "m.onnx").unlink()
    assert pretty_model(model) == pretty_onnx(weighted())
    assert pretty_node(model.values["k"].producer) == "Constant(value=float[96,96]) -> k"


def test_control_characters_are_escaped():
    proto = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    proto.graph.node[0].op_type = "a\x1b[2J\nb\u202e名"
    assert r"0: a\x1b[2J\nb\u202e名(x) -> y" in pretty_onnx(proto).splitlines()
