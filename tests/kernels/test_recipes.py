"""Recipes give, in blocks, what their kernels give at once."""

import random
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from kernels.kernel_support import by_kernel, i64, noise, our_attributes, tensors
from onnx import TensorProto

from onnxwright.errors import BuildError, LimitError
from onnxwright.ir import MemoryTensor, Tensor
from onnxwright.ir.tensor import encode
from onnxwright.ops.recipes import Recipe, blocks, same_contents, sample_key
from onnxwright.ops.recipes import recipe as recipes


class Stored(Tensor):
    """Like a tensor in a file: each read makes a copy, and is counted."""

    def __init__(self, array):
        super().__init__(MemoryTensor.of(array).elem_type, array.shape)
        self.contents, self.bytes_read = array, 0

    def array(self):
        self.bytes_read += self.nbytes
        return self.contents.copy()

    def rows(self, start, stop, under=()):
        self.bytes_read += self.contents[under][start:stop].nbytes
        return self.contents[under][start:stop].copy()


def recipe(op, *inputs, **attrs):
    inputs = [x if isinstance(x, Tensor) else tensors([x])[0] for x in inputs]
    return Recipe(op, our_attributes(attrs), 19, inputs)


@pytest.fixture
def tiny_blocks(monkeypatch):
    for name, size in (("PIECE_BYTES", 48), ("BLOCK_BYTES", 160), ("PASS_BYTES", 400)):
        monkeypatch.setattr(blocks, name, size)
    monkeypatch.setattr(recipes, "MODEST_BYTES", 8)


def random_step(rng, x):
    """An operator, its inputs after `x`, and its attributes."""
    rank, axis = x.ndim, rng.randrange(x.ndim)
    size, order = x.shape[axis], rng.sample(range(rank), rank)

    def like(*shape):
        return noise(*shape, dtype=int).astype(x.dtype)

    factors, left = [], x.size
    for _ in range(rng.randrange(4)):
        factors.append(rng.choice([n for n in range(1, 7) if left % n == 0]))
        left //= factors[-1]
    labels, mode = "abcdefghij"[:rank], rng.choice(["constant", "edge", "reflect", "wrap"])
    return rng.choice([
        ("Transpose", (), {"perm": tuple(order)}),
        ("Transpose", (), {}),
        ("Reshape", (i64(*rng.sample([*factors, left], len(factors) + 1)),), {"allowzero": 1}),
        ("Unsqueeze", (i64(axis),), {}),
        ("Sub", (like(*[rng.choice([1, n]) for n in x.shape[axis:]]),), {}),
        ("Expand", (i64(2, *[n if n != 1 else 3 for n in x.shape]),), {}),
        ("Concat", (like(*x.shape[:axis], rng.randrange(4), *x.shape[axis + 1 :]),), {"axis": axis - rank}),
        ("Slice", (i64(1), i64(99), i64(axis), i64(rng.choice([1, 2]))), {}),
        ("Slice", (i64(*[-1] * rank), i64(*[-99] * rank), i64(*order), i64(*rng.choices([-1, -2], k=rank))), {}),
        ("Gather", (noise(*[2, 3][: rng.randrange(3)], dtype=int) % size - rng.choice([0, size]),), {"axis": axis}),
        ("Pad", (i64(*rng.choices([0, 0, 1, 2], k=2 * rank)), like()), {"mode": mode}),
        ("Pad", (i64(-1, 2), None, i64(axis)), {}),
        ("Tile", (i64(*rng.choices([1, 1, 2], k=rank)),), {}),
        ("MatMul", (like(*rng.choice([(x.shape[-1],), (x.shape[-1], 3), (1, 1, x.shape[-1], 2)])),), {}),
        ("Einsum", (like(size, 2),), {"equation": f"{labels},{labels[axis]}z->z{labels[:axis]}"}),
        ("Einsum", (like(x.shape[-1]),), {"equation": "...a,a"}),
        ("ReduceSum", (i64(*order[:2]),), {"keepdims": rng.randrange(2)}),
        (rng.choice(["ReduceMax", "ReduceMin"]), (i64(*order[: rng.randrange(3)]),), {"keepdims": rng.randrange(2)}),
        ("Cast", (), {"to": rng.choice([TensorProto.DOUBLE, TensorProto.INT64])}),
        ("CumSum", (np.int64(axis),), {}),
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(10))
def test_random_chains(tiny_blocks, seed):
    rng = random.Random(seed)
    for _ in range(25):
        shape = rng.choices([1, 2, 3, 4, 6], k=rng.randint(1, 3))
        expected = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)  # whole numbers, so sums are exact
        tensor, steps = Stored(expected), [shape]
        while len(steps) < 5 and 0 < expected.size < 400 and 0 < expected.ndim < 6 and abs(expected).max() < 1e4:
            steps.append(random_step(rng, expected))
            op, inputs, attrs = steps[-1]
            (expected,) = by_kernel(op, (expected, *inputs), 19, **attrs)
            tensor = recipe(op, tensor, *[x if x is None else Stored(np.asarray(x)) for x in inputs], **attrs)
        actual = tensor.array()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), steps
        assert np.array_equal(actual, expected), steps
        assert b"".join(tensor.chunks()) == actual.tobytes(), steps
        assert not expected.ndim or np.array_equal(tensor.rows(1, 3), expected[1:3]), steps


def test_each_output_of_a_split(tiny_blocks):
    x = noise(5, 7)
    parts = [Recipe("Split", our_attributes({"axis": 1}), 13, tensors([x, i64(3, 4)]), 2, index) for index in (0, 1)]
    assert np.array_equal(np.hstack([part.array() for part in parts]), x)


def test_packed_elements_are_not_cut_inside_a_byte(tiny_blocks):
    x = (noise(33, 21, dtype=int) % 8).astype(ml_dtypes.int4)
    assert b"".join(recipe("Transpose", Stored(x)).chunks()) == encode(x.T)


def test_memory_is_a_fraction_of_the_weight(monkeypatch):
    monkeypatch.setattr(blocks, "PASS_BYTES", 4 << 20)
    weight = Stored(np.ones((8192, 1024), np.float32))
    result = recipe("Transpose", recipe("Reshape", recipe("Mul", weight, noise(1024)), i64(-1, 32, 32)), perm=(1, 2, 0))
    assert weight.bytes_read == 0
    tracemalloc.start()
    size = sum(map(len, result.chunks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size == weight.nbytes
    assert peak < weight.nbytes / 2
    assert weight.bytes_read <= 8 * weight.nbytes


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("perm", [(0, 1, 2), (0, 2, 1)])
def test_long_rows_are_read_in_parts(tiny_blocks, batch, perm):
    weight, largest = Stored(noise(batch, 60, 4)), []
    weight.rows = lambda *place: largest.append((part := Stored.rows(weight, *place)).nbytes) or part
    result = recipe("Transpose", weight, perm=perm)
    assert b"".join(result.chunks()) == weight.contents.transpose(perm).tobytes()
    assert max(largest) <= blocks.BLOCK_BYTES


def test_flattening_a_transposed_weight_takes_few_passes():
    weight = Stored(noise(2048, 1024))
    flat = recipe("Reshape", recipe("Transpose", weight), i64(-1))
    assert b"".join(flat.chunks()) == weight.contents.T.tobytes()
    assert weight.bytes_read == weight.nbytes


def test_a_shared_input_is_read_once_and_depth_is_bounded():
    tensor = weight = Stored(noise(600, 1024))
    for _ in range(6):
        tensor = recipe("Add", tensor, tensor)
    assert np.array_equal(tensor.array(), weight.contents * 64)
    assert weight.bytes_read == weight.nbytes
    with pytest.raises(LimitError):
        for _ in range(100):
            tensor = recipe("Neg", tensor)


def test_a_recipe_that_would_fail_cannot_be_made():
    with pytest.raises(BuildError, match="Gather"):
        recipe("Gather", Stored(noise(9, 9)), i64(9))


def test_keys():
    weight = Stored(noise(99, 99))
    assert recipe("Mul", weight, np.float32(2)).key() == recipe("Mul", weight, np.float32(2)).key()
    assert recipe("Mul", weight, np.float32(2)).key() != recipe("Mul", weight, np.float32(3)).key()
    assert recipe("Gather", weight, np.int64(4)).key() == MemoryTensor.of(weight.contents[4]).key()


def test_same_contents():
    x = noise(700, 600)
    changed = x.copy()
    changed[5, 5] += 1
    twice = recipe("Transpose", Stored(x.T))
    assert sample_key(twice) == sample_key(Stored(x)) == sample_key(Stored(changed)) != sample_key(Stored(-x))
    assert same_contents(twice, Stored(x))
    assert not same_contents(twice, Stored(changed))
    assert not same_contents(Stored(x * 0), Stored(np.zeros_like(x)))  # negative zeros
    assert not same_contents(Stored(x), Stored(x.reshape(600, 700)))
