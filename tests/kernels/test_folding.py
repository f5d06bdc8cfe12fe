"""Whatever is folded has the value that onnxruntime would compute."""

import subprocess
import sys

import numpy as np
import pytest
from kernels.kernel_support import assert_agree, by_folding, by_runtime, i64, noise, tensors
from onnx import TensorProto

from onnxwright.ir import NO_ATTRIBUTES, UNKNOWN, MemoryTensor, elem_type_of, tensor_type
from onnxwright.ops.folding import FOLDABLE, fold, is_random
from onnxwright.ops.recipes import Recipe
from onnxwright.ops.schemas import find_schema
from onnxwright.ops.traits import ELEMENTWISE, REDUCTIONS

DTYPES = (np.float32, np.float16, np.float64, np.int64, np.int32, np.int8, np.uint8, bool)
f32 = np.float32


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 300, -300], dtype)
    if dtype is bool:
        return np.array([False, True])
    return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1, 2, 7], dtype)


def case(*inputs, **options):
    return inputs, options


def elementwise_cases(op, dtype):
    x, odd = noise(2, 3, dtype=dtype), awkward(dtype)
    if op in ("Cast", "CastLike"):
        for data in (x, np.abs(x), odd, x[0, 0]):
            for to in DTYPES:
                yield case(data, to=elem_type_of(to)) if op == "Cast" else case(data, np.zeros(1, to))
    elif op == "Where":
        yield case(noise(3, dtype=bool), x, x[0, 0])
        yield from (case(np.full(len(odd), pick), odd, odd[::-1]) for pick in (False, True))
    elif op == "Clip":
        for data in (x, odd):
            yield from (case(data), case(data, x[0, 0]), case(data, None, x[0, 0]), case(data, x.max(), x.min()))
            yield from (case(data, opset=9, min=0.25), case(data, opset=9, min=-1.0, max=0.5))
    elif len(find_schema(op, 22).inputs) == 1 and op not in ("Max", "Mean", "Min", "Sum"):
        yield from (case(data, opset=22) for data in (x, x[0, 0], x[:0], odd, odd[1:], odd[3:]))
    else:
        y = noise(3, dtype=dtype, seed=1)
        y[y == 0] = 1
        variants = {"BitShift": [{"direction": "LEFT"}, {"direction": "RIGHT"}], "Mod": [{"fmod": 0}, {"fmod": 1}]}
        grid = np.repeat(odd[:, None], len(odd), 1)
        for pair in ((x, y), (x[0, 0], y[0]), (x[:0], y), (x, np.array(2, dtype)), (grid, odd), (grid, odd[2:3])):
            yield from (case(*pair, **attrs) for attrs in variants.get(op, [{}]))


def reduction_cases(op, dtype):
    for x in (noise(2, 1, 3, dtype=dtype), noise(2, 0, 3, dtype=dtype), awkward(dtype)[None], awkward(dtype)[None, 1:]):
        yield from (case(x), case(x, i64(-1), keepdims=0), case(x, i64(), noop_with_empty_axes=1))
        yield case(x, opset=11, axes=(0, 1))
    yield case(noise(dtype=dtype))
    yield case(noise(0, dtype=dtype), keepdims=0)


def other_cases(dtype):
    x, m, odd, one = noise(2, 3, 4, dtype=dtype), noise(3, 4, dtype=dtype), awkward(dtype), np.ones((), dtype)
    search = [case(x, axis=1), case(x[:, :1].repeat(2, 1), axis=-2, keepdims=0, select_last_index=1), case(odd)]
    softmax = [case(x), case(x, opset=11), case(x, axis=0), case(x[:0]), case(odd)]
    places = i64(0, -1).reshape(1, 2)
    return {
        "ArgMax": search,
        "ArgMin": search,
        "Compress": [case(x, np.array([True, False]), axis=1), case(x, np.array([False, True, True]))],
        "Concat": [case(x, x[:, :0], x[:, :1], axis=-2)],
        "ConstantOfShape": [case(i64(2, 0)), case(i64(), value=one[None]), case(i64(2, 3), value=one[None])],
        "CumSum": [case(x, np.int64(-2), exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)],
        "DepthToSpace": [case(noise(1, 8, 2, 3, dtype=dtype), blocksize=2, mode=mode) for mode in ("DCR", "CRD")],
        "Dropout": [case(x, opset=10), case(x, f32(0.5), np.False_, outputs=2), case(x, opset=10, outputs=2)],
        "Einsum": [case(x, m, equation="...ij, kj"), case(x, equation="bij->jb"), case(m[:, :3], equation="ii->i")],
        "Expand": [case(m, i64(2, 1, 1)), case(one, i64(0, 2)), case(one, i64())],
        "EyeLike": [case(m, k=1), case(m, k=-5, dtype=TensorProto.INT64)],
        "Flatten": [case(x, axis=axis) for axis in (-1, 0, 3)] + [case(x[:0])],
        "Gather": [case(x, places, axis=-1), case(odd, np.int32(1)), case(x, i64())],
        "GatherElements": [case(m, places), case(m, places, axis=-1)],
        "GatherND": [case(x, places), case(x, places.T, batch_dims=1), case(m, i64(1, 2))],
        "Gemm": [case(m, m, one, transB=1, alpha=0.5, beta=2.0), case(m, m, transA=1), case(m[:, :0], m[:0], one)],
        "Hardmax": softmax,
        "Identity": [case(odd)],
        "LogSoftmax": softmax,
        "MatMul": [case(x, m.T), case(m[0], m[0]), case(m[:, 0], x), case(x, m[0]), case(m[:, :0], m[:0])],
        "NonZero": [case(x), case(odd), case(one), case(x[:0])],
        "OneHot": [case(i64(0, -1, 5), np.int64(3), odd[-2:], axis=axis, opset=v) for axis in (0, -1) for v in (9, 11)],
        "Pad": [case(m, i64(1, 2, 0, 1), mode=mode, opset=19) for mode in ("constant", "edge", "reflect", "wrap")]
        + [case(m, i64(-1, 2), one, i64(-1)), case(m, opset=9, pads=(1, 0, 0, 1), value=2.0)],
        "Range": [
            case(*np.array(bounds).astype(dtype)) for bounds in ((1, 9, 3), (9, 1, 2), (0.1, 70, 1.1), (5, 0, -2))
        ],
        "Reshape": [case(x, i64(0, -1)), case(x[:0], i64(4, 0), allowzero=1), case(one[None], i64())],
        "Scatter": [case(m, places, m[:1, :2], opset=9, axis=1)],
        "ScatterElements": [case(m, places, m[1:2, :2], reduction=how) for how in ("none", "add", "mul", "max", "min")],
        "ScatterND": [case(x, places, m[:1]), case(m, i64(1, 1)[:, None], m[:2], reduction="add")],
        "Shape": [case(x), case(x, start=-2, end=9), case(one)],
        "Size": [case(x), case(one)],
        "Slice": [
            case(odd, i64(start), i64(end), i64(-1), i64(step))
            for start in (-99, 1, 99)
            for end in (-(2**63), -1, 2**63 - 1)
            for step in (-1, 2)
            if dtype is f32
        ]
        + [case(x, opset=9, starts=(1,), ends=(9,))],
        "Softmax": softmax,
        "SpaceToDepth": [case(noise(1, 2, 4, 6, dtype=dtype), blocksize=2)],
        "Split": [
            case(x, i64(0, 3), axis=1, outputs=2),
            case(x, axis=1, num_outputs=2, outputs=2),
            case(x, opset=11, axis=-1, split=(1, 3), outputs=2),
        ],
        "Squeeze": [case(x[:1]), case(x[:1], i64(-3)), case(x[:1], opset=11, axes=(0,)), case(x[:1], i64())],
        "Tile": [case(m, i64(2, 1)), case(m, i64(0, 2))],
        "TopK": [case(x.round() if dtype is f32 else x, i64(2), largest=big, outputs=2) for big in (0, 1)]
        + [case(x, opset=9, k=1, axis=1, outputs=2), case(odd, i64(2), outputs=2)],
        "Transpose": [case(x), case(x, perm=(1, 2, 0)), case(one)],
        "Trilu": [case(x), case(x, np.int64(-1), upper=0), case(m, np.int64(99))],
        "Unsqueeze": [case(m, i64(-1, 0)), case(one, i64(-1)), case(m, opset=9, axes=(1,))],
    }


def cases_of(op, dtype):
    if op in ELEMENTWISE:
        return elementwise_cases(op, dtype)
    return reduction_cases(op, dtype) if op in REDUCTIONS else other_cases(dtype)[op]


@pytest.mark.parametrize("op", sorted(FOLDABLE))
def test_folded_values_are_those_of_onnxruntime(op):
    compared = 0
    for inputs, options in (found for dtype in DTYPES for found in cases_of(op, dtype)):
        folded = by_folding(op, inputs, **options)
        if folded is None:
            continue
        try:
            expected = by_runtime(op, inputs, **options)
        except Exception:  # it has no kernel for this type
            continue
        exact = by_folding(op, inputs, exact=True, **options) is not None
        assert_agree([tensor.array() for tensor in folded], expected, exact, f"{inputs} {options}")
        compared += 1
    assert compared


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Div", (i64(1), i64(0)), {}),
        ("Div", (i64(-(2**63)), i64(-1)), {}),
        ("Mod", (i64(1), i64(0)), {}),
        ("Pow", (i64(2), i64(-1)), {}),
        ("Gather", (noise(3), i64(3)), {}),
        ("Gather", (noise(300, 300), i64(-301)), {}),
        ("Cast", (f32(np.nan),), {"to": TensorProto.INT64}),
        ("Cast", (f32(2**31),), {"to": TensorProto.INT32}),
        ("Cast", (np.full(9999, -1, f32),), {"to": TensorProto.UINT8}),
        ("Cast", (f32(1),), {"to": TensorProto.STRING}),
        ("ScatterND", (noise(3), i64(1, -2)[:, None], noise(2)), {}),
        ("Reshape", (noise(300, 300), i64(7, -1)), {}),
        ("Add", (noise(300, 300), noise(7)), {}),
        ("Add", (noise(3), i64(1)), {}),
        ("Add", (noise(3), None), {}),
        ("Add", (noise(3), noise(3)), {"broadcast": 1}),
        ("Add", (noise(3), noise(3)), {"opset": 6}),
        ("Concat", (noise(300, 300), noise(300, 7)), {"axis": 0}),
        ("MatMul", (noise(300, 300), noise(1, 300)), {}),
        ("Range", (np.int64(0), np.int64(2**50), np.int64(1)), {}),
        ("Range", (f32(0), f32(1), f32(0)), {}),
        ("RandomNormalLike", (noise(3),), {"seed": 1.0}),
        ("Dropout", (noise(3), f32(0.5), np.True_), {}),
        ("DequantizeLinear", (np.int8(1), f32(1)), {}),
        ("QuantizeLinear", (f32(1), f32(1)), {}),
        ("custom::Relu", (noise(3),), {}),
        ("Exp", (noise(3),), {"exact": True}),
        ("MatMul", (noise(3), noise(3)), {"exact": True}),
        ("Add", (np.float16(1), np.float16(1)), {"exact": True}),
    ],
)
def test_what_is_unsafe_is_left_alone(op, inputs, options):
    assert by_folding(op, inputs, **options) is None


def test_exact_folds_what_does_not_depend_on_the_runtime():
    assert by_folding("Div", (noise(3), noise(3)), exact=True)
    assert by_folding("ReduceProd", (i64(2, 3),), exact=True)


def test_a_result_that_contradicts_inference_is_dropped():
    assert fold("Neg", NO_ATTRIBUTES, 18, tensors([noise(3)]), [tensor_type(TensorProto.FLOAT, (3,))])
    assert fold("Neg", NO_ATTRIBUTES, 18, tensors([noise(3)]), [tensor_type(TensorProto.FLOAT, (4,))]) is None


def test_only_modest_results_are_computed_at_once():
    assert type(by_folding("ConstantOfShape", [i64(64)])[0]) is MemoryTensor
    assert type(by_folding("ConstantOfShape", [i64(2**20, 2**20)])[0]) is Recipe
    assert fold("Identity", NO_ATTRIBUTES, 18, tensors([np.array(["a"], object)]), [UNKNOWN])[0].array() == "a"


def test_dropout_is_random_unless_it_is_known_not_to_train():
    assert is_random("RandomUniform")
    assert not is_random("Dropout", [None, None])
    assert not is_random("Dropout", tensors([None, None, False]))
    assert is_random("Dropout", tensors([None, None, True]))
    assert is_random("Dropout", [None, None, None])


def test_folding_imports_nothing_heavy():
    code = (
        "import sys, onnxwright.ops.folding as f, onnxwright.ir as ir\n"
        "for op in f.FOLDABLE | {'Conv', 'Det'}: f.fold(op, ir.NO_ATTRIBUTES, 18, [], [ir.UNKNOWN])\n"
        "assert 'onnx.reference' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
