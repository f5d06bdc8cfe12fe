"""Demand on random graphs, on long chains, and on the last layer of a classifier."""

import numpy as np
import pytest
from fuzzing.cases import selecting_case
from fuzzing.judge import Judge, Tally
from fuzzing.shrinking import shrink
from notation import build
from support import op_types, parse, random_feeds, run

from onnxwright import GraphBuilder, optimize
from onnxwright.testing import check_same_outputs

END = 2**63 - 1


def test_promises_hold_where_a_part_is_read():
    tally, fired = Tally(), 0
    with Judge() as judge:
        for case in map(selecting_case, range(200)):
            tally.add(outcome := judge.examine(case))
            fired += "ComputeOnlyWhatIsRead" in outcome.fired
            if outcome.fault:
                case, outcome = shrink(judge, case, outcome)
                pytest.fail(f"{outcome.fault}: {outcome.detail}\n{case}", pytrace=False)
    assert fired > 30


def _chain(step, count, last="y = Identity(x{i})"):
    body = " ".join(step.format(i=i, j=i + 1) for i in range(count))
    constants = f"int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] end = {{{END}}}"
    return parse(f"g (float[b,s] x0) => (float[?,?] y) <{constants}> {{ {body} {last.format(i=count)} }}")


def test_a_chain_of_slices_is_one_record():
    source = _chain("s{i} = Slice(x{i}, one, end, one) x{j} = Tanh(s{i})", 300)
    result = optimize(source)
    assert len(result.rewrites) < 5
    assert op_types(result.to_onnx()) == ["Slice", *["Tanh"] * 300]
    check_same_outputs(source, result.to_onnx(), (0, 1, 302))


def test_a_deep_network_is_one_record():
    source = _chain("t{i} = Tanh(x{i}) x{j} = Sub(t{i}, x{i})", 3000, "y = Slice(x{i}, zero, one, one)")
    result = optimize(source)
    assert len(result.rewrites) < 5 and op_types(result.to_onnx())[0] == "Slice"


def test_a_selection_that_gains_one_step_in_a_round_comes_to_rest():
    source = _chain("t{i} = Tanh(x{i}) x{j} = Concat<axis=1>(t{i}, x0)", 150, "y = Slice(x{i}, zero, one, one)")
    source.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    check_same_outputs(source, optimize(source).to_onnx())


LAYER = """x: T[n,m,32]
mask: T[n,1,1,m]
g: const T[32]
packed: const T[32,96]
bias: const T[96]
out: const T[32,32]
t = LayerNormalization(x, g)
all = Add(MatMul(t, Mul(packed, 0.1)), bias)
{heads}
p = Softmax(Add(MatMul(q, Transpose(k, perm=[0, 1, 3, 2])), mask), axis=-1)
joined = Reshape(Transpose(MatMul(Where(IsNaN(p), 0.0, p), v), perm=[0, 2, 1, 3]), [0, 0, 32])
y = Gather(Add(x, MatMul(joined, out)), 0, axis=1)"""
HEADS = {
    "side by side": "a, b, c = Split(all, split=[32, 32, 32], axis=2)\n"
    + "\n".join(f"{h} = Transpose(Reshape({p}, [0, 0, 2, 16]), perm=[0, 2, 1, 3])" for h, p in zip("qkv", "abc")),
    "on an axis of 3": "a = Transpose(Reshape(all, [0, 0, 3, 2, 16]), perm=[2, 0, 3, 1, 4])\n"
    "q, k, v = Gather(a, 0), Gather(a, 1), Gather(a, 2)",
    "within each head": "a = Transpose(Reshape(all, [0, 0, 2, 48]), perm=[0, 2, 1, 3])\n"
    "q, k, v = Split(a, split=[16, 16, 16], axis=3)",
}


@pytest.mark.parametrize("heads", HEADS)
def test_a_last_layer_multiplies_no_weight_by_all_tokens(heads):
    source = build(LAYER.format(heads=HEADS[heads]))
    result = optimize(source).to_onnx()
    builder = GraphBuilder(result)
    builder.refresh_shapes()
    products = [node for node in builder.graph.nodes if node.op in ("Gemm", "MatMul") and node.operand(1).const]
    assert len(products) == 4 and not any("m" in map(str, node.output.shape) for node in products)
    assert sum(node.operand(1).const.nbytes for node in products) <= 4 * 33 * 32 * 4
    for node in builder.graph.nodes:  # Some runtimes get a product wrong that broadcasts only some of its batch axes.
        assert node.op != "MatMul" or node.operand(1).shape[:-2] in ((), node.operand().shape[:-2])
    check_same_outputs(source, result)

    feeds = random_feeds(source)
    feeds["x"][0, 2, 5], feeds["mask"][1] = np.nan, -np.inf  # A NaN in a token that is not read, and no key at all.
    np.testing.assert_allclose(run(result, feeds)[0], run(source, feeds)[0], atol=1e-4)
