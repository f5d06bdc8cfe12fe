"""Models of whose last tensor only a part is read, so that demand flows back through whatever was grown before it."""

from contextlib import suppress

import numpy as np

from fuzzing.growing import FLOAT, Grower
from fuzzing.models import OPSETS, is_valid
from onnxwright import GraphBuilder, OnnxwrightError

END = 2**63 - 1
CUTS = [(0, 1), (-1, END), (1, END), (0, -1), (1, -1), (0, 2), (2, 3), (-2, END), (-2, -1), (2, 5), (0, END), (3, -3)]


class SelectingGrower(Grower):
    def add_window(self, x, shape):
        count = len(shape) - 2
        kernel = self.rng.choices([1, 2, 3], k=count)
        settings = {
            "strides": self.rng.choices([1, 1, 2], k=count),
            "pads": [self.rng.randrange(k) for k in kernel * 2],
        }
        if self.rng.random() < 0.3:
            return self.op.AveragePool(x, kernel_shape=kernel, count_include_pad=self.rng.randint(0, 1), **settings)
        if self.rng.random() < 0.3:
            return self.op.MaxPool(x, kernel_shape=kernel, **settings)
        dilations = self.rng.choices([1, 1, 2], k=count)
        return self.op.Conv(x, self.weights([2, shape[1], *kernel]), dilations=dilations, **settings)

    add_second_window = add_window

    def add_residual(self, x, shape):
        if len(shape) > 2 and self.rng.random() < 0.5:
            taps = [3] * (len(shape) - 2)
            return self.op.Add(x, self.op.Conv(x, self.weights([shape[1], shape[1], *taps]), pads=[1, 1] * len(taps)))
        return self.op.Add(x, self.op.Tanh(self.op.MatMul(x, self.weights([shape[-1]] * 2))))

    def add_attention(self, x, shape):
        keys = self.op.Transpose(x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        scores = self.op.MatMul(self.op.Tanh(x), keys)
        return self.op.MatMul(self.op.Softmax(self.op.Add(scores, self.operand(self.g.shape(scores))), axis=-1), x)

    def cut(self, x, shape):
        axes = self.rng.sample(range(len(shape)), self.rng.choice([1, 1, 2]))
        starts, ends = zip(*self.rng.choices(CUTS, k=len(axes)))
        steps = self.rng.choices([1, 1, 2, 3], k=len(axes)) if self.g.model.opset > 9 else None
        return self.op.Slice(x, starts=list(starts), ends=list(ends), axes=axes, steps=steps)

    def positions(self, x, axis, kept):
        """Computed ones that are within the axis. They come from exact arithmetic, since a tie would decide them."""
        others = [other for other in range(len(self.g.shape(x))) if other not in (axis, *kept)]
        source = next((value for value in self.values if self.g.shape(value) == self.g.shape(x)), None)
        if source is None or self.g.value(source).producer:
            rows = self.op.Range(0, self.op.Gather(self.op.Shape(x), 0), 1) if kept else np.array(5)
            return self.op.Mod(self.op.Add(rows, self.op.Size(x)), self.op.Gather(self.op.Shape(x), axis))
        peaks = self.op.ReduceMax(source, axes=others, keepdims=0) if others else source
        return self.op.ArgMax(peaks, axis=len(kept), keepdims=0)

    def pick(self, x, shape):
        axis = self.rng.randrange(len(shape))
        return self.op.Gather(x, self.positions(x, axis, []), axis=axis)

    def look_up(self, x, shape):
        """A position for each item, as each exporter writes it. One that is -1 counts from the end."""
        positions = self.positions(x, 1, [0])
        positions = self.op.Sub(positions, 1) if self.rng.random() < 0.3 else positions
        batch, length = (self.op.Gather(self.op.Shape(x), axis) for axis in (0, 1))
        items, column = self.op.Range(0, batch, 1), self.op.Unsqueeze(positions, axes=[1])
        match self.rng.randrange(4):
            case 0:
                return self.op.Gather(self.op.Flatten(x, axis=2), self.op.Add(positions, self.op.Mul(items, length)))
            case 1:
                items = self.op.Sub(self.op.Neg(items), 1) if self.rng.random() < 0.3 else items
                return self.op.GatherND(x, self.op.Concat(self.op.Unsqueeze(items, axes=[1]), column, axis=1))
            case 2:
                return self.op.GatherND(x, column, batch_dims=1)
        indices = self.op.Unsqueeze(positions, axes=list(range(1, len(shape))))
        target = self.sizes(x, [(0,), 1, *[(axis,) for axis in range(2, len(shape))]])
        return self.op.GatherElements(x, self.op.Expand(indices, target), axis=1)


def selecting_model(rng):
    """A valid model, or None."""
    builder = GraphBuilder(opsets={"": rng.choice(OPSETS)})
    shape = [rng.choice(["n", "m", 1, 2, 4, 7, 10]) for _ in range(rng.randint(1, 3))] + [rng.choice(["m", 4, 4, 9])]
    grower = SelectingGrower(rng, builder, [builder.inp(f"x{i}", FLOAT, shape) for i in range(rng.randint(1, 2))])
    for _ in range(rng.choice([1, 1, 2])):
        grower.grow(rng.randint(1, 5))
        x, results = grower.values[-1], []
        for select in rng.choices([grower.cut, grower.add_gather, grower.pick, grower.look_up], [4, 2, 1, 3], k=2):
            with suppress(OnnxwrightError, IndexError, ValueError):  # It does not suit this value or opset.
                results.append(select(x, builder.shape(x)))
        results = [y for y in results[: rng.choice([1, 1, 1, 2])] if builder.shape(y) is not None]
        grower.values += results
    for name in results:
        builder.out(name, shape=[None] * len(builder.shape(name)))
    model = builder.to_onnx()
    del model.graph.value_info[:]
    return model if results and is_valid(model) else None
