"""Random chains and branching regions against onnxruntime. `ONNXWRIGHT_LAYOUT_GRAPHS=20000` makes it a long run."""

import os
from contextlib import suppress
from math import prod

import numpy as np
import pytest
from onnx import TensorProto

from onnxwright import GraphBuilder, GraphOptimizer, OnnxwrightError, optimize, replay
from onnxwright.dim import evaluate
from onnxwright.ir import dtype_of
from onnxwright.ops.shuffles import moves_data
from onnxwright.rules import rules_in, transposes
from onnxwright.rules.layout import choosing, named
from onnxwright.rules.layout.choosing import ChooseAxisOrder
from onnxwright.testing import check_same_outputs

COUNT = int(os.environ.get("ONNXWRIGHT_LAYOUT_GRAPHS", "300"))
BATCHES = 10


class RandomRegion:
    """Works in one order of axes between transposes into it and back, as a converter's output does."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.opset = int(rng.choice([9, 11, 13, 18, 21]))
        self.g = g = GraphBuilder(opsets={"": self.opset})
        sizes = [4] if rng.random() < 0.2 else [1, 2, 3, 4, 6]  # In a cube, only the values show a wrong order.
        shape = [int(size) for size in rng.choice(sizes, rng.integers(2, 5))]
        self.is_static = rng.random() < 0.6
        if not self.is_static:
            shape[rng.integers(len(shape))] = "n"
        self.perm = rng.permutation(len(shape)).tolist()
        self.values = [g.op.Transpose(g.inp(f"x{i}", TensorProto.FLOAT, shape), perm=self.perm) for i in range(2)]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")] + [self.add_binary] * 2
        for _ in range(rng.integers(1, 10)):
            x = self.values[-1] if rng.random() < 0.6 else self.pick(self.values)
            with suppress(OnnxwrightError):
                y = self.pick(steps)(x, g.shape(x), int(rng.integers(len(g.shape(x)))))
                if y and g.shape(y) and prod(size for size in g.shape(y) if isinstance(size, int)) in range(1, 5000):
                    self.values.append(y)
        for x in dict.fromkeys([self.values[-1], self.pick(self.values[-3:])]):
            g.out(self.add_transpose(x, g.shape(x), 0) if rng.random() < 0.85 else x)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def weights(self, shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def spelled(self, axis, shape):
        return axis - len(shape) if self.opset >= 11 and self.rng.random() < 0.3 else axis

    def add_transpose(self, x, shape, axis):
        back = len(shape) == len(self.perm) and self.rng.random() < 0.8
        return self.g.op.Transpose(
            x, perm=(np.argsort(self.perm) if back else self.rng.permutation(len(shape))).tolist()
        )

    def add_unary(self, x, shape, axis):
        return self.g.make_node(self.pick(["Relu", "Tanh", "Neg", "Sigmoid", "Abs", "Sin"]), [x])

    def add_binary(self, x, shape, axis):
        fitting = [
            y for y in self.values if all(1 in (a, b) or a == b for a, b in zip(self.g.shape(y)[::-1], shape[::-1]))
        ]
        return self.g.make_node(self.pick(["Add", "Sub", "Mul", "Max"]), [self.pick(fitting), x])

    def add_operand(self, x, shape, axis):
        sizes = [size if isinstance(size, int) and self.rng.random() < 0.6 else 1 for size in shape[axis:]]
        if self.rng.random() < 0.3:
            return self.g.op.Sub(self.g.inp(f"b{len(self.g.graph.inputs)}", TensorProto.FLOAT, sizes), x)
        return self.g.make_node(self.pick(["Add", "Mul", "PRelu"]), [x, self.weights(sizes)])

    def add_where(self, x, shape, axis):
        return self.g.op.Where(self.g.op.Greater(x, 0.25), x, self.g.op.Neg(x))

    def add_reduction(self, x, shape, axis):
        axes = [self.spelled(a, shape) for a in {axis, int(self.rng.integers(len(shape)))}]
        op = self.pick(["ReduceSum", "ReduceMax", "ReduceSumSquare"])
        # onnxruntime ignores negative axes when it reduces an empty tensor.
        axes = axes if self.is_static else [a % len(shape) for a in axes]
        return self.g.make_node(op, [x], axes=axes, keepdims=int(self.rng.integers(2)))

    def add_along_axis(self, x, shape, axis):
        op = self.g.op
        return self.pick([
            lambda: op.Softmax(x, axis=self.spelled(axis, shape)),
            lambda: op.CumSum(x, np.int32(axis)),
            lambda: op.Concat(x, op.Neg(x), x, axis=self.spelled(axis, shape)),
            lambda: op.Cast(op.ArgMax(x, axis=axis, keepdims=self.pick([0, 1])), to=1) if x in self.values[:2] else x,
        ])()  # fmt: skip

    def add_split(self, x, shape, axis):
        if shape[axis] in (3, 4, 6):
            first, second = self.g.op.Split(x, split=[1, shape[axis] - 1], axis=self.spelled(axis, shape))
            self.values.append(first)
            return second
        return None

    def add_slice(self, x, shape, axis):
        if self.rng.random() < 0.3:
            return self.g.op.Slice(x, starts=[0, -2][: len(shape)], ends=[2, 9][: len(shape)])
        return self.g.op.Slice(x, starts=[-2], ends=[9], axes=[self.spelled(axis, shape)])

    def add_pad(self, x, shape, axis):
        if self.opset >= 18 and self.rng.random() < 0.5:
            return self.g.op.Pad(x, pads=[1, 2], axes=[self.spelled(axis, shape)])
        mode = self.pick(["constant", "edge"]) if self.is_static else "constant"
        return self.g.op.Pad(x, pads=self.rng.integers(0, 2, 2 * len(shape)).tolist(), mode=mode)

    def add_gather(self, x, shape, axis):
        if isinstance(shape[axis], int):
            indices = self.rng.integers(0, shape[axis], self.pick([(), (3,), (2, 3)]))
            return self.g.op.Gather(x, np.asarray(indices), axis=self.spelled(axis, shape))
        return None

    def add_repeat(self, x, shape, axis):
        if self.rng.random() < 0.5:
            return self.g.op.Tile(x, self.rng.integers(1, 3, len(shape)))
        return self.g.op.Expand(x, [3 if size == 1 else 1 for size in shape])

    def add_resize(self, x, shape, axis):
        if self.opset >= 11 and len(shape) == 4 and self.is_static:
            scales = np.float32(self.pick([[1, 1, 2, 1.5], [1, 2, 3, 1]]))
            return self.g.op.Resize(x, np.float32([]), scales, mode=self.pick(["nearest", "linear"]))
        return None

    def add_view(self, x, shape, axis):
        op = self.g.op
        if shape[axis] == 1:
            return op.Squeeze(x, axes=[axis])
        if shape[axis] in (4, 6) and all(isinstance(size, int) for size in shape[axis:]):
            return op.Reshape(x, [*[0] * axis, 2, shape[axis] // 2, *shape[axis + 1 :]])
        if len(shape) > 2 and self.is_static and self.rng.random() < 0.6:
            return op.Reshape(x, [*shape[:axis], -1, *shape[axis + 2 :]])
        return op.Unsqueeze(x, axes=[axis]) if self.rng.random() < 0.7 else op.Flatten(x, axis=axis)

    def add_measure(self, x, shape, axis):
        return self.g.op.Add(x, self.g.op.Cast(self.g.op.Gather(self.g.op.Shape(x), axis), to=TensorProto.FLOAT))

    def add_product(self, x, shape, axis):
        if isinstance(shape[-1], int) and self.is_static:
            return self.g.op.MatMul(x, self.weights([*self.pick([(), shape[:-2]]), shape[-1], 3]))
        return None

    def add_quantization(self, x, shape, axis):
        # Elsewhere a difference in rounding could grow to a whole step.
        if x in self.values[:2] and self.opset >= 13 and isinstance(shape[axis], int):
            scale, zero = abs(self.weights(shape[axis])) / 8 + 0.01, np.zeros(shape[axis], np.int8)
            return self.g.op.DequantizeLinear(
                self.g.op.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis
            )
        return None


def totals(builder):
    """Nodes, transposes, and the bytes that these move."""
    builder.refresh_shapes()
    transposes = [node for node in builder.graph.nodes if node.op == "Transpose"]
    moving = [node.output for node in transposes if moves_data(node.inputs[0].shape, node.attrs["perm"])]
    moved = sum(evaluate(prod(value.shape), {"n": 64}) * dtype_of(value.elem_type).itemsize for value in moving)
    return len(builder.graph.nodes), len(transposes), moved


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_regions(batch):
    turned = 0
    for seed in range(batch, COUNT, BATCHES):
        region = RandomRegion(seed)
        source = region.g.to_onnx()
        try:
            builder = GraphBuilder(source)
            records = GraphOptimizer(builder, rules_in(transposes, named, choosing)).optimize()
            result = builder.to_onnx()
            turned += any(record.pattern_name == "ChooseAxisOrder" for record in records)
            check_same_outputs(source, result, sizes=(0, 1, 5))
            assert replay(source, records).SerializeToString() == result.graph.SerializeToString()
            assert GraphOptimizer(GraphBuilder(result), rules_in(transposes, named, choosing)).optimize() == []

            alone = GraphBuilder(source)
            GraphOptimizer(alone, []).optimize()
            before = totals(alone)
            ChooseAxisOrder().run(alone)
            assert all(new <= old for new, old in zip(totals(alone), before))

            exact = GraphBuilder(source)
            GraphOptimizer(exact, rules_in(transposes, named, choosing), exact=True).optimize()
            check_same_outputs(source, exact.to_onnx(), sizes=(5,), exact=True)

            full = optimize(source).to_onnx()
            check_same_outputs(source, full, sizes=(5,))
            assert optimize(full).rewrites == []
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert turned > COUNT / BATCHES / 5
