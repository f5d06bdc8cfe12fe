"""Random chains of operators that move data, on distinct elements, so that any wrong position shows."""

import os
import random

import pytest
from onnx import TensorProto

from onnxwright import GraphBuilder, optimize
from onnxwright.testing import check_same_outputs

CHAINS = int(os.environ.get("ONNXWRIGHT_CHAINS", "150"))
END = 2**63 - 1
BOUNDS = [0, 0, 1, 1, 2, 3, -1, -1, -2, -3, 7, -7, END, END, -END]


class Chain:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.builder = GraphBuilder(opsets={"": self.random.choice([11, 13, 18])})
        self.op = self.builder.op
        sizes = [self.random.choice(["n", "n", "m", 1, 2, 2, 3, 4, 6]) for _ in range(self.random.randint(1, 3))]
        self.values = [self.builder.inp("x", TensorProto.FLOAT, [*sizes, self.random.choice([1, 4, 8, 32, 64])])]

    def shape(self, x):
        return self.builder.value(x).shape

    def grow(self):
        x = self.random.choice(self.values[-1:] * 4 + self.values)
        step = self.random.choice(AFFINE_OPS)
        result = step(self, x, self.random.randrange(len(self.shape(x))))
        if result is not None and 0 < len(self.shape(result)) < 7:
            self.values.append(result)

    def static(self, x, axis):
        size = self.shape(x)[axis]
        return size if isinstance(size, int) else 0

    def spelled(self, x, axis):
        return self.random.choice([axis, axis - len(self.shape(x))])

    def slice(self, x, axis):
        start, end = self.random.choices(BOUNDS, k=2)
        step = self.random.choice([1, 1, 1, 1, 2, -1, -2])
        if self.random.random() < 0.6:
            start, end = self.random.choice([0, 0, 1, -2]), self.random.choice([END, -1, 3])
            start, end = (start, end) if step > 0 else (-1, -END)
        if step < 0 and end == END:
            return None
        return self.op.Slice(x, [start], [end], [self.spelled(x, axis)], [step])

    def computed_slice(self, x, axis):
        end = self.op.Sub(self.op.Gather(self.op.Shape(x), [axis]), self.random.randint(-1, 3))
        return self.op.Slice(x, [self.random.choice([0, 1])], end, [axis])

    def pieces(self, x, axis):
        size = self.static(x, axis)
        cut = self.random.randint(1, max(size - 1, 1))
        if size > 1 and self.random.random() < 0.5:
            parts = list(self.op.Split(x, split=[cut, size - cut], axis=self.spelled(x, axis)))
        else:
            parts = [self.op.Slice(x, [0], [cut], [axis]), self.op.Slice(x, [cut], [END], [axis])]
        self.values += parts
        self.random.shuffle(parts)
        return self.op.Concat(*parts, axis=self.spelled(x, axis))

    def concat(self, x, axis):
        def frame(value):
            return self.shape(value)[:axis], self.shape(value)[axis + 1 :], len(self.shape(value))

        others = [value for value in self.values if frame(value) == frame(x)]
        return self.op.Concat(x, *self.random.choices(others, k=self.random.randint(0, 2)), axis=axis)

    def gather(self, x, axis):
        if size := self.static(x, axis):
            first, second = self.random.randrange(-size, size), self.random.randrange(size)
            indices = self.random.choice([first, [first], [first, second], [[first], [second]], list(range(size))])
            return self.op.Gather(x, indices, axis=self.spelled(x, axis))
        return self.op.Gather(x, self.op.Range(0, self.op.Gather(self.op.Shape(x), axis), 1), axis=axis)

    def transpose(self, x, axis):
        perm = list(range(len(self.shape(x))))
        perm[axis - 1], perm[axis] = perm[axis], perm[axis - 1]
        return self.op.Transpose(x, perm=perm)

    def regroup(self, x, axis):
        tail = self.shape(x)[axis:]
        if not all(isinstance(size, int) and size for size in tail):
            return None
        if len(tail) > 1 and self.random.random() < 0.5:
            return self.op.Reshape(x, [*[0] * axis, tail[0] * tail[1], *tail[2:]])
        return None if tail[0] % 2 else self.op.Reshape(x, [*[0] * axis, 2, tail[0] // 2, *tail[1:]])

    def unit_axis(self, x, axis):
        return (self.op.Squeeze if self.static(x, axis) == 1 else self.op.Unsqueeze)(x, axes=[axis])

    def repeat(self, x, axis):
        x = x if self.static(x, axis) == 1 else self.op.Unsqueeze(x, axes=[axis])
        times = [2 if index == axis else 1 for index in range(len(self.shape(x)))]
        return self.random.choice([self.op.Expand, self.op.Tile])(x, times)

    def pad(self, x, axis):
        pads = [0] * (2 * len(self.shape(x)))
        pads[axis], pads[axis + len(pads) // 2] = self.random.choices([0, 0, 1, 2], k=2)
        return self.op.Pad(x, pads=pads)

    def reduce(self, x, axis):
        return self.op.ReduceSum(x, axes=[axis], keepdims=self.random.randint(0, 1))

    def combine(self, x, axis):
        def fits(value):
            return all(a == b or 1 in (a, b) for a, b in zip(self.shape(x)[::-1], self.shape(value)[::-1]))

        return self.op.Sub(x, self.random.choice([2.0, *filter(fits, self.values)]))


AFFINE_OPS = [
    *(Chain.slice, Chain.slice, Chain.computed_slice, Chain.pieces, Chain.pieces, Chain.concat, Chain.gather),
    *(Chain.transpose, Chain.regroup, Chain.regroup, Chain.unit_axis, Chain.repeat, Chain.pad, Chain.reduce),
    *(Chain.combine, Chain.combine),
]


@pytest.mark.parametrize("seed", range(CHAINS))
def test_chain_keeps_its_results(seed):
    chain = Chain(seed)
    for _ in range(chain.random.randint(2, 8)):
        chain.grow()
    for number, value in enumerate([chain.values[-1], *chain.random.sample(chain.values, seed % 3 // 2)]):
        name = f"y{number}"
        chain.builder.model.claim_name(chain.builder.value(chain.op.Identity(value)), name)
        chain.builder.out(name)
    source = chain.builder.to_onnx()
    result = optimize(source).to_onnx()
    check_same_outputs(source, result, sizes=(0, 1, 2, 5))
    assert optimize(result).rewrites == []
