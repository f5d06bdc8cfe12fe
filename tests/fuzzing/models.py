"""Valid models: grown at random, or made from the example of a pattern with a few tokens changed."""

import re
from contextlib import suppress

import numpy as np
import onnx
from notation import build, read_examples
from onnx import numpy_helper

from fuzzing.growing import FLOAT, Grower
from onnxwright import GraphBuilder

OPSETS = (9, 11, 12, 13, 14, 15, 17, 18, 20, 21, 23)
# A model that is random, updates its weights as it runs, or is made to overflow has no one right result.
EXAMPLES = [example for example in read_examples() if not re.search("Random|training| 3e38", example.before)]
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


def grown_model(rng):
    """A valid model, or None."""
    builder = GraphBuilder(opsets={"": rng.choice(OPSETS)})
    shapes = [[rng.choice(["n", "m", 1, 2, 3, 4, 4, 6]) for _ in range(rng.randint(1, 4))] for _ in range(2)]
    inputs = [builder.inp(f"x{i}", FLOAT, shapes[i // 2]) for i in range(rng.randint(1, 3))]
    return _grown(rng, builder, inputs, rng.randint(2, 12))


def varied_model(rng, example):
    """A valid model, or None if none of a few tries gives one."""
    for _ in range(4):
        text = example.before
        opset = rng.choice(OPSETS if rng.random() < 0.4 else example.listed("opsets", [18]))
        try:
            for _ in range(rng.choice([0, 1, 1, 2])):
                text = mutate(rng, text)
            source = build(text, int(opset), rng.choice(example.listed("types", ["float"])))
            builder = GraphBuilder(source)
            names = [name for node in source.graph.node for name in node.output if name]
            values = [name for name in names if builder.elem_type(name) == FLOAT and builder.shape(name) is not None]
        except Exception:  # The changed text means nothing, or nothing in this opset.
            continue
        can_grow = values and "e38" not in text  # More arithmetic on the fill value of a mask would overflow.
        if model := _grown(rng, builder, values, rng.choice([0, 0, 1, 3]) if can_grow else 0):
            return model
    return None


def _grown(rng, builder, values, steps):
    Grower(rng, builder, values).grow(steps)
    for name in dict.fromkeys([*values[-1:], *(name for name in values if rng.random() < 0.1)]):
        if builder.value(name).producer and not builder.value(name).is_output:
            builder.out(name, shape=[None] * len(builder.shape(name)))
    model = builder.to_onnx()
    del model.graph.value_info[:]
    if rng.random() < 0.25:
        _shrink_channels(rng, model)
    return model if model.graph.output and is_valid(model) else None


def _shrink_channels(rng, model):
    """One channel of each weight becomes tiny, so that the outputs have small elements beside large ones."""
    axis = rng.choice([0, -1])
    for tensor in model.graph.initializer:
        weight = numpy_helper.to_array(tensor).copy()
        if tensor.data_type == FLOAT and weight.ndim and weight.shape[axis] > 1:
            np.moveaxis(weight, axis, 0)[-1] *= 1e-6
            tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))


def is_valid(model):
    with suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        onnx.checker.check_model(model, full_check=True)
        return True
    return False
