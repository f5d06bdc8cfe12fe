import subprocess
import sys

import numpy as np
import onnx
import pytest
from notation import build
from onnx import TensorProto, helper, numpy_helper
from plan.plan_support import operators
from support import parse

from onnxwright.errors import SourceChangedError
from onnxwright.plan import BuildError, CyclicGraphError, TensorInfo, UnresolvedInputError, build_plan

SMALL = """main (float[n,?,2] x, float[2] gain) => (float[n,?,2] y) <float[2] gain = {2,3}, float[2] bias = {1,0}> {
    [scale] t = Mul(x, gain)
    u = LeakyRelu<alpha=0.5>(t)
    y = Add(u, bias)
}"""


def test_what_a_plan_shows():
    plan = build_plan(parse(SMALL))
    first, second, _ = plan.execution_order
    assert (first.op_type, first.name, first.input_names, first.output_names) == ("Mul", "scale", ("x", "gain"), ("t",))
    assert second.attributes == {"alpha": 0.5}
    assert plan.inputs == (TensorInfo("x", ("n", None, 2), TensorProto.FLOAT),)
    assert [(info.name, info.dtype) for info in plan.outputs] == [("y", np.float32)]
    assert {name: array.tolist() for name, array in plan.weights.items()} == {"gain": [2, 3], "bias": [1, 0]}


def test_a_plan_is_read_only():
    plan = build_plan(parse(SMALL))
    node = plan.execution_order[1]
    for target, name in ((plan, "execution_order"), (plan, "weights"), (node, "op_type"), (plan.inputs[0], "name")):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    for mapping in (plan.weights, node.attributes):
        with pytest.raises(TypeError):
            mapping["bias"] = 0
    with pytest.raises(ValueError, match="read-only"):
        plan.weights["bias"][0] = 5


def test_the_order_is_stable_and_honours_captures():
    plan = build_plan(
        parse("""main (bool c, float[2] x) => (float[2] y, float[2] z) {
            z = Tanh(x)
            y = If<then_branch = a () => (float[2] p) { p = Abs(late) },
                   else_branch = b () => (float[2] q) { q = Neg(x) }>(c)
            other = Sin(x)
            late = Relu(x)
        }""")
    )
    assert operators(plan) == ["Tanh", "Relu", "If", "Sin"]
    assert plan.execution_order[2].attributes["then_branch"][0].input_names == ("late",)


def test_broken_graphs_are_named():
    with pytest.raises(CyclicGraphError, match=r"'y', which reads .*'t', which reads .*'y'"):
        build_plan(parse("main (float x) => (float y) { y = Add(x, t) t = Neg(y) }"))
    with pytest.raises(UnresolvedInputError, match="Add node 'y' reads 'ghost'"):
        build_plan(parse("main (float x) => (float y) { y = Add(x, ghost) }"))


@pytest.mark.parametrize("fault", [{"data_type": 1, "raw_data": b"123"}, {"data_type": 99, "raw_data": b"12"}, {}])
def test_a_bad_weight_is_named(fault):
    model = parse("main (float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.append(TensorProto(name="w", dims=[2], **fault))
    with pytest.raises(BuildError, match="'w'"):
        build_plan(model)


@pytest.mark.parametrize("source", [None, 3, "no such file.onnx", onnx.ModelProto()])
def test_what_is_no_model(source):
    with pytest.raises(BuildError):
        build_plan(source)


def test_weights_are_read_once_and_when_first_used(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        build("x: float[200]\na: const float[200,200]\nb: const float[200,200]\ny = MatMul(MatMul(x, a), b)"), path
    )
    plan = build_plan(path)
    first = plan.weights["a"]
    path.unlink()
    assert plan.weights["a"] is first
    assert "b" in plan.weights
    with pytest.raises(SourceChangedError):
        plan.weights["b"]


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_weights(indices):
    model = parse("main (float[2,2] x) => (float[2,2] y) { t = Add(x, w) c = Constant() y = Add(t, c) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 2])
    model.graph.sparse_initializer.append(sparse)
    model.graph.node[1].attribute.append(helper.make_attribute("sparse_value", sparse))
    assert build_plan(model).run({"x": np.ones((2, 2), np.float32)})[0].tolist() == [[1, 11], [15, 1]]


def test_plans_are_imported_on_request_and_need_no_runtime():
    code = """import sys, onnxwright
assert "onnxwright.plan" not in sys.modules
import onnxwright.plan
assert "onnxruntime" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
