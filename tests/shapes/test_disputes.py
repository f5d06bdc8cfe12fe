"""Calls for which ONNX's inference gives another size than onnxruntime's kernel."""

import random

import pytest
from declarations import declared, numbers, optimized
from support import op_types, parse, session

from onnxwright import ShapeInference

POOL = "MaxPool<kernel_shape=[2], strides=[3], ceil_mode=1>"
"""On 6 elements its third window would start past the end. onnx counts that one before opset 22."""
UNSETTLED = ["SettleDisputedSize"]
"""Without that rule, these calls stand for the ones that have no other spelling."""


@pytest.mark.parametrize("call", [f"{POOL}(x)", "Resize(x, , scales)"])
def test_a_disputed_size_stays_open_in_all_that_follows(call):
    length = 6 if "Pool" in call else 10
    source = parse(f"""g (float[n,2,{length}] x) => (float[n,2,?] y) <float[3] scales = {{1, 1, 0.9}}> {{
        a = {call} b = Sin(a) y = Cos(b) }}""")
    model = optimized(source, {"x": numbers(1, 2, length)}, dims={"n": 1}, skip=UNSETTLED)
    assert declared([*model.graph.value_info, *model.graph.output]) == {name: [1, 2, None] for name in "aby"}


def test_people_are_told_the_true_size_but_the_file_is_not():
    source = parse(f"g (float[1,2,6] x) => (float[1,2,?] y) {{ a = {POOL}(x) y = Sin(a) }}")
    inference = ShapeInference()
    inference.run_model(source)
    inference.update_shapes(source)
    assert inference.get_shape("y") == (1, 2, 2)
    assert declared(source.graph.value_info) == {"a": [1, 2, None]}


def test_a_size_on_which_both_agree_is_stated():
    source = parse(f"g (float[1,2,6] x) => (float[1,2,?] y) {{ a = {POOL}(x) y = Sin(a) }}", opset=22, ir_version=10)
    assert declared(optimized(source, {"x": numbers(1, 2, 6)}).graph.value_info) == {"a": [1, 2, 2]}


def test_a_stale_note_on_a_disputed_node_is_opened():
    text = f"g (float[n,1,6] x) => (float[n,1,?] y) <float[1,1,3] a> {{ a = {POOL}(x) y = Sin(a) }}"
    model = optimized(parse(text), {"x": numbers(2, 1, 6)}, skip=UNSETTLED)
    assert declared(model.graph.value_info) == {"a": [None, 1, None]}


def test_so_is_a_number_on_an_output_that_the_kernel_disproves():
    source = parse(f"g (float[1,1,6] x) => (float[1,1,7] y) {{ y = {POOL}(x) }}")
    assert declared(optimized(source, skip=UNSETTLED).graph.output) == {"y": [1, 1, None]}


def test_the_note_by_which_a_source_runs_stays():
    text = f"g (float[1,1,6] x, float[2] z) => (float[1,1,2] y) <float[1,1,2] a> {{ a = {POOL}(x) y = Add(a, z) }}"
    optimized(parse(text), {"x": numbers(1, 1, 6), "z": numbers(2)}, checked=False, skip=UNSETTLED)


@pytest.mark.parametrize("reader", ["y = Add(b, z)", "y = Shape(b)"])
@pytest.mark.parametrize(
    ("call", "length"), [(f"{POOL}(x)", 4), ("Resize(x, , scales)", 9), ("Slice(x, back, largest, two, back)", 10)]
)
def test_fixed_inputs_do_not_let_a_runtime_act_on_a_false_size(call, length, reader):
    size, output = 12 if "Pool" in call else 10, "float[?,?,?]" if "Add" in reader else "int64[3]"
    source = parse(f"""g (float[1,1,n] x, float[{length}] z) => ({output} y) <{CONSTANTS}> {{
        a = {call} b = Sin(a) {reader} }}""")
    feeds = {"x": numbers(1, 1, size), "z": numbers(length)}
    optimized(source, feeds, dims={"n": size})
    optimized(source, feeds, checked=False, dims={"n": size}, skip=UNSETTLED)


def test_an_empty_operand_that_does_not_fit_goes_once_sizes_are_fixed():
    source = parse("g (float[n,3] x, float[m,0] e) => (float[?,?] y) { a = Concat<axis=1>(e, x, x) y = Sin(a) }")
    optimized(source, {"x": numbers(2, 3), "e": numbers(5, 0)}, dims={"n": 2, "m": 5})


def test_a_label_that_an_einsum_broadcasts_is_disputed():
    source = parse("""g (float[n,3] a, float[m,3] b) => (float[?] y) {
        e = Einsum<equation="ij,ij->i">(a, b) y = Sin(e) }""")
    optimized(source, {"a": numbers(1, 3), "b": numbers(4, 3)}, dims={"n": 1, "m": 4})


def test_a_later_target_may_become_constant():
    source = parse(f"""g (float[2,3,4] x) => (float[?,?,?] y) <{CONSTANTS}, int64[2] zeros = {{0, 0}}> {{
        s = Slice(x, back, largest, back, back) t = Concat<axis=0>(zeros, back)
        r = Transpose(s) y = Reshape(r, t) }}""")
    optimized(source, {"x": numbers(2, 3, 4)})


CONSTANTS = """int64[1] back = {-1}, int64[1] two = {2}, int64[1] largest = {9223372036854775807},
    int64[1] largest32 = {2147483647}, int32[1] narrow = {2147483647}, float[3] scales = {1, 1, 0.9},
    float[3] roots = {1, 1, -0.9}, int64[3] target = {1, 1, 6}, int64[3] none = {1, 0, 4}"""
HIDDEN = "t = Abs(target) h = Reshape(flat, t)"


@pytest.mark.parametrize(
    ("steps", "length"),
    [
        ("end = Identity(largest) a = Slice(x, back, end, two, back)", 10),
        ("end = Cast<to=7>(narrow) a = Slice(x, back, end, two, back)", 10),
        ("step = Neg(two) a = Slice(x, back, largest32, two, step)", 5),
        (f"{HIDDEN} g = Sin(h) a = Slice(g, back, largest, two, back)", 6),
        (f"{HIDDEN} g = Sin(h) a = {POOL}(g)", 2),
        ("s = Abs(roots) a = Resize(x, , s)", 9),
        ("s = Concat<axis=0>(scales) a = Resize(x, , s)", 9),
        ("t = Abs(none) e = ConstantOfShape(t) a = Concat<axis=1>(x, e)", 10),
    ],
)
def test_what_hides_a_false_size_stays(steps, length):
    source = parse(f"""g (float[1,1,10] x, float[6] flat, float[{length}] z) => (float[?,?,?] y) <{CONSTANTS}> {{
        {steps} b = Mul(a, z) c = Identity(b) y = Sin(c) }}""")
    model = optimized(source, {"x": numbers(1, 1, 10), "flat": numbers(6), "z": numbers(length)}, deployed=False)
    assert op_types(model)[-2:] == ["Mul", "Sin"]


def random_call(rng):
    kernel, mode = rng.randint(1, 4), rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    window = f'kernel_shape=[{kernel}], strides=[{rng.randint(1, 3)}], auto_pad="{mode}"'
    window += f", pads=[{rng.randrange(kernel)},{rng.randrange(kernel)}]" * (mode == "NOTSET")
    dilations = f", dilations=[{rng.randint(1, 2)}]"
    ends = [-(2**63), -9, -2, 0, 3, 2**31 - 1, 2**63 - 1]
    constants = f"""float[1,1,{kernel}] w = {{{",".join("1" * kernel)}}},
        float[3] s = {{1, 1, {rng.randint(3, 19) / 10}}},
        int64[1] start = {{{rng.choice(ends)}}}, int64[1] end = {{{rng.choice(ends)}}}, int64[1] axis = {{2}},
        int64[1] step = {{{rng.choice([-2, -1, 1, 2])}}}"""
    calls = [
        f"{rng.choice(['MaxPool', 'AveragePool', 'LpPool'])}<{window}{dilations}, ceil_mode={rng.randint(0, 1)}>(x)",
        f"{rng.choice(['Conv', 'ConvTranspose'])}<{window}{dilations}>(x, w)",
        "Resize(x, , s)",
        "Slice(x, start, end, axis, step)",
    ]
    return constants, rng.choice(calls)


@pytest.mark.parametrize("seed", range(4))
def test_no_note_contradicts_onnx_or_the_runtime(seed):
    rng, ran = random.Random(seed), 0
    for _ in range(60):
        (constants, call), length = random_call(rng), rng.choice([1, 2, 3, 5, 6, 10])
        text = f"g (float[1,1,{length}] x) => (float[?,?,?] y) <{constants}> {{ a = {call} b = Sin(a) y = Cos(b) }}"
        source, feeds = parse(text, 19), {"x": numbers(1, 1, length)}
        try:
            (output,) = session(source).run(None, feeds)
        except Exception:
            continue
        ran += 1
        assert declared(optimized(source, feeds).graph.value_info).get("b", [None])[-1] in (None, output.shape[-1]), (
            text
        )
    assert ran > 30
