"""The kernels that only the executor uses, against onnxruntime."""

import math
import random

import numpy as np
import pytest
from kernels.kernel_support import assert_agree, by_kernel, by_runtime, i64, noise, our_attributes

from onnxwright.ops.families import convolution
from onnxwright.ops.kernels import bind


def check(op, *inputs, **options):
    label = f"{[getattr(x, 'shape', None) for x in inputs]} {options}"
    assert_agree(by_kernel(op, inputs, **options), by_runtime(op, inputs, **options), label=label)


def random_window(rng):
    rank = rng.choice([1, 2, 2, 3])
    sizes = tuple(rng.choices([1, 2, 3], k=rank))
    attrs = {"kernel_shape": sizes, "strides": tuple(rng.choices([1, 1, 2, 3], k=rank))}
    if rng.random() < 0.2 and all(stride <= size for stride, size in zip(attrs["strides"], sizes)):
        attrs["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attrs["pads"] = tuple(rng.randrange(size) for size in sizes * 2)
        attrs["dilations"] = tuple(rng.choices([1, 1, 2], k=rank))
    return rng.choices([5, 6, 9], k=rank), sizes, attrs


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("buffer", [8, 1 << 17])
def test_convolution(op, buffer, monkeypatch):
    monkeypatch.setattr(convolution, "BUFFER_ELEMENTS", buffer)
    monkeypatch.setattr(convolution, "MIN_COLUMNS", 1)
    rng = random.Random(buffer)
    for _ in range(120):
        lengths, sizes, attrs = random_window(rng)
        group, ins, outs = rng.choice([1, 3]), rng.choice([1, 1, 2, 7]), rng.choice([1, 1, 2])
        x = noise(rng.choice([1, 2]), group * ins, *lengths, dtype=rng.choice([np.float32] * 5 + [np.float16]))
        w = noise(*((group * outs, ins) if op == "Conv" else (group * ins, outs)), *sizes, dtype=x.dtype)
        if op == "Conv" and "pads" in attrs and rng.random() < 0.3:
            attrs["pads"] = tuple(rng.randrange(7) for _ in sizes * 2)
        check(op, x, w, rng.choice([None, noise(group * outs, dtype=x.dtype)]), group=group, **attrs)


@pytest.mark.parametrize("op", ["PRelu", "Erf"])
def test_activations_in_blocks(op):
    x = noise(2, 3, 200, 190).transpose(0, 1, 3, 2)
    for slope in ([0.5, 0.1, 1], [0, -2, 3], [np.inf, 1, 2]):
        check(op, x, *[np.float32(slope).reshape(3, 1, 1)][: op == "PRelu"])


def test_empty_tensors_where_onnx_leaves_the_result_open():
    check("Reshape", noise(0, 5, 6), i64(0, -1, 3), allowzero=1)
    check("ReduceMean", noise(0, 3), i64(0))
    check("Conv", noise(1, 0, 4), noise(2, 0, 1))


def test_infinity_stays_in_its_windows():
    x = noise(1, 2, 6, 6)
    x[0, 0, 0, 0] = np.inf
    check("Conv", x, noise(2, 1, 3, 3), group=2, pads=(1, 1, 1, 1))


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_conv_writes_into_a_slice(axis, group, dtype):
    inputs = noise(2, 4, 5, 6, dtype=dtype), noise(4, 4 // group, 3, 3, dtype=dtype), noise(4, dtype=dtype)
    conv = bind("Conv", our_attributes({"group": group}), 18, 1)
    (alone,) = conv(*inputs)
    joined = np.concatenate([alone * 0, alone * 0], axis)
    conv(*inputs, out=np.split(joined, 2, axis)[1])
    assert_agree([joined], [np.concatenate([alone * 0, alone], axis)])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling(op):
    rng = random.Random(0)
    for _ in range(120):
        lengths, _, attrs = random_window(rng)
        extra = {
            "MaxPool": {"outputs": rng.choice([1, 2]), "storage_order": rng.randrange(2)},
            "AveragePool": {"count_include_pad": rng.randrange(2)},
        }
        ceil_mode = rng.randrange(2) if "pads" in attrs else 0
        check(op, noise(2, 2, *lengths), opset=22, ceil_mode=ceil_mode, **attrs, **extra.get(op, {}))


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrence(op, gates, direction):
    ways = 2 if direction == "bidirectional" else 1
    inputs = [noise(4, 3, 2), noise(ways, gates * 5, 2), noise(ways, gates * 5, 5), noise(ways, gates * 10)]
    more = [np.int32([4, 2, 0]), noise(ways, 3, 5), *([noise(ways, 3, 5, seed=1), noise(ways, 15)] * (op == "LSTM"))]
    options = {"direction": direction, "hidden_size": 5, "outputs": 3 if op == "LSTM" else 2}
    check(op, *inputs[:3], opset=7, **options)
    check(op, *inputs, *more, **options)
    check(op, *inputs, clip=0.5, **options)
    check(op, *inputs, **options, **{"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {}))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode):
    x = noise(1, 2, 5, 6)
    for scales in (np.float32([1, 1, 2, 3]), np.float32([1, 1, 0.6, 1.5]), np.float32([1, 1, 1, 0.5])):
        for places in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
            check("Resize", x, None, scales, mode=mode, coordinate_transformation_mode=places)
            check("Resize", x, None, None, i64(1, 2, 1, 9), mode=mode, coordinate_transformation_mode=places)
        if mode != "cubic":
            check("Resize", x, scales, opset=10, mode=mode)
    if mode != "cubic":
        check("Upsample", x, np.float32([1, 1, 2, 1.5]), opset=9, mode=mode)
        check("Upsample", x, opset=7, scales=(1.0, 1.0, 2.0, 2.0), mode=mode)


def test_integer_products_are_exact_past_the_precision_of_float32():
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, 256, (2, 3, 3001), np.uint8), rng.integers(-128, -100, (3001, 4), np.int8)
    b_zero = np.int8([0, 1, 127, -3])
    (result,) = by_kernel("MatMulInteger", (a, b, np.uint8(1), b_zero))
    assert np.array_equal(result, (a.astype(int) - 1) @ (b.astype(int) - b_zero))


def test_quantization():
    for x in (noise(4, 9), np.zeros(3, np.float32), np.abs(noise(5))):
        check("DynamicQuantizeLinear", x, outputs=3)
    check("QuantizeLinear", noise(2, 3) * 200, np.float32([1, 2, 0.5]), np.int8([0, 3, -9]))
    check("DequantizeLinear", noise(2, 3, dtype=np.int8), np.float32(0.1), np.int8(3), opset=10)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_normalization(dtype):
    x, scale, bias = noise(2, 4, 3, 4, dtype=dtype), noise(4, dtype=dtype), noise(4, dtype=dtype, seed=1)
    check("BatchNormalization", x, scale, bias, bias, scale * scale, opset=9)
    check("InstanceNormalization", x, scale, bias)
    check("LayerNormalization", x, scale, bias, outputs=3)
    check("RMSNormalization", x, scale, opset=23)


def test_erf_is_accurate_to_a_few_bits():
    x = np.concatenate([np.linspace(-9, 9, 100_001), np.geomspace(1e-30, 1e30, 999), [np.inf]]).astype(np.float32)
    np.testing.assert_allclose(by_kernel("Erf", [x])[0], [math.erf(value) for value in x], rtol=6e-7)


def test_a_seeded_node_repeats_its_stream_but_not_its_values():
    first, second = (bind("RandomNormal", our_attributes({"shape": (9,), "seed": 1.0}), 18, 1) for _ in range(2))
    values = first()[0]
    assert np.array_equal(values, second()[0])
    assert not np.array_equal(values, first()[0])
