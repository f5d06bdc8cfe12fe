"""Random nodes, of the kinds that exporters write and that patterns match."""

import numpy as np
import onnx

from onnxwright import OnnxwrightError

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


class Grower:
    """Adds random nodes to a builder. Each `add_` method takes a float value and returns another."""

    def __init__(self, rng, builder, values):
        self.rng, self.g, self.op, self.values = rng, builder, builder.op, values

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        for _ in range(count):
            x = self.values[-1] if self.rng.random() < 0.7 else self.rng.choice(self.values)
            try:
                y = self.rng.choice(steps)(x, self.g.shape(x))
            except (OnnxwrightError, IndexError, ValueError):  # The step does not suit this value or opset.
                continue
            if self.g.shape(y) is not None and len(self.g.shape(y)) <= 6:
                self.values.append(y)

    def axis(self, shape):
        return self.rng.randrange(-len(shape), len(shape))

    def weights(self, shape):
        noise = np.random.default_rng(self.rng.randrange(8)).standard_normal([int(str(size)) for size in shape])
        return np.asarray(self.rng.choice([noise, noise, noise, noise * 0, noise * 0 + 1]), np.float32)

    def operand(self, shape):
        """A constant or another value that broadcasts with this shape, more often than not."""
        others = [
            value for value in self.values if self.g.shape(value) == shape[len(shape) - len(self.g.shape(value)) :]
        ]
        if self.rng.random() < 0.4:
            return self.rng.choice(others if self.rng.random() < 0.8 else self.values)
        if self.rng.random() < 0.5:
            return np.full([1] * self.rng.choice([0, 0, 1, 3]), self.rng.choice([0, 1, -1, 0.5, 2, 3, 6]), np.float32)
        kept = shape[self.rng.randint(0, len(shape)) :]
        return self.weights([size if isinstance(size, int) and self.rng.random() < 0.5 else 1 for size in kept])

    def sizes(self, x, entries):
        """A vector computed as exporters do. An entry is an int, or a tuple of the axes whose sizes multiply."""
        parts = []
        for entry in entries:
            factors = (
                [np.array(entry)] if isinstance(entry, int) else [self.op.Gather(self.op.Shape(x), a) for a in entry]
            )
            parts.append(self.op.Unsqueeze(factors[0] if len(factors) == 1 else self.op.Mul(*factors), axes=[0]))
        return self.op.Concat(*parts, axis=0)

    def add_unary(self, x, shape):
        name = self.rng.choice(["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Erf", "Identity", "LeakyRelu", "Dropout"])
        return self.g.make_node(name, [x])

    def add_arithmetic(self, x, shape):
        operands = self.rng.sample([x, self.operand(shape)], 2)
        return self.g.make_node(self.rng.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"]), operands)

    def add_affine(self, x, shape):
        return self.op.Add(self.op.Mul(x, self.operand(shape)), self.operand(shape))

    def add_division(self, x, shape):
        return self.rng.choice([self.op.Div, self.op.Pow])(x, self.rng.choice([1.0, 2.0, 3.0]))

    def add_clip(self, x, shape):
        return self.op.Clip(x, min=self.rng.choice([None, 0.0, -1.0, 2.0]), max=self.rng.choice([None, 1.0, 6.0, -2.0]))

    def add_casts(self, x, shape):
        return self.op.Cast(self.op.Cast(x, to=self.rng.choice([FLOAT, onnx.TensorProto.DOUBLE])), to=FLOAT)

    def add_where(self, x, shape):
        condition = self.op.Less(self.values[0], self.rng.choice([0.0, 1.0]))
        condition = self.op.Not(condition) if self.rng.random() < 0.5 else condition
        return self.op.Where(condition, *self.rng.sample([x, self.operand(shape)], 2))

    def add_transpose(self, x, shape):
        return self.op.Transpose(x, perm=self.rng.sample(range(len(shape)), len(shape)) or None)

    def add_transposed_step(self, x, shape):
        perm = self.rng.sample(range(len(shape)), len(shape))
        inner = Grower(self.rng, self.g, [*self.values, self.op.Transpose(x, perm=perm or None)])
        inner.grow(self.rng.randint(1, 2))
        return self.op.Transpose(inner.values[-1], perm=np.argsort(perm).tolist() or None)

    def add_unsqueeze(self, x, shape):
        return self.op.Unsqueeze(x, axes=[self.rng.randint(0, len(shape))])

    def add_squeeze(self, x, shape):
        return self.op.Squeeze(x, axes=[self.rng.choice([axis for axis, size in enumerate(shape) if size == 1])])

    def add_flatten(self, x, shape):
        return self.op.Flatten(x, axis=self.rng.randint(0, len(shape)))

    def add_reshape(self, x, shape):
        entries, axis = [(axis,) for axis in range(len(shape))], self.rng.randrange(len(shape))
        if isinstance(shape[axis], int) and shape[axis] % 2 == 0 and self.rng.random() < 0.5:
            entries[axis : axis + 1] = self.rng.sample([2, shape[axis] // 2], 2)
        elif axis and self.rng.random() < 0.7:
            entries[axis - 1 : axis + 1] = [(axis - 1, axis)]
        else:
            self.rng.shuffle(entries)
        if self.rng.random() < 0.3 and 0 not in shape:  # The specification forbids -1 beside 0.
            entries[self.rng.randrange(len(entries))] = -1
        return self.op.Reshape(x, self.sizes(x, entries), allowzero=self.rng.choice([None, None, 1]))

    def add_expand(self, x, shape):
        other = self.rng.choice(self.values)
        target = [self.rng.choice([1, 2]) if size == 1 else self.rng.choice([1, (a,)]) for a, size in enumerate(shape)]
        return self.op.Expand(x, self.op.Shape(other) if self.rng.random() < 0.3 else self.sizes(x, target))

    def add_size(self, x, shape):
        """A size shows in the values, and so does a wrong one that a reader took from a declaration."""
        return self.op.Add(x, self.op.Cast(self.op.Gather(self.op.Shape(x), self.axis(shape)), to=FLOAT))

    def add_tile(self, x, shape):
        return self.op.Tile(x, np.array([self.rng.choice([1, 1, 2]) for _ in shape], np.int64))

    def add_slice(self, x, shape):
        start, end = self.rng.choice([0, 0, 1, -1, -2]), self.rng.choice([1, 2, -1, 4, 2**63 - 1, -(2**63), None])
        ends = self.sizes(x, [(self.axis(shape),)]) if end is None else [end]
        steps = self.rng.choice([None, None, [1], [2], [-1]])
        return self.op.Slice(x, starts=[start], ends=ends, axes=[self.axis(shape)], steps=steps)

    def add_gather(self, x, shape):
        return self.op.Gather(x, self.rng.choice([0, -1, 1, [0], [0, 1], [1, 0], [[0], [0]]]), axis=self.axis(shape))

    def add_concat(self, x, shape):
        alike = [value for value in self.values if self.g.shape(value) == shape]
        return self.op.Concat(x, *self.rng.choices(alike, k=self.rng.randint(0, 2)), axis=self.axis(shape))

    def add_split(self, x, shape):
        axis = self.rng.choice([axis for axis, size in enumerate(shape) if isinstance(size, int) and size > 1])
        cut = self.rng.randrange(1, shape[axis])
        pieces = list(self.op.Split(x, split=[cut, shape[axis] - cut], axis=axis))
        self.values += pieces
        return self.op.Concat(*self.rng.sample(pieces, self.rng.randint(1, 2)), axis=axis)

    def add_pad(self, x, shape):
        pads = [self.rng.choice([0, 0, 1]) * (axis >= min(2, len(shape) - 1)) for axis in [*range(len(shape))] * 2]
        return self.op.Pad(x, pads=pads, value=self.rng.choice([None, None, 0.0, 1.0]))

    def add_reduction(self, x, shape):
        name = self.rng.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        axes = self.rng.sample(range(len(shape)), self.rng.randint(1, min(2, len(shape))))
        return self.g.make_node(name, [x], axes=axes, keepdims=self.rng.randint(0, 1))

    def add_softmax(self, x, shape):
        return self.op.Softmax(x, axis=self.axis(shape))

    def add_product(self, x, shape):
        if len(shape) == 2 and self.rng.random() < 0.5:
            return self.op.Gemm(
                x, self.weights([4, shape[1]]), self.weights([4]), transB=1, beta=self.rng.choice([1, 2])
            )
        return self.op.MatMul(x, self.weights([shape[-1], self.rng.choice([1, 2, 4])]))

    def add_convolution(self, x, shape):
        kernel, pads = [self.rng.choice([1, 2])] * (len(shape) - 2), [self.rng.choice([0, 1])] * (2 * len(shape) - 4)
        group = self.rng.choice([1, shape[1]])
        w = self.weights([2 * group, shape[1] // group if isinstance(group, int) and group else 1, *kernel])
        bias = self.rng.choice([None, self.weights(w.shape[:1])])
        return self.op.Conv(x, w, bias, group=int(str(group)), pads=pads or pads[0])

    def add_batch_normalization(self, x, shape):
        return self.op.BatchNormalization(
            x, *(self.weights([shape[1]]) for _ in range(3)), abs(self.weights([shape[1]])) + 1
        )

    def add_layer_normalization(self, x, shape):
        centred = self.op.Sub(x, self.op.ReduceMean(x, axes=[-1])) if self.rng.random() < 0.5 else x
        variance = self.op.ReduceMean(self.op.Pow(centred, 2.0), axes=[-1])
        return self.op.Mul(self.op.Div(centred, self.op.Sqrt(self.op.Add(variance, 1e-5))), self.weights(shape[-1:]))

    def add_resize(self, x, shape):
        scales = np.float32([1, 1, *(self.rng.choice([1, 2, 2, 0.5, 1.5]) for _ in shape[2:])])[: len(shape)]
        region = [] if self.g.model.opset < 11 else [np.float32([])]
        return self.op.Resize(x, *region, scales, mode=self.rng.choice(["nearest", "nearest", "linear"]))

    def add_pool(self, x, shape):
        return self.g.make_node(self.rng.choice(["MaxPool", "AveragePool"]), [x], kernel_shape=[2] * (len(shape) - 2))

    def add_branch(self, x, shape):
        size = self.op.Gather(self.op.Shape(x), self.axis(shape))
        flag = self.op.Less(self.op.ReduceSum(self.values[0], keepdims=0), 0.0)
        bodies = []
        for _ in range(2):
            inner = Grower(self.rng, self.g.subgraph(), [*self.values, x])
            inner.grow(self.rng.randint(0, 3))
            inner.g.out([value for value in inner.values if inner.g.shape(value) == shape][-1])
            bodies.append(inner.g)
        condition = self.rng.choice([flag, flag, np.array(True), self.op.Equal(size, self.rng.choice([1, 2]))])
        return self.op.If(condition, then_branch=bodies[0], else_branch=bodies[1])

    def add_loop(self, x, shape):
        body = self.g.subgraph()
        stem = f"loop{len(self.values)}_{self.rng.randrange(1000)}"
        body.inp(f"{stem}_turn", INT64, [])
        body.out(body.inp(f"{stem}_again", BOOL, []))
        carried = body.inp(f"{stem}_carried", FLOAT, [size if isinstance(size, int) else None for size in shape])
        inner = Grower(self.rng, body, [*self.values, x])
        inner.grow(self.rng.randint(0, 2))
        step = [value for value in inner.values if body.shape(value) == shape][-1]
        total = body.op.Add(carried, step)
        body.out(Grower(self.rng, body, [total]).add_size(total, shape) if shape and self.rng.random() < 0.4 else total)
        return self.op.Loop(self.rng.randint(0, 2), np.array(True), x, body=body)
