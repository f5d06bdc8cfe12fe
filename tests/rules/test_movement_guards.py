"""Models whose types, outputs or IR version the notation of the examples cannot spell."""

import onnx
import pytest
from support import op_types, parse, random_feeds, run, session

from onnxwright import optimize

TWO_SEQUENCES = """main (float[2] a) => (seq(float[2]) y, seq(float[2]) z) {
    y = SequenceConstruct(a, a)
    z = SequenceConstruct(a, a)
}"""
TWO_OPTIONALS = """main (float[2] a) => (optional(float[2]) y, optional(float[2]) z) {
    y = Optional(a)
    z = Optional(a)
}"""
TWO_MAPS = """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>
main (float[1,2] a) => (seq(map(int64, float)) y, seq(map(int64, float)) z) {
    y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(a)
    z = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(a)
}"""
REPEATED_IN_BRANCH = """main (float[2] a, bool c) => (seq(float[2]) s, seq(float[2]) y) {
    s = SequenceConstruct(a, a)
    y = If(c) <then_branch = t () => (seq(float[2]) p) { p = SequenceConstruct(a, a) },
               else_branch = e () => (seq(float[2]) q) { q = SequenceConstruct(a) }>
}"""


def optimized(source):
    result = optimize(source).to_onnx()
    onnx.checker.check_model(result, full_check=True)
    session(result)
    assert optimize(result).rewrites == []
    return result


@pytest.mark.parametrize(("text", "first"), [(TWO_SEQUENCES, 14), (REPEATED_IN_BRANCH, 14), (TWO_OPTIONALS, 16)])
def test_an_output_gets_an_identity_only_in_opsets_where_that_takes_its_type(text, first):
    assert "Identity" not in op_types(optimized(parse(text, first - 1)))
    assert "Identity" in op_types(optimized(parse(text, first)))


def test_no_identity_takes_maps():
    assert op_types(optimized(parse(TWO_MAPS))) == ["ZipMap", "ZipMap"]


def test_new_constants_reuse_constant_nodes_below_ir_version_4():
    text = """main (float[2,4] x) => (float[2,2] y) {
        unused = Constant<value=int64[1] {1}>()
        one = Constant<value=int64[1] {1}>()
        three = Constant<value=int64[1] {3}>()
        sizes = Shape(x)
        columns = Gather(sizes, one)
        end = Sub(columns, one)
        t = Slice(x, one, end, one)
        u = Cast<to=1>(three)
        y = Pow(t, u)
    }"""
    assert op_types(optimized(parse(text, 13, 3))) == ["Constant"] * 3 + ["Slice", "Pow"]


def test_a_size_may_take_any_number_of_steps():
    steps = "\n".join(f"s{index + 1} = Add(s{index}, more)" for index in range(600))
    text = f"main (float[n] x, float[m] z, float w) => (float[?] y) {{ s0 = Shape(x) more = Shape(z) {steps}"
    result = optimized(parse(text + " y = Expand(w, s600) }"))
    assert run(result, random_feeds(result, {"n": 2, "m": 1}))[0].shape == (602,)


def test_a_loop_loses_a_long_chain_of_unread_values_at_once():
    def each(form):
        return ", ".join(form.format(index, index + 1) for index in range(150))

    text = f"""main (float[2] x, int64 trips) => (float[2] y) {{
        {each("last{}")}, y = Loop(trips, "", {each("x")}, x)
        <body = b (int64 i, bool c, {each("float[2] v{}")}, float[2] v150)
            => (bool c, {each("float[2] w{}")}, float[2] w) {{
            {each("w{} = Sin(v{})").replace(",", "")} w = Cos(v150) }}>
    }}"""
    assert op_types(optimized(parse(text))) == ["Loop", "Cos"]


def test_a_function_that_stands_in_for_a_runtimes_operator_stays_a_call():
    text = """<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
    main (float[3] x) => (float[3] y) { y = com.microsoft.Gelu(x) }
    <domain: "com.microsoft", opset_import: ["" : 18]>
    Gelu (x) => (y) { y = Relu(x) }"""
    assert op_types(optimized(parse(text))) == ["Gelu"]


@pytest.mark.parametrize("stale", ["1,2", "-1,2"])
def test_a_stale_output_size_is_corrected_once_the_checker_can_see_it(stale):
    text = f"""main (float[3,2] x, bool c) => (float[{stale}] y) {{
        sizes = Shape(x)
        t = Reshape(x, sizes)
        y = If(c) <then_branch = a () => (float[{stale}] p) {{ p = Abs(t) }},
                   else_branch = b () => (float[{stale}] q) {{ q = Neg(t) }}>
    }}"""
    assert session(optimized(parse(text))).get_outputs()[0].shape == [3, 2]
