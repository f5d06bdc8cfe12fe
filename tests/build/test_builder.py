import copy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import op_types, parse, run

from onnxwright import GraphBuilder, OnnxwrightError, optimize


def exported(g):
    model = g.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert GraphBuilder(onnx.load_from_string(model.SerializeToString())).to_onnx() == model
    return model


def branch(g, op_type):
    body = g.subgraph()
    body.out(body.make_node(op_type, ["x"]))
    return body


def branch_proto(op_type, name):
    return onnx.parser.parse_graph(f"branch () => (float[n,3] r) {{ r = {op_type}({name}) }}")


def test_inputs_of_every_kind():
    g = GraphBuilder(opsets={"": 18})
    x = g.inp("x", np.float32, ["batch", 4])
    shifted = g.op.Add(x, g.init(np.arange(4, dtype=np.float32), "bias"))
    total = g.op.Sum(g.op.Clip(shifted, None, 2), x, np.float32(1))
    values, indices = g.op.TopK(total, [2], outputs=("values", "indices"))
    g.out(values)
    g.out(indices)
    assert list(map(str, g.shape(values))) == ["batch", "2"]
    assert g.elem_type(indices) == TensorProto.INT64
    got = run(exported(g), {"x": np.array([[0, 0, 0, 1]], np.float32)})
    assert [array.tolist() for array in got] == [[[4, 3]], [[3, 2]]]


def test_custom_operator_needs_no_schema():
    g = GraphBuilder(opsets={"": 18, "com.example": 7})
    y = g.op.Normalize(g.inp("x", TensorProto.FLOAT, [2]), domain="com.example", eps=0.5, axes=[0], mode="fast")
    with pytest.raises(OnnxwrightError, match="cannot be inferred"):
        g.out(y)
    g.out(y, np.float32, [2])
    node = exported(g).graph.node[0]
    assert node.domain == "com.example"
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute} == {
        "eps": 0.5,
        "axes": [0],
        "mode": b"fast",
    }


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.int64])
def test_a_python_number_takes_the_schemas_type(dtype):
    g = GraphBuilder()
    x = g.inp("x", dtype, [2])
    g.out(g.op.Where([True, False], g.op.Sub(10, x), 7))
    (y,) = run(exported(g), {"x": np.array([1, 2], dtype)})
    assert (y.dtype, y.tolist()) == (dtype, [9, 7])


@pytest.mark.parametrize("opset", [7, 10, 11, 13, 18, 21])
def test_parameters_take_the_opsets_spelling(opset):
    g = GraphBuilder(opsets={"": opset})
    x = g.op.Slice(g.inp("x", np.float32, [2, 4]), starts=[1], ends=[4], axes=[1])
    _, rest = g.op.Split(g.op.Clip(x, max=5), split=[1, 2], axis=1)
    g.out(g.op.Unsqueeze(g.op.ReduceMean(rest, axes=[1], keepdims=0), axes=[0]))
    assert run(exported(g), {"x": np.arange(8, dtype=np.float32).reshape(2, 4)})[0].tolist() == [[2.5, 5]]


def test_bodies_read_outer_values():
    g = GraphBuilder()
    x, flag = g.inp("x", np.float32, ["n"]), g.inp("flag", np.bool_, [])
    yes, no = g.subgraph("yes"), g.subgraph("no")
    yes.out(yes.op.Mul(x, 2, outputs="y"))
    no.out(x)
    chosen = g.op.If(flag, then_branch=yes, else_branch=no, outputs="y")

    loop = g.subgraph()
    loop.inp("turn", np.int64, [])
    loop.out(loop.inp("again", np.bool_, []))
    loop.out(loop.op.Add(loop.inp("total", np.float32, ["n"]), chosen))
    g.out(g.op.Loop(3, True, x, body=loop))

    scan = g.subgraph()
    running = scan.op.Add(scan.inp("so_far", np.float32, []), scan.inp("item", np.float32, []))
    scan.out(running)
    scan.out(scan.op.Neg(running))
    g.out(g.op.Scan(np.float32(0), chosen, body=scan, num_scan_inputs=1)[1])

    model, feeds = exported(g), {"x": np.array([1, 2], np.float32)}
    assert [y.tolist() for y in run(model, feeds | {"flag": np.array(True)})] == [[7, 14], [-2, -6]]
    assert [y.tolist() for y in run(model, feeds | {"flag": np.array(False)})] == [[4, 8], [-1, -3]]


def test_extends_a_model_without_changing_it():
    model = parse("main (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
    g = GraphBuilder(model, opsets={"com.example": 1})
    g.out(g.op.ArgMax("y", axis=1, keepdims=0, outputs="best"))
    assert op_types(model) == ["Relu"]
    assert run(exported(g), {"x": np.array([[1, 5, 2]], np.float32)})[1].tolist() == [1]
    with pytest.raises(OnnxwrightError, match="at 18, not at 20"):
        GraphBuilder(model, opsets={"": 20})


def test_an_array_is_copied():
    g, weights = GraphBuilder(), np.ones(2, np.float32)
    g.out(g.op.Add(g.inp("x", np.float32, [2]), weights))
    weights[:] = 5
    assert run(exported(g), {"x": np.zeros(2, np.float32)})[0].tolist() == [1, 1]


def test_generated_names_never_take_a_users():
    g = GraphBuilder()
    names = [g.inp("Relu_2", np.float32, [1])]
    names += [g.op.Relu(names[0], outputs="Relu_3"), g.op.Relu(names[0]), g.op.Relu(names[0])]
    assert len(set(names)) == 4


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g: g.op.Rellu("x"), "no operator 'Rellu'; did you mean 'Relu'"),
        (lambda g: g.op.Gelu("x"), "Gelu needs opset 20"),
        (lambda g: g.op.Softmax("x", axes=1, name="last"), "Softmax node 'last'.*did you mean 'axis'"),
        (lambda g: g.op.Softmax("x", axis="1"), "'axis' must be int"),
        (lambda g: g.op.Concat("x", "x"), "needs the attribute 'axis'"),
        (lambda g: g.op.Foo("x", domain="com.other"), "'com.other' is not imported"),
        (lambda g: g.op.Add("x"), "takes 2 inputs, not 1"),
        (lambda g: g.op.Add(None, "x"), "cannot be omitted"),
        (lambda g: g.op.Add("x", "k"), "must be float, not int64"),
        (lambda g: g.op.Add("k", 0.5), "0.5 does not fit the type int64"),
        (lambda g: g.op.Sqrt("k"), "cannot be int64"),
        (lambda g: g.op.Relu("xx"), "'xx' is not defined; did you mean 'x'"),
        (lambda g: g.op.Relu("x", outputs="k"), "'k' is defined already"),
        (lambda g: g.op.Relu("x", outputs=2), "gives 1 outputs, not 2"),
        (lambda g: g.op.Relu("x", outputs=0), "positive count"),
        (lambda g: g.op.TopK("x", [1], outputs=["v", "v"]), "repeat a name"),
        (lambda g: g.op.Add("x", np.ones(4, np.float32), outputs="sum"), "'sum'.*3.*4"),
        (lambda g: g.op.MatMul("x", np.ones((5, 2), np.float32)), "MatMul.*3.*5"),
        (lambda g: g.op.Softmax("x", axis=5, outputs=["soft"]), "Softmax node 'soft'.*axis"),
        (lambda g: g.op.TopK("x", 9), "TopK.*less than the requested"),
        (lambda g: g.op.TopK("x", 1, outputs=["", "i"]), "TopK.*output 0"),
        (lambda g: g.op.Cast("x", to=999), "Cast.*valid type"),
        (lambda g: g.op.Constant(), "Constant.*only one of the attributes"),
        (lambda g: g.op.Upsample("x", [1.0, 2.0]), "deprecated"),
        (lambda g: g.op.Gemm("x", np.ones((1, 3, 2), np.float32)), "Gemm.*rank"),
        (lambda g: g.op.Split("x", axis=1, num_outputs=3, outputs=2), "num_outputs is 3"),
        (lambda g: g.op.Concat(["x", "x"], axis=0), "unpack names"),
        (lambda g: g.op.If(True, then_branch=branch(g, "Neg"), else_branch=branch(g, "Shape")), "If.*element type"),
        (lambda g: g.op.If(True, then_branch=branch(g, "Neg"), else_branch=branch(g, "Neg"), outputs=2), "has 2"),
        (lambda g: g.op.If(True, then_branch=branch_proto("Neg", "z"), else_branch=branch(g, "Neg")), "reads 'z'"),
        (lambda g: g.op.Relu("x", name=3), "are text"),
        (lambda g: g.inp("z", "float", [1]), "say 'float32'"),
        (lambda g: g.inp("z", np.float32, np.int64(3)), "a sequence of sizes"),
        (lambda g: g.init("w", np.ones(1)), "the array first"),
        (lambda g: g.init(np.array([1, None])), "only strings"),
        (lambda g: g.out(["x"]), "not the name of one value"),
        (lambda g: g.out("x", shape=["n", np.int64(4)]), "has the shape"),
        (lambda g: g.inp("x", np.float32, [1]), "defined already"),
        (lambda g: g.inp("z", "floot", [1]), "not an element type"),
        (lambda g: g.inp("z", np.float32, [-2]), "no size"),
        (lambda g: g.init(np.ones(1), "k"), "defined already"),
        (lambda g: g.out("x", np.int32), "is float, not int32"),
        (lambda g: g.out("x", shape=["n", 4]), r"has the shape \[n, 3\]"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_trace(mistake, message):
    def start():
        g = GraphBuilder()
        g.inp("x", np.float32, ["n", 3])
        g.inp("k", np.int64, [3])
        return g

    g, untouched = start(), start()
    with pytest.raises(OnnxwrightError, match=message):
        mistake(g)
    for builder in (g, untouched):
        builder.out(builder.op.Mul("x", 2))
    assert exported(g) == exported(untouched)


@pytest.mark.parametrize(
    ("opset", "elem_type", "ir_version"),
    [(7, TensorProto.FLOAT, 4), (13, TensorProto.FLOAT, 7), (18, TensorProto.FLOAT, 8), (21, TensorProto.INT4, 10)],
)
def test_ir_version_is_the_lowest_that_serves(opset, elem_type, ir_version):
    g = GraphBuilder(opsets={"": opset})
    g.out(g.op.Identity(g.inp("x", elem_type, [2])))
    assert exported(g).ir_version == ir_version


def test_numpys_integers_and_strings_work_as_pythons_do():
    g = GraphBuilder(opsets={"": np.int64(18)})
    x = g.inp(np.str_("x"), "float32", np.array([1, 4]))
    left, right = g.op.Split(np.str_(x), axis=np.int64(1), outputs=np.int64(2))
    g.out(g.op.TopK(g.op.Sub(left, right), np.int64(1), outputs=np.array(["top", "where"]))[0])
    assert run(exported(g), {"x": np.array([[5, 9, 1, 2]], np.float32)})[0].tolist() == [[7]]


def test_make_node_takes_what_onnx_helper_does():
    g = GraphBuilder(opsets={"": 18, "com.example": 1})
    g.make_input("input", TensorProto.FLOAT, (2,))
    g.make_node("Constant", outputs=["top"], value_float=1.0)
    g.make_node("Clip", ["input", "", "top"], ["clipped"], domain=None, name=None, doc_string="at most 1")
    g.make_node("Label", "clipped", "y", domain="com.example", attributes={"name": "a", "outputs": 2})
    g.make_output("y", TensorProto.FLOAT, (2,))
    _, clip, label = exported(g).graph.node
    assert (clip.input, clip.doc_string) == (["input", "", "top"], "at most 1")
    assert (label.input, [attribute.name for attribute in label.attribute]) == (["clipped"], ["name", "outputs"])


def test_a_body_may_be_a_graph_proto():
    g = GraphBuilder()
    g.inp("x", np.float32, ["n", 3])
    flag = g.inp("flag", np.bool_, [])
    g.out(g.op.If(flag, then_branch=branch_proto("Neg", "x"), else_branch=branch(g, "Abs").build_graph()))
    model, x = exported(g), np.array([[1, -2, 3]], np.float32)
    assert run(model, {"x": x, "flag": np.array(True)})[0].tolist() == [[-1, 2, -3]]
    assert run(model, {"x": x, "flag": np.array(False)})[0].tolist() == [[1, 2, 3]]


def test_numbers_agree_on_a_type_and_none_is_guessed():
    g = GraphBuilder(opsets={"com.example": 1})
    assert g.elem_type(g.op.Where(g.inp("flag", np.bool_, [2]), 1, 0.5)) == TensorProto.FLOAT
    y = g.op.Custom("flag", domain="com.example")
    with pytest.raises(OnnxwrightError, match="is not known"):
        g.op.Add(y, 1)
    g.out(y, np.float16, [2])
    g.out(g.op.Add(y, 1))
    assert exported(g).graph.output[1].type == helper.make_tensor_type_proto(TensorProto.FLOAT16, [2])


def test_a_copy_builds_on_its_own():
    g = GraphBuilder()
    g.op.Relu(g.inp("x", np.float32, [1]))
    copy.deepcopy(g).op.Relu("x")
    assert op_types(g.to_onnx()) == ["Relu"]


@pytest.mark.parametrize("opsets", [18, {"": 0}, {"": 999}, {"": "18"}, {None: 1}])
def test_opsets_are_checked(opsets):
    with pytest.raises(OnnxwrightError, match="opset"):
        GraphBuilder(opsets=opsets)


def test_none_is_no_model():
    with pytest.raises(OnnxwrightError, match="not NoneType"):
        optimize(None)


def test_a_real_export_can_be_built_node_by_node():
    model = onnx.load(Path(__file__).parents[1] / "models" / "gpt2.dynamo.onnx")
    g = GraphBuilder(opsets={entry.domain: entry.version for entry in model.opset_import})
    for info in model.graph.input:
        tensor = info.type.tensor_type
        g.inp(info.name, tensor.elem_type, [size.dim_param or size.dim_value for size in tensor.shape.dim])
    for tensor in model.graph.initializer:
        g.init(tensor)
    for node in model.graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        g.make_node(node.op_type, node.input, node.output, attributes=attributes)
    for info in model.graph.output:
        g.out(info.name)
    onnx.checker.check_model(g.to_onnx(), full_check=True)
    assert op_types(g.to_onnx()) == op_types(model)
