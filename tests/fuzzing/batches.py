"""Models with a fixed batch, made of views and of operators that work along one axis, chosen without regard to it."""

from math import prod

import numpy as np

from onnxwright import GraphBuilder, OnnxwrightError


def batched_model(rng):
    builder = GraphBuilder(opsets={"": rng.choice((11, 13, 18))})
    batch, tensors = rng.choice((1, 1, 1, 2)), []
    for name in "xy"[: rng.choice((1, 2))]:
        builder.inp(name, np.float32, [batch, *rng.choices((1, 2, 3, 4, 6), k=rng.randint(0, 3))])
        tensors.append(name)
    for _ in range(rng.randint(2, 9)):
        x, other = rng.choice(tensors[-2:]), rng.choice(tensors)
        try:
            tensors.append(_step(rng, builder, x, other))
        except (OnnxwrightError, ValueError, IndexError):  # The operator does not take these shapes.
            continue
    builder.out(builder.op.Neg(tensors[-1]))
    return builder.to_onnx()


def _step(rng, builder, x, other):
    g, shape = builder.op, list(builder.shape(x))
    numbers = np.random.default_rng(rng.getrandbits(32))

    def weight(*sizes):
        """Often the same all along one axis, as after an `Expand` has been folded."""
        drawn = [1 if rng.random() < 0.4 else size for size in sizes]
        return np.broadcast_to(numbers.standard_normal(drawn), sizes).astype(np.float32)

    kind = rng.randrange(24)
    if kind < 6:
        return g.Reshape(x, np.array(_regrouped(rng, shape), np.int64))
    if kind == 6:
        return g.Unsqueeze(x, axes=[rng.randint(0, len(shape))])
    if kind == 7:
        return g.Add(x, rng.choice((other, weight(*shape), weight(*shape[1:]), weight(2, *shape))))
    if kind == 8:
        return g.Mul(x, g.Tanh(other))
    axis = rng.randrange(len(shape))
    size, indices = shape[axis], numbers.integers(0, shape[axis], [2] * rng.randint(0, 2))
    steps = (
        lambda: g.Transpose(x, perm=rng.sample(range(len(shape)), len(shape))),
        lambda: g.Softmax(x, axis=axis),
        lambda: g.ReduceSum(x, axes=[axis], keepdims=rng.randrange(2)),
        lambda: g.Concat(x, rng.choice((g.Sin(x), weight(*shape))), axis=axis),
        lambda: g.Slice(x, starts=[rng.randrange(size)], ends=[size], axes=[axis]),
        lambda: g.Gather(x, indices, axis=axis),
        lambda: g.MatMul(x, rng.choice((weight(shape[-1], 3), weight(shape[-1]), weight(*shape[:-2], shape[-1], 2)))),
        lambda: g.MatMul(x, g.Transpose(x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])),
        lambda: g.CumSum(x, np.array(axis)),
        lambda: g.Expand(x, np.array([rng.choice((1, 3)) if size == 1 else size for size in shape])),
        lambda: g.GatherElements(x, g.ArgMax(x, axis=axis), axis=axis),
        lambda: g.Gather(rng.choice((x, weight(*shape))), g.ArgMax(x, axis=axis, keepdims=0), axis=axis),
        lambda: g.GatherND(x, np.array([[rng.randrange(size) for size in shape[: axis + 1]]])),
        lambda: g.Tile(x, np.array([1 + (each == axis) for each in range(len(shape))])),
        lambda: g.Pad(x, pads=[int(each == axis) for each in range(2 * len(shape))]),
    )
    return steps[kind - 9]()


def _regrouped(rng, shape):
    rest, sizes = prod(shape), []
    for _ in range(rng.randint(0, 3)):
        sizes.append(rng.choice([1, *[size for size in range(1, rest + 1) if rest % size == 0]]))
        rest //= sizes[-1]
    return [*sizes, rest] if rest > 1 or rng.random() < 0.5 else sizes
