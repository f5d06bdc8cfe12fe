"""The inputs on which a result must agree with its source."""

import numpy as np

from onnxwright.testing.feeds import choose_sizes, declared_inputs, random_feeds

PLACEHOLDERS = ("None", "?", "-1", "unk", "unknown", "dynamic")
"""Names that converters give to sizes that have nothing to do with each other."""
_CHOICES = 6


def promised_inputs(model, options=None):
    """The element type and shape of each input, with one symbol for sizes that are sure to be equal.

    This states the policy on names a second time, on purpose, so that it can show a fault in the product's.
    """
    options = options or {}
    inputs = {}
    for name, (elem_type, shape) in declared_inputs(model).items():
        sizes = [
            (name, axis) if isinstance(size, str) and size in PLACEHOLDERS else size for axis, size in enumerate(shape)
        ]
        inputs[name] = (elem_type, sizes)
    fixed = dict(options.get("dims", {}))
    for name, shape in options.get("shapes", {}).items():
        fixed |= {size: number for size, number in zip(inputs[name][1], shape) if not isinstance(size, int)}
    return {name: (elem_type, [fixed.get(size, size) for size in shape]) for name, (elem_type, shape) in inputs.items()}


def feeds_for(case):
    """Ordinary values, special ones such as NaN, and ones of very unequal magnitudes take turns."""
    rng, inputs = np.random.default_rng(case.seed), promised_inputs(case.model, case.options)
    choices = choose_sizes(rng, inputs, case.sizes, _CHOICES)
    for turn, sizes in enumerate([choices[0]] * 5 + choices):
        feeds = random_feeds(rng, inputs, sizes, turn, special=turn % 3 == 1)
        if turn % 6 == 2:
            feeds = {name: _spread(rng, array) for name, array in feeds.items()}
        elif turn % 6 == 4:
            feeds = {name: _thinned(rng, array) for name, array in feeds.items()}
        yield feeds


def _spread(rng, array):
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * 10 ** rng.uniform(-4, 0.5, array.shape), array.dtype)


def _thinned(rng, array):
    """Keep about one infinity or NaN, since many of them make every sum NaN, and then nothing shows."""
    if array.dtype.kind != "f":
        return array
    odd = ~np.isfinite(array)
    return np.where(odd & (rng.random(array.shape) * odd.sum() > 0.8), array.dtype.type(0.5), array)
