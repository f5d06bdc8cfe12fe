import onnx
import pytest
from notation import build, render
from support import parse

from onnxwright import Const, Draft, GraphBuilder, GraphOptimizer, Ints, Node, Value, optimize, pattern, replay, require
from onnxwright.errors import PatternError, UsageError
from onnxwright.testing import check_pattern


def rewritten(text, *patterns, opset=18):
    builder = GraphBuilder(build(text, opset))
    GraphOptimizer(builder, patterns).optimize()
    return render(builder.to_onnx())


@pattern("x * Sigmoid(x)")
def mark_swish(op: Draft, x: Value):
    return op.Softplus(x)


@pytest.mark.parametrize("product", ["Mul(x, Sigmoid(x))", "Mul(Sigmoid(x), x)"])
def test_commutative_inputs_match_in_either_order(product):
    assert rewritten(f"x: T[3]\ny = {product}", mark_swish) == "y = Softplus(x)"


def test_the_function_can_turn_down_one_order():
    @pattern("a + b")
    def keep_the_matrix(op: Draft, a: Value, b: Value):
        require(a.rank == 2, "not a matrix")
        return op.Sub(a, b)

    assert rewritten("v: T[3]\nm: T[2,3]\ny = Add(v, m)", keep_the_matrix) == "y = Sub(m, v)"


@pytest.mark.parametrize(
    "graph",
    ["x: T[3]\nz: T[3]\ny = Mul(x, Sigmoid(z))", "x: T[3]\ny1 = Sigmoid(x)\ny2 = Mul(x, y1)"],
    ids=["another value", "an inner output"],
)
def test_near_misses(graph):
    check_pattern(mark_swish, build(graph), fires=False)


def test_an_inner_value_that_a_subgraph_reads_is_shared():
    model = parse("""main (float[3] x, bool c) => (float[3] y, float[3] z) {
        s = Sigmoid(x)
        y = Mul(x, s)
        z = If(c) <then_branch = a () => (float[3] t) { t = Neg(s) }, else_branch = b () => (float[3] e) { e = Abs(x) }>
    }""")
    check_pattern(mark_swish, model, fires=False)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_keywords_resolve_spelling_and_sign(opset):
    seen = []

    @pattern("ReduceSum(x, axes=axes, keepdims=keep)")
    def look(op: Draft, axes: Ints, keep: int):
        seen.append((axes, keep))

    rewritten("x: T[2,3,4]\ny = ReduceSum(x, axes=[-1, 0])", look, opset=opset)
    assert set(seen) == {((2, 0), 1)}


def test_what_the_match_does_not_name_must_be_default():
    @pattern("Gemm(a, b)")
    def as_product(op: Draft, a: Value, b: Value):
        return op.MatMul(a, b)

    inputs = "a: T[2,2]\nb: T[2,2]\n"
    check_pattern(as_product, build(inputs + "y = Gemm(a, b, alpha=1.0)"))
    check_pattern(as_product, *(build(f"{inputs}y = Gemm(a, b, {more})") for more in ("transB=1", "a")), fires=False)


def test_literals_are_exact_and_do_not_raise_the_rank():
    @pattern("x * 0.1")
    def divide(op: Draft, x: Value):
        return op.Div(x, 10)

    check_pattern(divide, build("x: T[n]\ny = Mul(x, 0.1)"), build("x: T[n]\ny = Mul([0.1], x)", type_name="float16"))
    check_pattern(divide, build("x: T[n]\ny = Mul(x, 0.10001)"), build("x: T[n]\ny = Mul(x, [[0.1]])"), fires=False)


def test_alternatives_rest_and_named_nodes():
    @pattern("-(joined := Concat(first, *rest, axis=0)) | Abs(joined := Concat(first, *rest, axis=0))")
    def piecewise(op: Draft, root: Node, joined: Node, first: Value, rest: list[Value]):
        return op.rebuild(joined, *(op.call(root.op, piece) for piece in (first, *rest)))

    graph = "a: T[n]\nb: T[2]\ny = Abs(Concat(a, b, a, axis=0))"
    assert rewritten(graph, piecewise) == "y = Concat(Abs(a), Abs(b), Abs(a), axis=0)"


def test_several_roots():
    @pattern("x @ v, x @ w")
    def one_product(op: Draft, x: Value, v: Const, w: Const):
        return op.Split(op.MatMul(x, op.Concat(v, w, axis=1)), split=[v.shape[1], w.shape[1]], axis=1)

    model = build("x: T[n,3]\nv: const T[3,2]\nw: const T[3,4]\ny1 = Tanh(MatMul(x, v))\ny2 = MatMul(x, w)")
    check_pattern(one_product, model)


def test_one_record_for_a_cast_between_input_and_output():
    model = parse("main (float[2] x) => (float[2] y) { y = Cast<to=1>(x) }")
    builder = GraphBuilder(model)
    optimizer = GraphOptimizer(builder, patterns=["Cast"])
    (record,) = optimizer.optimize()
    assert str(record) == "LocalRewriting(pattern=Cast, graph_path=<root>, matched_nodes=1, added_nodes=1)"
    assert "Cast: 1 match(es) over 1 attempt(s)" in str(optimizer.report).splitlines()
    assert [node.op_type for node in replay(model, [record]).node] == ["Identity"]


def test_report_says_why_a_pattern_did_not_fire():
    @pattern("Relu(Neg(x))")
    def picky(op: Draft, x: Value):
        require(x.rank == 3, "x is no cube")
        return op.Abs(x)

    model = build("x: T[2]\nz: T[2]\ny1 = Relu(Neg(x))\ny2 = Relu(Tanh(x))\ny3 = Neg(z)\ny4 = Relu(y3)")
    optimizer = GraphOptimizer(GraphBuilder(model), [picky])
    optimizer.optimize()
    assert [optimizer.report.why("Picky", name) for name in ("y1", "y2", "y3", "y4")] == [
        "x is no cube",
        "an input does not come from Neg",
        "its root is not Neg",
        "an inner value has another consumer",
    ]
    assert optimizer.report["Picky"].rejections["x is no cube"]
    with pytest.raises(UsageError, match="no node 'y9'"):
        optimizer.report.why("Picky", "y9")


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda op, x, root: 1 / 0, "Faulty raised on Tanh node 'y': ZeroDivisionError"),
        (lambda op, x, root: op.Cast(x, to=onnx.TensorProto.INT32), r"Faulty.*from float\[n,m\] to int32\[n,m\]"),
        (lambda op, x, root: op.Transpose(x), r"Faulty.*to float\[m,n\]"),
        (lambda op, x, root: op.Rellu(x), "Faulty.*did you mean 'Relu'"),
        (lambda op, x, root: "x", "Faulty.*returned 'x'"),
        (lambda op, x, root: op.Neg(root.output), "Faulty.*its own result"),
        (lambda op, x, root: root.output, "Faulty.*replace itself"),
        (lambda op, x, root: op.Tanh(x), "does not end: Faulty"),
        (lambda op, x, root: op.Neg(op.Tanh(op.Neg(x))), "does not end: Faulty"),
    ],
)
def test_a_faulty_pattern_is_named_and_the_graph_stays_valid(replace, message):
    builder = GraphBuilder(build("x: T[n,m]\ny = Tanh(x)"))
    with pytest.raises(PatternError, match=message):
        GraphOptimizer(builder, [pattern("Tanh(x)", name="Faulty")(replace)]).optimize()
    onnx.checker.check_model(builder.to_onnx(), full_check=True)


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("Relu(x", "cannot read"),
        ("Rellu(x)", "did you mean 'Relu'"),
        ("x", "an operator at each root"),
        ("Relu(z)", "does not bind its parameter 'x'"),
        ("Relu(x[0])", "cannot stand there"),
        ("Relu(x), Neg(z)", "further root"),
    ],
)
def test_a_malformed_match_fails_where_it_is_written(match, message):
    with pytest.raises(PatternError, match=message):
        pattern(match)(lambda op, x: x)


def test_check_pattern_finds_a_fault_at_size_zero_and_an_idle_pattern():
    @pattern("Flatten(x)")
    def careless(op: Draft, x: Value):
        return op.Reshape(x, [0, -1])

    with pytest.raises(AssertionError, match=r"does not run on inputs of shapes \{'x': \(0, 2, 3\)"):
        check_pattern(careless, build("x: T[n,2,3]\ny = Flatten(x)"))
    with pytest.raises(AssertionError, match="did not fire"):
        check_pattern(careless, build("x: T[n]\ny = Neg(x)"))
    with pytest.raises(AssertionError, match="differs"):
        check_pattern(mark_swish, build("x: T[n]\ny = Mul(x, Sigmoid(x))"))


def test_patterns_are_chosen_by_name():
    model = build("x: T[2]\ny = Neg(Identity(x))")
    assert optimize(model, skip=["RemoveIdentityNodes"]).rewrites == []
    with pytest.raises(UsageError, match="did you mean 'RemoveIdentityNodes'"):
        optimize(model, skip=["RemoveIdentity"])
    with pytest.raises(UsageError, match="decorator"):
        optimize(model, extra_patterns=[print])
