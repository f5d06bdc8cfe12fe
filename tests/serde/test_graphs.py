import random

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from support import op_types, parse, run

from onnxwright import dim
from onnxwright.errors import CyclicGraphError, LimitError, ModelError, UnresolvedInputError
from onnxwright.ir import MemoryTensor, Patch, Value, commit, container_type, tensor_type
from onnxwright.serde import attribute_proto, attribute_value, load, node_to_proto, save, to_proto, type_proto

NEWER_FIELD = b"\xa2\x06\x03new"  # number 100


def model_of(nodes, outputs=("y",), **options):
    infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("x", *outputs)]
    graph = helper.make_graph(nodes, "g", infos[:1], infos[1:], **options)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def test_what_is_not_understood_passes_through():
    node = helper.make_node("Foo", ["x", "", "wé重"], ["y", ""], "名", "doc", "my.ops", "v2", blob=b"\xff\0", k=[1.5])
    weight = numpy_helper.from_array(np.float32([1, 2]), "wé重")
    weight.doc_string = "a weight"
    proto = model_of([node], initializer=[weight], doc_string="a graph")
    proto.ir_version, proto.producer_name = 99, "me"
    proto.opset_import.append(helper.make_opsetid("my.ops", 3))
    graph = proto.graph
    for part in (proto, graph, graph.node[0], graph.initializer[0], graph.input[0], graph.output[0]):
        part.metadata_props.add(key="k", value="v")
    for part in (proto, graph, graph.node[0], graph.input[0]):
        part.MergeFromString(NEWER_FIELD)
    assert to_proto(load(proto)).SerializeToString() == proto.SerializeToString()


def test_the_argument_and_the_result_share_nothing(weighted):
    proto = weighted()
    proto.graph.node[1].doc_string = "before"
    before = proto.SerializeToString()
    model = load(proto)
    expected = to_proto(model)
    assert proto.SerializeToString() == before
    proto.graph.node[1].doc_string = proto.graph.doc_string = proto.doc_string = "after"
    proto.graph.initializer[0].raw_data = b""
    proto.graph.input[0].type.tensor_type.elem_type = proto.graph.output[0].type.tensor_type.elem_type = 7
    assert to_proto(model) == expected


def test_the_standard_domain_has_one_spelling():
    proto = model_of([helper.make_node("Neg", ["x"], ["y"], domain="ai.onnx")])
    proto.opset_import[0].domain = "ai.onnx"
    model = load(proto)
    assert model.opsets == {"": 18}
    assert node_to_proto(model.values["y"].producer) == helper.make_node("Neg", ["x"], ["y"])


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_nodes_are_sorted_with_their_captures(weighted, feeds, seed):
    proto = weighted()
    nodes = proto.graph.node[:]
    random.Random(seed).shuffle(nodes)
    shuffled = weighted()
    del shuffled.graph.node[:]
    shuffled.graph.node.extend(nodes)
    result = to_proto(load(shuffled))
    onnx.checker.check_model(result, full_check=True)
    np.testing.assert_array_equal(run(result, feeds), run(proto, feeds))


def test_a_deep_reversed_chain_is_sorted():
    names = ["x", *map(str, range(5000)), "y"]
    nodes = [helper.make_node("Neg", [a], [b]) for a, b in zip(names, names[1:])]  # noqa: RUF007
    assert [node.output[0] for node in to_proto(load(model_of(nodes[::-1]))).graph.node] == names[1:]


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", CyclicGraphError, "Add node 'a', which reads Neg node 'y', which reads Add"),
        ("y = Neg(y)", CyclicGraphError, "Neg node 'y', which reads Neg node 'y'"),
        ("y = If(x) <then_branch = t () => (p) { p = Neg(y) }>", CyclicGraphError, "If node 'y'"),
        ("y = Add(x, z)", UnresolvedInputError, "Add node 'y' reads 'z'"),
        ("a = Neg(x)", UnresolvedInputError, "an output of graph 'g' reads 'y'"),
        ("a = If(x) <then_branch = t () => (p) { p = Neg(x) }> y = Neg(p)", UnresolvedInputError, "reads 'p'"),
        ("y = Neg(x) y = Abs(x)", ModelError, "defines 'y' more than once"),
        ("x = Neg(x) y = Abs(x)", ModelError, "defines 'x' more than once"),
        ("y = Softmax <axis = 0, axis = 1> (x)", ModelError, "Softmax node 'y'.*repeated"),
    ],
)
def test_a_broken_graph_is_refused(body, error, message):
    with pytest.raises(error, match=message):
        load(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_an_inner_name_may_repeat_an_outer_one():
    proto = parse("""
        g (float[2] x, bool c) => (float[2] y) {
            a = If(c) <then_branch = t () => (float[2] y) { y = Neg(x) },
                       else_branch = e () => (float[2] y) { y = Abs(x) }>
            y = Add(a, a)
        }""")
    result = to_proto(load(proto))
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.output[0].name == "y"
    assert run(result, {"x": np.float32([1, -2]), "c": np.array(False)})[0].tolist() == [2, 4]


def nested(depth):
    proto = model_of([])
    graph = proto.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["x"], output=[graph.output[0].name])
        graph = node.attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
        graph.output.append(helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [2]))
    graph.node.add(op_type="Neg", input=["x"], output=[graph.output[0].name])
    return proto


def test_nesting_has_a_limit(tmp_path):
    save(load(nested(30)), tmp_path / "m.onnx")
    assert op_types(onnx.load(tmp_path / "m.onnx")).count("If") == 30
    (tmp_path / "31.onnx").write_bytes(nested(31).SerializeToString())
    (tmp_path / "60.onnx").write_bytes(nested(60).SerializeToString())
    for source in (nested(31), tmp_path / "31.onnx"):
        with pytest.raises(LimitError, match="more than 30 deep"):
            load(source)
    for source in (nested(60), tmp_path / "60.onnx"):
        with pytest.raises((LimitError, ModelError)):  # protobuf 4 does not say that depth is why it failed
            load(source)


LISTED = "g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"


def test_an_initializer_that_is_an_input_is_no_constant():
    model = load(parse(LISTED))
    w = model.values["w"]
    assert (w.const, model.graph.inputs[0], model.graph.defaults[w].array().tolist()) == (None, w, [1, 2])
    assert run(to_proto(model), {"x": np.float32([1, 1])})[0].tolist() == [2, 3]


def test_ir_3_lists_old_constants_and_makes_nodes_of_new_ones():
    model = load(parse(LISTED, opset=8, ir_version=3))
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert [info.name for info in to_proto(model).graph.input] == ["x", "w"]
    new = Value("v", model.graph, MemoryTensor.of(np.float32([5, 6])))
    commit(model, Patch("test", model.graph, {model.values["w"]: new}))
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    assert (op_types(result), len(result.graph.input)) == (["Constant", "Add"], 1)
    assert run(result, {"x": np.float32([1, 1])})[0].tolist() == [6, 7]
    assert to_proto(load(result)) == result


@pytest.mark.parametrize(
    ("name", "value", "elem_type"),
    [
        ("value_float", 1.5, TensorProto.FLOAT),
        ("value_floats", [1.5, 2.0], TensorProto.FLOAT),
        ("value_floats", [], TensorProto.FLOAT),
        ("value_int", -3, TensorProto.INT64),
        ("value_ints", [], TensorProto.INT64),
        ("value_string", "é", TensorProto.STRING),
        ("value_strings", ["a", ""], TensorProto.STRING),
    ],
)
def test_each_spelling_of_constant_has_contents(name, value, elem_type):
    node = helper.make_node("Constant", [], ["y"])
    kind = AttributeProto.AttributeType.Value(name.removeprefix("value_").upper())
    node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    model = load(model_of([node]))
    const = model.values["y"].const
    assert (const.elem_type, const.array().tolist()) == (elem_type, value)
    assert to_proto(model).graph.node[0] == node


@pytest.mark.parametrize(
    "value",
    [
        *(0, -(2**63), 0.0, -0.0, float("inf"), "", b"\xfe", [1, -1], [0.5], ["a", b"\xff"]),
        numpy_helper.from_array(np.int8([[1]])),
        [numpy_helper.from_array(np.float32([1]))] * 2,
        helper.make_tensor_type_proto(TensorProto.FLOAT, ["n"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_attributes_come_back_as_they_were(value):
    proto = helper.make_attribute("a", value)
    assert attribute_proto("a", attribute_value(proto)).SerializeToString() == proto.SerializeToString()


def test_sparse_initializers_pass_through():
    values, indices = numpy_helper.from_array(np.float32([7]), "s"), numpy_helper.from_array(np.int64([1]))
    sparse = helper.make_sparse_tensor(values, indices, [2])
    model = load(model_of([helper.make_node("Add", ["x", "s"], ["y"])], sparse_initializer=[sparse]))
    assert model.values["s"].const is None
    assert run(to_proto(model), {"x": np.float32([1, 1])})[0].tolist() == [1, 8]


def test_an_annotation_follows_a_tensor_that_gets_a_suffix():
    branch = "b () => (float[2] r) <float s = {2}> { t = Mul(x, s) r = Abs(t) }"
    proto = parse(
        f"g (float[2] x, bool c) => (float[2] y) {{ y = If(c) <then_branch={branch}, else_branch={branch}> }}"
    )
    for attribute in proto.graph.node[0].attribute:
        attribute.g.quantization_annotation.add(tensor_name="t").quant_parameter_tensor_names.add(key="S", value="s")
    for attribute in to_proto(load(proto)).graph.node[0].attribute:
        (note,), product = attribute.g.quantization_annotation, attribute.g.node[0]
        assert [note.tensor_name, note.quant_parameter_tensor_names[0].value] == [*product.output, product.input[1]]


def test_what_annotations_and_training_name_is_kept():
    weights = [numpy_helper.from_array(np.float32([1, 2]), name) for name in ("w", "scale", "free")]
    nodes = [helper.make_node(op, [a], [b]) for op, a, b in (("Neg", "x", "a"), ("Abs", "a", "b"), ("Exp", "b", "y"))]
    proto = model_of(nodes, initializer=weights)
    proto.graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="S", value="scale")
    training = proto.training_info.add()
    training.algorithm.node.add(op_type="Sub", input=["w", "b"], output=["next"])
    training.update_binding.add(key="w", value="next")
    model = load(proto)
    assert {name for name, value in model.values.items() if model.is_kept(value)} == {"a", "scale", "w", "b"}
    assert model.values["w"].const is None
    assert to_proto(model) == proto


def test_repeated_node_names_are_made_unique():
    steps = zip("xabc", "abcy", ["n", "n", "n_1", "n"])
    result = to_proto(load(model_of([helper.make_node("Neg", [a], [b], name) for a, b, name in steps])))
    assert [node.name for node in result.graph.node] == ["n", "n_2", "n_1", "n_3"]


def test_without_inference_the_notes_pass_through():
    nodes = "{ a = Neg(x) b = my.Op(a) y = Neg(b) }"
    proto = parse("g (float[n] x) => (float[i] y) <float[9] a, float[8] b> " + nodes)
    assert to_proto(load(proto)).graph.value_info == proto.graph.value_info


def test_a_symbolic_size_is_written_as_its_formula():
    n = dim.symbol("n")
    known = tensor_type(TensorProto.FLOAT, (3, n, n * 2, dim.symbol("n + 1"), dim.anonymous("u") + n))
    assert type_proto(known) == helper.make_tensor_type_proto(TensorProto.FLOAT, [3, "n", "2*n", "n + 1", None])


def test_container_types():
    sequence = container_type("sequence", tensor_type(TensorProto.INT64, ()))
    expected = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.INT64, []))
    assert type_proto(container_type("optional", sequence)) == helper.make_optional_type_proto(expected)
