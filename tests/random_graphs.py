"""Random valid graphs, biased towards what patterns match, and the promises that optimizing them must keep.

Half start from a pattern's example, with a few tokens changed, so each new pattern is fuzzed as soon as it has one.
The long mode is `python tests/random_graphs.py COUNT [FIRST_SEED]`.
"""

import itertools
import random
import re
import sys
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import onnx
from notation import build, read_examples
from support import random_feeds, session

from onnxwright import GraphBuilder, OnnxwrightError, optimize, pretty_onnx, replay
from onnxwright.api.rules import standard_rules
from onnxwright.rules import CLEANUP
from onnxwright.testing import check_same_outputs

FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL
OPSETS = (9, 11, 12, 13, 14, 15, 17, 18, 20, 21, 23)
SIZES = (0, 1, 3)
# Those that are random, update their weights as they run, or overflow in the source have no one right result.
EXAMPLES = [example for example in read_examples() if not re.search("Dropout|Random|training_mode|e38", example.before)]
RELATED = (
    ("Add", "Sub", "Mul", "Div"),
    ("Min", "Max"),
    ("Relu", "Neg", "Abs", "Tanh", "Sigmoid"),
    ("ReduceSum", "ReduceMean", "ReduceMax"),
    ("Less", "Greater", "Equal"),
    ("And", "Or"),
    ("Softmax", "LogSoftmax"),
    ("MaxPool", "AveragePool"),
)


def mutate(rng, text):
    """Change one number, size or operator, or swap two operands."""
    found = rng.choice(list(re.finditer(r"(?<![\w.])-?\d+(\.\d+)?(?![\w.])|\b[A-Z]\w+(?=\()|\((\w+), (\w+)\)", text)))
    token = found[0]
    if found[2]:
        other = f"({found[3]}, {found[2]})"
    elif token[0].isupper():
        other = rng.choice(next((group for group in RELATED if token in group), (token,)))
    elif found[1]:
        other = str(rng.choice([0.0, 1.0, -float(token), 2 * float(token)]))
    else:
        is_flag = re.search(r"(allowzero|keepdims|trans[AB]|noop_\w+|fmod)=$", text[: found.start()])
        other = str(rng.choice([0, 1] if is_flag else [0, 1, -1, int(token) + 1, int(token) - 1, "n"]))
    return text[: found.start()] + other + text[found.end() :]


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
        body.out(body.op.Add(carried, [value for value in inner.values if body.shape(value) == shape][-1]))
        return self.op.Loop(self.rng.randint(0, 2), np.array(True), x, body=body)


def _start(rng):
    if rng.random() < 0.5:
        builder = GraphBuilder(opsets={"": rng.choice(OPSETS)})
        shapes = [[rng.choice(["n", "m", 1, 2, 3, 4, 4, 6]) for _ in range(rng.randint(1, 4))] for _ in range(2)]
        return (
            builder,
            [builder.inp(f"x{i}", FLOAT, shapes[i // 2]) for i in range(rng.randint(1, 3))],
            rng.randint(2, 12),
        )
    example = rng.choice(EXAMPLES)
    text = example.before
    for _ in range(rng.choice([0, 1, 1, 2])):
        text = mutate(rng, text)
    opset = rng.choice(OPSETS if rng.random() < 0.4 else example.listed("opsets", [18]))
    builder = GraphBuilder(build(text, int(opset), rng.choice(example.listed("types", ["float"]))))
    names = [name for name, value in builder.model.values.items() if value.const is None]
    values = [name for name in names if builder.elem_type(name) == FLOAT and builder.shape(name) is not None]
    return builder, values, rng.choice([0, 0, 1, 3]) if values else 0


def random_model(rng):
    """A valid model, or None."""
    try:
        builder, values, count = _start(rng)
        Grower(rng, builder, values).grow(count)
        chosen = [*values[-1:], *(name for name in values if rng.random() < 0.1)]
        for name in dict.fromkeys(chosen):
            if builder.value(name).producer and not builder.value(name).is_output:
                builder.out(name, shape=[None] * len(builder.shape(name)))
        model = builder.to_onnx()
        del model.graph.value_info[:]
        onnx.checker.check_model(model, full_check=True)
    except Exception:
        return None
    return model if model.graph.output else None


def _is_judgeable(model, exact):
    """Whether onnxruntime runs it, and writes all outputs. After a `Concat` of empty misfits it may not."""
    try:
        for _ in range(5):
            check_same_outputs(model, model, SIZES, exact)
        return all(output is not None for output in session(model).run(None, random_feeds(model, {"n": 0, "m": 0})))
    except AssertionError:
        return False
    except Exception:  # Only the last run, at size 0, can raise anything else.
        return True


def _runs(model):
    try:
        session(model).run(None, {name: np.ones_like(array) for name, array in random_feeds(model).items()})
    except Exception:
        return False
    return True


def check_promises(model, exact):
    """Returns the names of the rules that fired."""
    result = optimize(model, exact=exact)
    optimized = result.to_onnx()
    assert list(optimized.graph.input) == list(model.graph.input)
    assert list(optimized.graph.output) == list(model.graph.output)
    if result.rewrites:
        check_same_outputs(model, optimized, SIZES, exact)
        assert replay(model, result.rewrites).SerializeToString() == optimized.graph.SerializeToString()
        assert optimize(optimized, exact=exact).rewrites == []
    return {record.pattern_name for record in result.rewrites}


class Judge:
    """Works in another process, since onnxruntime takes that down on some graphs, as on an integer division by 0."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1)

    def close(self):
        self._pool.shutdown()

    def examine(self, model, exact):
        """The rules that fired, or None for a model that cannot be judged. Raises on a broken promise."""
        if model is None or not self._holds(_runs, model):
            return None
        try:
            return self._call(check_promises, model, exact)
        except (AssertionError, BrokenProcessPool):
            if self._holds(_is_judgeable, model, exact):
                raise
        return None

    def _holds(self, condition, *arguments):
        try:
            return self._call(condition, *arguments)
        except BrokenProcessPool:
            return False

    def _call(self, function, *arguments):
        try:
            return self._pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            self._pool = ProcessPoolExecutor(1)
            raise


def main(count, first_seed=0):
    judge, seeds, fired, done, faults = Judge(), itertools.count(first_seed), Counter(), 0, 0
    while done < count:
        seed = next(seeds)
        model = random_model(random.Random(seed))
        try:
            names = judge.examine(model, exact=seed % 4 == 0)
        except Exception as error:
            names, faults = (), faults + 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:200]}", flush=True)
            print(pretty_onnx(model) + "\n" if count == 1 else "", end="")
        if names is not None:
            done += 1
            fired.update(names)
    judge.close()
    idle = [rule.name for rule in (*CLEANUP, *standard_rules()) if rule.name not in fired]
    print(f"{done} graphs, {faults} faults; {len(fired)} of {len(fired) + len(idle)} rules fired, all but {idle}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
