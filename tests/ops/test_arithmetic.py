"""The count of a product is checked by running it: on ones, the elements of the result add up to its multiply-adds."""

import numpy as np
import pytest
from support import parse, run

from onnxwright import GraphBuilder
from onnxwright.dim import evaluate
from onnxwright.ops.arithmetic import operations

SIZES = {"n": 3, "t": 5}


def count(inputs, body, opset=18):
    model = parse(
        f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> g ({inputs}) => (y) {{ {body} }}'
    )
    builder = GraphBuilder(model)
    builder.refresh_shapes()
    feeds = {v.name: np.ones([evaluate(size, SIZES) for size in v.shape], np.float32) for v in builder.graph.inputs}
    return operations(builder.graph.outputs[0].producer), model, feeds


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[n,t,4] a, float[4,6] b", "y = MatMul(a, b)"),
        ("float[4] a, float[n,4,6] b", "y = MatMul(a, b)"),
        ("float[n,1,t,4] a, float[2,4,7] b", "y = MatMul(a, b)"),
        ("float[4,n] a, float[6,4] b", "y = Gemm<transA=1, transB=1>(a, b)"),
        ("float[4,n,t] a, float[n,4,6] b", "y = com.microsoft.FusedMatMul<transA=1, transBatchA=1>(a, b)"),
        ("float[n,4,9,t] a, float[6,2,3,2] b", "y = Conv<group=2, strides=[2,1]>(a, b)"),
        ("float[n,4,t] a, float[4,3,5] b", "y = ConvTranspose<group=2, strides=[2]>(a, b)"),
        ("float[n,2,t,4] a, float[1,2,4,7] b", 'y = Einsum<equation="...ij, ...jk -> ...ik">(a, b)'),
        ("float[n,4] a, float[t,4] b", 'y = Einsum<equation="ij,kj">(a, b)'),
    ],
)
def test_products_are_counted_exactly(inputs, body):
    formula, model, feeds = count(inputs, body)
    assert evaluate(formula, SIZES) == 2 * run(model, feeds)[0].sum()


@pytest.mark.parametrize(
    ("inputs", "body", "formula"),
    [
        ("float[n,1] a, float[4] b", "y = Add(a, b)", "4*n"),
        ("float[n,4] a", "y = ReduceSum(a)", "4*n"),
        ("float[n,2,8] a", "y = MaxPool<kernel_shape=[3]>(a)", "36*n"),
        ("float[n,4] a", "y = Transpose(a)", "0"),
        ("float[t,n,3] a, float[1,8,3] w, float[1,8,2] r", "y = LSTM<hidden_size=2>(a, w, r)", "80*n*t"),
        ("float[1,4,n,8] q, float[1,2,t,8] k, float[1,2,t,6] v", "y = Attention(q, k, v)", "112*n*t"),
    ],
)
def test_other_operators(inputs, body, formula):
    assert str(count(inputs, body, opset=23)[0]) == formula
