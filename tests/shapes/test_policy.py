"""What a result declares of its outputs, its subgraphs and its inner tensors."""

import numpy as np
import pytest
from declarations import body_of, declared, noted_names, numbers, optimized
from support import op_types, parse

from onnxwright import ShapeInference, optimize, replay_log
from onnxwright.errors import UsageError

CUSTOM = '<ir_version: 10, opset_import: ["" : 18, "my" : 1]>\n'


def test_notes_give_ranks_and_numbers_but_no_names():
    source = parse("g (float[n,3] x) => (float[n,width] y) <float[1,3] a> { a = Sin(x) y = Cos(a) }")
    model = optimized(source)
    assert declared(model.graph.value_info) == {"a": [None, 3]}
    assert model.graph.output == source.graph.output


def test_no_note_states_a_size_of_zero():
    """onnxruntime could not load a pool that it knew to have no channels."""
    source = parse("""g (float[2,n,4,4] x) => (float[?,?,?,?] y) <int64[1] one = {1}> {
        a = Slice(x, one, one, one) y = AveragePool<kernel_shape=[2,2]>(a) }""")
    assert declared(optimize(source).to_onnx().graph.value_info) == {"a": [2, None, 4, 4]}


@pytest.mark.parametrize(
    ("stale", "mended"),
    [("[n,7]", ["n", 3]), ("[1,3]", [1, 3]), ("[n]", [None, 3]), ("[n,-1]", ["n", 3]), ("[?,?]", [None, None])],
)
def test_an_output_that_nothing_reads_is_corrected_only_where_it_is_disproved(stale, mended):
    source = parse(f"g (float[n,3] x) => (float{stale} y) {{ y = Sin(x) }}")
    assert declared(optimized(source).graph.output) == {"y": mended}


@pytest.mark.parametrize("twin", ["Identity(t)", "Sin(x)"])
def test_a_stale_number_reaches_no_reader(twin):
    text = f"""g (float[n,3] x) => (float[1,3] y, int64[2] z) {{
        y0 = Sin(x) t = Sin(x) y = {twin} both = Concat<axis=0>(t, t) some = NonZero(both) z = Shape(both) }}"""
    model = optimized(parse(text), {"x": numbers(4, 3)})
    assert declared(model.graph.output)["y"] == [None, 3]


def test_stale_numbers_in_sequences_and_optionals():
    text = """g (float[n,3] x, int64 i) => (seq(float[1,3]) items, optional(float[1,7]) maybe, int64[2] y, bool z) {
        items = SequenceConstruct(x, x) item = SequenceAt(items, i) y = Shape(item)
        maybe = Optional(x) z = OptionalHasElement(maybe) }"""
    outputs = declared(optimize(parse(text)).to_onnx().graph.output)
    assert (outputs["items"], outputs["maybe"][1]) == ([None, 3], 3)


def test_a_borrowed_name_stays_on_its_output_and_goes_no_further():
    text = """g (float[n,2] x, bool[n] wanted) => (float[n,2] picked, float[?,2] y) <int64[1] first = {0}> {
        picked = Compress<axis=0>(x, wanted) soft = Softmax(picked) top = ReduceMax(soft, first)
        s = Shape(x) flat = Flatten<axis=0>(x) back = Reshape(flat, s) d = Sub(back, top) y = Softmax(d) }"""
    source = parse(text)
    model = optimized(source, {"x": numbers(4, 2), "wanted": np.array([True, False, False, True])})
    assert model.graph.output == source.graph.output
    assert declared(model.graph.value_info)["soft"] == ["unk__0", 2]

    inference = ShapeInference()
    inference.run_model(source)
    inference.update_shapes(source)
    notes = declared(source.graph.value_info)
    assert (notes["soft"], notes["flat"]) == (["unk__0", 2], [1, "2*n"])


LOOP = """g (float[%s] x, int64 trips) => (float[?] y) <bool go = {1}> {
    y = Loop(trips, go, x) <body = step (int64 i, bool on, float[1] v) => (bool again, float[1] next) {
        again = Identity(on) t = Sin(v) next = Identity(t) }> }"""


@pytest.mark.parametrize(("size", "mended"), [("4", 4), ("n", None)])
def test_a_stale_body_is_mended_on_both_sides(size, mended):
    body = body_of(optimized(parse(LOOP % size), {"x": numbers(4), "trips": np.array(2)}))
    assert list(declared([body.input[2], body.output[1]]).values()) == [[mended], [mended]]


def test_a_stale_branch():
    source = parse("""g (float[n] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = t () => (float[1] a) { a = Sin(x) },
                   else_branch = e () => (float[1] b) { b = Cos(x) }> }""")
    model = optimized(source, {"x": numbers(1), "c": np.array(True)})
    assert declared([*body_of(model, 0).output, *body_of(model, 1).output]) == {"a": [None], "b": [None]}


GATHERING = """g (float[%s] x, int64 trips) => (float[?] last, float[?,?] y) <bool go = {1}> {
    last, y = Loop(trips, go, x) <body = step (int64 i, bool on, float[?] v)
        => (bool again, float[?] next, float[%s] s) {
        again = Identity(on) t = Sin(v) u = Cos(t) s = Identity(u) next = Add(u, v) }> }"""


@pytest.mark.parametrize(("size", "gathered"), [("3", "?"), ("3", "3"), ("n", "3"), ("n", "?")])
def test_what_a_loop_gathers_in_no_trips_keeps_its_shape(size, gathered):
    optimized(parse(GATHERING % (size, gathered)), *[{"x": numbers(3), "trips": np.array(trips)} for trips in (0, 2)])


def test_a_number_that_a_loop_needs_stays_behind_its_identity():
    assert op_types(body_of(optimized(parse(GATHERING % ("n", "3"))))).count("Identity") == 2


def test_fixed_inputs_give_the_outputs_their_numbers_and_take_their_names_along():
    text = """g (float[b,past] cache, float[b,new] x, bool[b] wanted)
        => (float[b,t] joined, float[rows,new] y, float[b,new] z) {
        joined = Concat<axis=1>(cache, x) y = Sin(x) z = Compress<axis=0>(x, wanted) }"""
    source = parse(text)
    source.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "past + new"
    outputs = declared(optimized(source, dims={"b": 2, "past": 3}).graph.output)
    assert outputs == {"joined": [2, None], "y": [2, "new"], "z": [None, "new"]}
    outputs = declared(optimized(source, shapes={"cache": (2, 3), "x": (2, 4)}).graph.output)
    assert outputs == {"joined": [2, 7], "y": [2, 4], "z": [None, 4]}


def test_an_output_without_a_shape_gets_one_when_the_inputs_are_fixed():
    model = optimized(parse("g (float[?,2] x) => (float[] y) { y = Sin(x) }"), shapes={"x": (5, 2)})
    assert declared(model.graph.output) == {"y": [5, 2]}


def test_the_note_on_an_unknown_operator_stays_and_follows_the_inputs():
    text = "g (float[n,4] x) => (float[n,18] y) <float[n,9,2] t> { t = my.Op(x) y = Flatten(t) }"
    source = parse(CUSTOM + text)
    assert optimized(source).graph.value_info == source.graph.value_info
    fixed = optimized(source, dims={"n": 3}).graph
    assert declared([*fixed.value_info, *fixed.output]) == {"t": [3, 9, 2], "y": [3, 18]}


@pytest.mark.parametrize(("sizes", "name"), [("None,3", "None"), ("N,N", "N")])
def test_a_name_that_promises_nothing_gives_no_number(sizes, name):
    source = parse(CUSTOM + f"g (float[{sizes}] x) => (float[{name}] y) {{ y = my.Op(x) }}")
    assert declared(optimized(source, shapes={"x": (3, 3)}).graph.output) == {"y": [None]}


def test_the_subgraph_of_an_unknown_operator_may_mean_another_size_by_a_name():
    text = """g (float[n] x) => (float[n] y) {
        y = my.Search<step = b (float[n,2] beams) => (float[n,2] z) { z = Sin(beams) }>(x) }"""
    body = body_of(optimized(parse(CUSTOM + text), dims={"n": 3}))
    assert declared([*body.input, *body.output]) == {"beams": [None, 2], "z": [None, 2]}


def test_an_output_does_not_take_the_place_of_that_note():
    text = "g (float[n] x) => (float[1] y, float[?] z) <float[k] t> { t = my.Op(x) y = Identity(t) z = Sin(t) }"
    assert declared(optimized(parse(CUSTOM + text)).graph.value_info) == {"t": ["k"]}
    source = parse(CUSTOM + "g (float[n] x) => (float[9] y, float[?] z) { y = my.Op(x) z = Sin(y) }")
    assert optimized(source).graph.output == source.graph.output


def test_the_notes_of_a_function_are_as_stale_as_any():
    function = '<domain: "my", opset_import: ["" : 18]> F (a) => (c) <float[1,3] b> { b = Sin(a) c = Cos(b) }'
    source = parse(CUSTOM + "g (float[n,3] x) => (float[n,3] y) { y = my.F(x) }" + function)
    assert source.functions[0].value_info
    assert list(declared(optimized(source).graph.value_info).values()) == [[None, 3]]


def test_a_fixed_input_loses_nothing(tmp_path):
    text = """g (float[b,2] x, float[b,2] state) => (float[b,2] y, float[b,2] x)
        <float[1,2] state = {3,4}, float s = {2}> {
        y = Sub(x, state) }"""
    source = parse(text)
    source.graph.input[0].doc_string = "pixels"
    source.graph.quantization_annotation.add(tensor_name="x").quant_parameter_tensor_names.add(key="S", value="s")
    model = optimized(source, {"x": numbers(1, 2)}, {"x": numbers(1, 2), "state": numbers(1, 2)}, dims={"b": 1})
    assert declared(model.graph.input) == {"x": [1, 2], "state": [1, 2]}
    assert declared(model.graph.output) == {"y": [1, 2], "x": [1, 2]}
    assert (model.graph.input[0].doc_string, op_types(model)) == ("pixels", ["Sub"])
    assert model.graph.quantization_annotation == source.graph.quantization_annotation
    optimize(source, dims={"b": 1}).save_log(tmp_path / "log")
    assert replay_log(source, tmp_path / "log").to_onnx() == model

    wider = optimized(source, {"x": numbers(3, 2)}, {"x": numbers(3, 2), "state": numbers(3, 2)}, dims={"b": 3})
    assert declared(wider.graph.input) == {"x": [3, 2], "state": [None, 2]}
    with pytest.raises(UsageError, match=r"'state' has a default of the shape \[1, 2\]"):
        optimize(source, shapes={"state": (3, 2)})


def test_no_note_names_a_size_of_a_model_with_honest_names():
    text = "g (float[b,s] x) => (float[b,t] y, float[b,t] z) { y = Concat<axis=1>(x, x) u = Sin(y) z = Cos(u) }"
    model = optimized(parse(text))
    assert not noted_names(model.graph)
