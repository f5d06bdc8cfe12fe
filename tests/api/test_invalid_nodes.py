"""A damaged node gets one line that names it, and never an exception of Python's own."""

import random
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from onnx import helper
from support import op_types, parse

from onnxwright import OnnxwrightError, ShapeInference, optimize
from onnxwright.errors import ModelError
from onnxwright.serde.protos import find_all

BRANCH = "b () => (float[2] p) { p = Neg(x) }"
FAULTS = [
    ("y = GroupNormalization(x, x, x)", "lacks the attribute 'num_groups'"),
    ("y = Transpose<perm = 1>(x)", "'perm' must be INTS, not INT"),
    ("y = Softmax<axis = 0.0>(x)", "'axis' must be INT, not FLOAT"),
    ('y = Constant<value = "one">()', "'value' must be TENSOR, not STRING"),
    ("y = Constant<value_int = 1, value_float = 1.0>()", "one value"),
    ("y = Cast<to = 999>(x)", "999, which is no element type"),
    ("y = Cast<to = 0>(x)", "0, which is no element type"),
    ("y = ReduceMean<axes = [0]>(x)", "'axes' must be an input"),
    ("y = Add(x)", "1 inputs, and needs 2"),
    ('y = Add("", x)', "input 'A' cannot be omitted"),
    ("y, z = Neg(x)", "2 outputs, and needs 1"),
    (f"y = If<then_branch = {BRANCH}>(c)", "lacks the attribute 'else_branch'"),
    (f"y = If<then_branch = {BRANCH}, else_branch = 1>(c)", "must be GRAPH, not INT"),
    (f"y, z = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", "1 outputs, and needs 0 and 2"),
]
PLACES = {
    "graph": "g (float[2] x, bool c) => (float[2] y) { NODE }",
    "branch": f"""g (float[2] x, bool c) => (float[2] r) {{
        r = If<then_branch = t () => (float[2] y) {{ NODE }}, else_branch = {BRANCH}>(c) }}""",
    "function": """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[2] x, bool c) => (float[2] y) { y = local.F(x, c) }
        <domain: "local", opset_import: ["" : 18]> F (x, c) => (y) { NODE }""",
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("node", "cause"), FAULTS)
def test_the_error_names_the_node_and_the_cause(node, cause, place):
    source = parse(PLACES[place].replace("NODE", f"[culprit] {node}"))
    with pytest.raises(ModelError, match=f"culprit' is not valid in opset 18: .*{cause}"):
        optimize(source)
    if place != "function":
        with pytest.raises(ModelError, match=f"culprit' is not valid in opset 18: .*{cause}"):
            ShapeInference().run_model(source)


def test_a_constant_without_an_output_is_refused_with_its_file(tmp_path):
    source = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    source.graph.node.append(helper.make_node("Constant", [], [], "culprit", value_float=1.0))
    onnx.save(source, tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"m\.onnx.*'culprit'.*0 outputs"):
        optimize(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("node", "opset"),
    [("y = Relu<vendor_hint = 1>(x)", 18), ("y = Cast<to = 999>(x)", 99), ('y = Resize(x, "", x)', 11)],
)
def test_what_some_runtime_may_accept_passes_through(node, opset):
    source = parse(f"g (float[1] x) => (float[?] y) {{ {node} }}", opset)
    assert op_types(optimize(source).to_onnx()) == op_types(source)


def test_an_impossible_opset_is_refused():
    with pytest.raises(ModelError, match="impossible version"):
        optimize(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", 2**40))


JUNK = [
    0,
    -99,
    1.5,
    "x",
    [0],
    [99, -1],
    [1.5],
    helper.make_tensor("t", 1, [1], [1]),
    helper.make_graph([], "e", [], []),
]


def damage(model, rng):
    node = rng.choice(list(find_all(model, onnx.NodeProto)))
    names, kind = rng.choice([node.input, node.output]), rng.randrange(6)
    if kind < 3 and node.attribute:
        name = node.attribute.pop(rng.randrange(len(node.attribute))).name
        node.attribute.extend([helper.make_attribute(name, rng.choice(JUNK))] if kind else [])
    elif kind == 3 and names:
        names[rng.randrange(len(names))] = ""
    elif kind == 4:
        rng.choice(list(find_all(model, onnx.TypeProto.Tensor))).elem_type = rng.choice([0, 999])
    else:
        del names[-1:]


@pytest.mark.parametrize("options", [{}, {"opset": 23}, {"target": "onnxruntime"}, {"dtype": "float16"}], ids=str)
def test_damaged_models_give_a_result_or_an_error_of_ours(options):
    rng, results = random.Random(str(options)), []
    for path in sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt")):
        model = onnx.parser.parse_model(path.read_text("utf-8"))
        damage(model, rng)
        with suppress(OnnxwrightError):
            results.append(optimize(model, **options).to_onnx())
    assert results
