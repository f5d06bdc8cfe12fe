"""The inputs on which a result must agree with its source."""

import numpy as np
from onnx.numpy_helper import to_array

from fuzzing.protos import copied, dimensions
from onnxwright.testing.feeds import choose_sizes, declared_inputs, random_feeds

PLACEHOLDERS = ("None", "?", "-1", "unk", "unknown", "dynamic")
"""Names that converters give to sizes that have nothing to do with each other."""
_CHOICES = 6


def promised_inputs(model, options=None):
    """The element type and shape of each input, with one symbol for sizes that are sure to be equal.

    This states the policy on names a second time, on purpose, so that it can show a fault in the product's.
    """
    options, declared = options or {}, declared_inputs(model)
    repeated = {size for _, shape in declared.values() for size in shape if shape.count(size) > 1}
    anonymous = {size for size in (*PLACEHOLDERS, *repeated) if isinstance(size, str)}
    fixed = dict(options.get("dims", {}))
    inputs = {}
    for name, (elem_type, shape) in declared.items():
        sizes = [(name, axis) if size in anonymous and size not in fixed else size for axis, size in enumerate(shape)]
        inputs[name] = (elem_type, sizes)
    for name, shape in options.get("shapes", {}).items():
        fixed |= {size: number for size, number in zip(inputs[name][1], shape) if not isinstance(size, int)}
    return {name: (elem_type, [fixed.get(size, size) for size in shape]) for name, (elem_type, shape) in inputs.items()}


def with_fixed_sizes(model, options):
    """A copy whose inputs declare the numbers that the options ask for."""
    fixed, wanted = copied(model), promised_inputs(model, options)
    for declared in fixed.graph.input:
        for dimension, size in zip(dimensions(declared), wanted.get(declared.name, (0, ()))[1]):
            if isinstance(size, int):
                dimension.dim_value = size
    return fixed


def feeds_for(case):
    """At one choice of sizes, each kind of values. Then at each choice, ordinary values or many special ones."""
    rng, inputs = np.random.default_rng(case.seed), promised_inputs(case.model, case.options)
    choices = choose_sizes(rng, inputs, case.sizes, _CHOICES)
    for turn, odd_one in enumerate((np.inf, -np.inf, np.nan)):
        yield _with_one(rng, random_feeds(rng, inputs, choices[0], turn, special=False), odd_one)
    yield {name: _spread(rng, array) for name, array in random_feeds(rng, inputs, choices[0], 0, special=False).items()}
    for turn, sizes in enumerate([choices[0], *choices]):
        overrides = _other_weights(case.model) if turn % 2 == 0 else {}
        yield random_feeds(rng, inputs, sizes, turn + 1, special=turn % 3 == 1) | overrides


def _other_weights(model):
    """For the float inputs that have a default. Signs stay, since a variance must be positive."""
    listed = {declared.name for declared in model.graph.input} if model.ir_version >= 4 else ()
    defaults = {tensor.name: to_array(tensor) for tensor in model.graph.initializer if tensor.name in listed}
    return {name: np.asarray(array / 2, array.dtype) for name, array in defaults.items() if array.dtype.kind == "f"}


def _with_one(rng, feeds, value):
    """A single element gets the value. Many of them would make every sum NaN, and then nothing shows."""
    floats = [array for array in feeds.values() if array.dtype.kind == "f" and array.size]
    if floats:
        array = floats[rng.integers(len(floats))]
        array.flat[rng.integers(array.size)] = value
    return feeds


def _spread(rng, array):
    """Elements of very unequal magnitudes."""
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * 10 ** rng.uniform(-4, 0.5, array.shape), array.dtype)
