"""Which names of input dimensions are promises."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from declarations import declared, noted_names, numbers, optimized
from onnx import helper, numpy_helper
from support import op_types, parse

from onnxwright import GraphBuilder, optimize
from onnxwright.errors import UsageError
from onnxwright.plan import build_plan

MODELS = Path(__file__).parent.parent / "models"
PLACEHOLDERS = [
    *("None", "none", "NULL", "?", "??", "-1", "*", "_", " ", "0", "unk", "unk__", "<unknown>", "dynamic", "dyn"),
    *("dynamic_axes", "DynamicDimension", "Dim.DYNAMIC", "Dim.AUTO", "undefined", "any", "variable", "N/A"),
]
NAMES = ["N", "batch", "size", "dim", "unk__3", "DynamicDimension.0", "dynamic_batch", "past + 1", "批"]
CROP = "g (float[n] a, float[n] b) => (float[?] y) <int64[1] z = {0}> { s = Shape(b) y = Slice(a, z, s) }"
SWAP = "g (float[n,2,n] x) => (float[?,?,?] y) { s = Shape(x) t = Transpose(x) y = Reshape(t, s) }"


def renamed(model, name):
    for value in (*model.graph.input, *model.graph.output):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_param = name
    return model


@pytest.mark.parametrize("name", PLACEHOLDERS)
def test_a_placeholder_is_no_promise(name):
    source = renamed(parse(CROP), name)
    assert optimized(source, {"a": numbers(5), "b": numbers(3)}).graph.input == source.graph.input


@pytest.mark.parametrize("name", NAMES)
def test_any_other_name_is(name):
    assert op_types(optimize(renamed(parse(CROP), name)).to_onnx()) == ["Identity"]


def test_a_name_that_an_input_repeats_is_no_promise_anywhere():
    optimized(parse(SWAP), {"x": numbers(3, 2, 4)})
    source = parse(CROP.replace("float[n] b", "float[n] b, float[n,n] c"))
    feeds = {"a": numbers(5), "b": numbers(3), "c": numbers(1, 2)}
    optimized(source, feeds)
    assert build_plan(source).run(feeds)[0].shape == (3,)

    del feeds["c"]
    fixed = optimized(source, feeds | {"c": numbers(1, 2)}, shapes={"c": (1, 2)})
    assert declared(fixed.graph.input) == {"a": [None], "b": [None], "c": [1, 2]}


def test_a_later_input_of_a_builder_can_void_a_name():
    g = GraphBuilder()
    g.inp("a", "float32", ["n"])
    g.inp("b", "float32", ["n"])
    assert g.shape("a") == g.shape("b")
    g.inp("c", "float32", ["n", "n"])
    assert len({*g.shape("a"), *g.shape("b"), *g.shape("c")}) == 4


@pytest.mark.parametrize("fact", ["x[0] == x[2]", "n == x[0]", '?"x[2]" == x[0]', "n == 3"])
def test_an_assumption_states_the_equality(fact):
    assert op_types(optimized(parse(SWAP), {"x": numbers(3, 2, 3)}, assume=[fact])) == ["Transpose"]


def test_a_bound_on_a_repeated_name_holds_for_each_size_and_equates_none(infer):
    text = """g (float[n,n] x) => (float[] y) <int64[2] from = {0,0}, int64[2] to = {8,8}> { y = Slice(x, from, to) }"""
    inference = infer(text, assume=["n <= 8"])
    assert inference.get_expressions("y") == inference.get_expressions("x")
    assert inference.evaluate_shape("y", {"x[0]": 2, "x[1]": 5}) == (2, 5)
    assert inference.evaluate_shape("y", {"n": 4}) == (4, 4)


def test_places_cannot_be_counted_across_a_change_of_layout():
    with pytest.raises(UsageError, match="cannot count the axes of 'x'"):
        optimize(parse(SWAP), assume=["x[0] == x[2]"], input_layouts={"x": "ABC:BAC"})


@pytest.mark.parametrize("name", ["n", "None"])
def test_such_sizes_can_be_fixed_apart_or_by_their_name(name):
    source = renamed(parse(SWAP), name)
    assert declared(optimized(source, shapes={"x": (3, 2, 4)}).graph.output) == {"y": [3, 2, 4]}
    assert declared(optimized(source, dims={name: 3}).graph.output) == {"y": [3, 2, 3]}


@pytest.mark.parametrize("sparse", [False, True])
def test_a_default_keeps_its_size_whatever_its_name(sparse):
    source = parse(CROP)
    values = numpy_helper.from_array(np.float32([1, 2]), "b")
    if sparse:
        indices = numpy_helper.from_array(np.int64([0, 1]))
        source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    else:
        source.graph.initializer.append(values)
    optimized(source, {"a": numbers(5)}, {"a": numbers(5), "b": numbers(4)}, checked=not sparse)


def test_a_runtime_shares_no_buffer_by_a_false_name():
    """The source hides the sizes of `u` behind a computed target, which the result does without."""
    text = """g (float[n,4] a, float[n,4] b) => (float[?,4] y) <int64[1] first = {0}> {
        p = Softmax(a) m = ReduceMax(p, first) s = Shape(b) e = Expand(b, s) f = Flatten<axis=0>(e) u = Reshape(f, s)
        v = Sub(u, m) y = Softmax(v) }"""
    model = optimized(renamed(parse(text), "None"), {"a": numbers(2, 4), "b": numbers(5, 4)})
    assert noted_names(model.graph) == {"unk__0"}
    assert not noted_names(optimized(parse(text)).graph)


def test_a_transformer_whose_sizes_all_have_one_name():
    source = renamed(onnx.load(MODELS / "gpt2.dynamo.onnx"), "N")
    del source.graph.value_info[:]
    optimized(source, dict(np.load(MODELS / "gpt2.dynamo.feeds1.npz")))
