"""The operators of quantized and fused models, which only the executor runs, against onnxruntime."""

import numpy as np
import pytest
from kernels.kernel_support import assert_agree, by_folding, by_kernel, by_runtime, noise
from support import parse, run

from onnxwright import GraphBuilder
from onnxwright.plan import build_plan

MS = "com.microsoft::"


def steps(*shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape).astype(dtype)


def scaled(scale, zero, dtype=np.uint8):
    return np.array(scale, np.float32), np.array(zero, dtype)


A, B, Y = scaled(0.021, 120), scaled(0.013, 131), scaled(0.047, 99)
IMAGE, BIAS = steps(2, 4, 6, 6), np.array([900, -4000, 77], np.int32)
BY_COLUMN = scaled([0.002, 0.003, 0.005], [128, 128, 128])
SIGNED = steps(5, 7, dtype=np.int8), *scaled(0.02, -3, np.int8)

QUANTIZED = [
    ("QLinearConv", [IMAGE, *A, steps(3, 4, 3, 3), *BY_COLUMN, *Y, BIAS], {"pads": (1, 0, 1, 0), "strides": (2, 1)}),
    ("QLinearConv", [IMAGE, *A, steps(4, 1, 3, 3), *B, *Y], {"group": 4}),
    ("QLinearMatMul", [steps(2, 5, 7), *A, steps(7, 3), *BY_COLUMN, *Y], {}),
    (MS + "QLinearAdd", [IMAGE, *A, steps(4, 1, 1), *B, *Y], {}),
    (MS + "QLinearAdd", [*SIGNED, *SIGNED, *scaled(0.05, 4, np.int8)], {}),
    (MS + "QLinearMul", [IMAGE, *A, steps(6), *B, *Y], {}),
    (MS + "QLinearWhere", [noise(6, dtype=bool), IMAGE, *A, steps(6), *B, *Y], {}),
    (MS + "QLinearConcat", [*Y, IMAGE, *A, steps(2, 1, 6, 6), *B], {"axis": 1}),
    (MS + "QLinearSigmoid", [IMAGE, *A, *scaled(1 / 256, 0)], {}),
    (MS + "QLinearLeakyRelu", [IMAGE, *A, *Y], {"alpha": 0.25}),
    (MS + "QLinearSoftmax", [IMAGE, *A, *scaled(1 / 256, 0)], {"axis": 1, "opset": 13}),
    (MS + "QLinearSoftmax", [steps(5, 2, 3), *A, *scaled(1 / 256, 0)], {"axis": 1, "opset": 11}),
    (MS + "QLinearGlobalAveragePool", [IMAGE, *A, *B], {"channels_last": 0}),
    (MS + "QLinearGlobalAveragePool", [IMAGE, *A, *B], {"channels_last": 1}),
    (MS + "QLinearAveragePool", [IMAGE, *A, *B], {"kernel_shape": (3, 2), "pads": (1, 0, 1, 0)}),
    (MS + "QLinearAveragePool", [IMAGE, *A, *B], {"kernel_shape": (2, 2), "strides": (2, 2), "channels_last": 1}),
    (MS + "QGemm", [steps(5, 7), *A, steps(3, 7), *BY_COLUMN, BIAS, *Y], {"transB": 1, "alpha": 0.5}),
    (MS + "QuantizeLinear", [noise(3, 4), *A], {}),
]

FLOATING = [
    ("DequantizeLinear", [steps(2, 3), *BY_COLUMN], {"axis": 1}),
    ("QGemm", [steps(7, 5), *A, steps(7, 3), *B], {"transA": 1}),
    ("MatMulIntegerToFloat", [steps(5, 7), steps(7, 3), A[0], BY_COLUMN[0], A[1], BY_COLUMN[1], noise(3)], {}),
    ("DynamicQuantizeMatMul", [noise(2, 5, 7), steps(7, 3), *B, noise(3)], {}),
    ("Gelu", [noise(3, 4)], {}),
    ("BiasGelu", [noise(3, 4), noise(4)], {}),
    ("FastGelu", [noise(3, 4), noise(4)], {}),
    ("QuickGelu", [noise(3, 4)], {}),
    ("FusedMatMul", [noise(2, 4, 3), noise(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [noise(3, 2, 4), noise(5, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("SkipLayerNormalization", [noise(2, 3, 4), noise(2, 3, 4, seed=1), *noise(3, 4)], {}),
]


def through_a_plan(op, inputs, attrs, dtype):
    g = GraphBuilder(opsets={"": 18, "com.microsoft": 1})
    domain, _, op_type = op.rpartition("::")
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    for name, x in feeds.items():
        g.inp(name, x.dtype, None)
    names = [None if x is None else f"x{index}" for index, x in enumerate(inputs)]
    y = g.make_node(op_type, names, domain=domain, attributes=attrs)
    g.out(y, dtype)
    return build_plan(g.to_onnx()).run(feeds), run(g.to_onnx(), feeds)


@pytest.mark.parametrize(("op", "inputs", "attrs"), QUANTIZED, ids=[case[0] for case in QUANTIZED])
def test_quantized_results_differ_at_most_on_a_rounding_boundary(op, inputs, attrs):
    (ours,), (theirs,) = through_a_plan(op, inputs, attrs, np.int8 if inputs[0] is SIGNED[0] else np.uint8)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert len(np.unique(theirs)) > 3
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    assert np.mean(ours != theirs) < 0.05


@pytest.mark.parametrize(("op", "inputs", "attrs"), FLOATING, ids=[case[0] for case in FLOATING])
def test_floating_results(op, inputs, attrs):
    assert_agree(*through_a_plan(MS + op, inputs, attrs, np.float32))
    assert by_folding(MS + op, inputs, **attrs) is None


def test_a_classifier_ends_in_dictionaries():
    x, labels = noise(2, 3), {"classlabels_strings": ("a", "b", "c")}
    assert list(by_kernel("ai.onnx.ml::ZipMap", [x], 1, **labels)) == by_runtime("ai.onnx.ml::ZipMap", [x], **labels)


def test_a_cast_to_four_bits_takes_the_nearest():
    model = parse("g (float[4] x) => (float[4] y) { n = Cast<to=22>(x) y = Cast<to=1>(n) }", 21, 10)
    feeds = {"x": np.array([0.4, 0.6, -2.7, 6.9], np.float32)}
    assert build_plan(model).run(feeds)[0].tolist() == run(model, feeds)[0].tolist() == [0, 1, -3, 7]
