"""Random graphs of linear operators, layout changes and affine steps. Every size is 2 or 4, so a wrong axis fits."""

import random

import numpy as np
import pytest
from notation import build

from onnxwright import optimize
from onnxwright.testing import check_same_outputs
from onnxwright.verify.runtime import open_session

CONSTANT_SHAPES = ["", "1", "4", "4,1", "4,1,1", "4,1,1", "1,4,1,1", "4,1,1,1"]
AFFINE_OPS = [
    *("Mul({x}, {c})", "Mul({c}, {x})", "Div({x}, {p})", "Add({x}, {c})", "Sub({x}, {c})", "Sub({c}, {x})"),
    *("Neg({x})", "Mul({x}, {p})", "BatchNormalization({x}, {v}, {v}, {v}, {positive})"),
]
OTHERS = [
    "Conv({x}, {dense}, pads=[1, 1, 1, 1])",
    "Conv({x}, {point}, {v})",
    "Conv({x}, {grouped}, {v}, group=2)",
    "ConvTranspose({x}, {grouped}, group=2)",
    "ConvTranspose({x}, {point}, {v})",
    "MatMul({x}, {matrix})",
    "MatMul({matrix}, {x})",
    "Reshape(Gemm(Reshape({x}, [64, 4]), {matrix}, {v}, alpha=0.5, beta=2.0, transB={flag}), [4, 4, 4, 4])",
    "Reshape(MatMul(Reshape({x}, [16, 16]), {wide}), [4, 4, 4, 4])",
    "Transpose({x}, perm={perm})",
    "Concat(*Split({x}, split=[2, 2], axis={axis}, outputs=2)[::-1], axis={axis})",
    "Mul(*Split(Concat({x}, {z}, axis={axis}), split=[4, 4], axis={axis}, outputs=2))",
    "Slice(Concat({x}, {z}, axis={axis}), [1], [5], [{axis}])",
    "Gather({x}, [1, 0, 3, 3], axis={axis})",
    "LayerNormalization({x}, {v}, epsilon=0.1)",
    "InstanceNormalization({x}, {v}, {v}, epsilon=0.1)",
    "AveragePool({x}, kernel_shape=[3, 3], pads=[1, 1, 1, 1])",
    "MaxPool({x}, kernel_shape=[3, 3], pads=[1, 1, 1, 1])",
    *("Relu({x})", "Add({x}, {z})", "Sub({z}, {x})", "Mul({x}, {z})", "MatMul({z}, {x})"),
]
WEIGHTS = {"v": "4", "dense": "4,4,3,3", "point": "4,4,1,1", "grouped": "4,2,1,1", "matrix": "4,4", "wide": "16,16"}


def random_graph(seed):
    rng, lines, values = random.Random(seed), ["x: T[4,4,4,4]"], ["x"]

    class Operands(dict):
        def __missing__(self, kind):
            name, shape = f"c{len(lines)}", {**WEIGHTS, "positive": "4"}.get(kind) or rng.choice(CONSTANT_SHAPES)
            lines.append(f"{name}: const{'+' * kind.startswith('p')} T[{shape}]")
            return name

    for index in range(8):
        operands = Operands(x=values[-1], z=rng.choice(values[-3:]), axis=rng.randrange(4), flag=rng.randrange(2))
        operands["perm"] = rng.sample(range(4), 4)
        call = rng.choice(rng.choice([AFFINE_OPS, OTHERS])).format_map(operands)
        values.append("y" if index == 7 else f"t{index}")
        lines.append(f"{values[-1]} = {call}")
    return build("\n".join(lines))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_keep_their_results(first):
    folds = 0
    for seed in range(first, first + 50):
        source = random_graph(seed)
        result = optimize(source)
        check_same_outputs(source, result.to_onnx())
        assert optimize(result.to_onnx()).rewrites == [], seed
        folds += sum(record.pattern_name.startswith("FoldAffine") for record in result.rewrites)
    assert folds > 25


@pytest.mark.parametrize(
    "formula",
    [
        "Max(x, 0)",
        "Min(Max(x, -1), 2)",
        "Relu(Clip(x, -1))",
        "Div(Mul(x, Clip(Add(x, 3), 0, 6)), 6)",
        "Div(Clip(Add(x, 3), 0, 6), 6)",
        "Max(x, Mul(x, 0.25))",
        "Add(Relu(x), Mul(Relu(Neg(x)), [-0.25, 0.5]))",
        "Add(Relu(x), Mul(Relu(Neg(x)), [0, 0.5]))",
        "Where(Greater(x, 0), x, Mul(x, 0))",
        "Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1)), 0.5)",
        "Mul(Add(Mul(x, 2), 1), 0)",
        "Mul(Reciprocal(x), x)",
    ],
)
def test_infinities_and_nan_come_out_as_before(formula):
    source = build(f"x: T[n,2]\ny = {formula}", 20)
    result = optimize(source)
    assert result.rewrites
    x = np.repeat(np.float32([np.inf, -np.inf, np.nan, 0, 1, -1] * 3), 2).reshape(-1, 2)
    want, got = (open_session(model, threads=1).run(None, {"x": x})[0] for model in (source, result.to_onnx()))
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "Reciprocal(Add(x, 0))",
        "Reciprocal(Where(Not(Less(x, 1)), Abs(x), x))",
        "Log(Softmax(x))",
        "MatMul(MatMul(x, float([[1, 2], [3, 4]])), float([[1, -1], [-1, 2]]))",
    ],
)
def test_no_infinity_appears_or_goes(formula, exact):
    source = build(f"x: T[n,2]\ny = {formula}")
    x = np.float32([[np.inf, 1], [0.0, -0.0], [200, 0]])
    models = source, optimize(source, exact=exact).to_onnx()
    want, got = (open_session(model, threads=1).run(None, {"x": x})[0] for model in models)
    np.testing.assert_allclose(got, want, rtol=1e-5)
