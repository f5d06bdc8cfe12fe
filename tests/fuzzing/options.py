"""What to ask of `optimize`. A new option needs a row in `OPTIONS`, and perhaps one in the tables below it."""

from pathlib import Path

from onnx import TensorProto
from support import NEWEST_OPSET

from fuzzing.inputs import promised_inputs
from fuzzing.protos import opset_of
from onnxwright.targets import NAMES

TARGETS = (*[name for name in NAMES if name != "default"], str(Path(__file__).with_name("small_device.toml")))
PRECISIONS = {"float16": TensorProto.FLOAT16}
"""For each `dtype`, the element type whose rounding a result may show."""
NEW_BATCH = 11
"""No model has it already."""
_FIXED_SIZES = (1, 1, 2, 3, 3, 4, 0)


def _opset(rng, model):
    opsets = (11, 13, 17, 18, 19, 21, 23, 23, 24, 25)
    lowest = opset_of(model) if rng.random() < 0.6 else 0
    return rng.choice([opset for opset in opsets if lowest <= opset <= NEWEST_OPSET] or [None])


def _dims(rng, model):
    names = sorted({size for _, shape in promised_inputs(model).values() for size in shape if isinstance(size, str)})
    return {name: rng.choice(_FIXED_SIZES) for name in names if rng.random() < 0.7}


def _shapes(rng, model):
    numbers = {}
    return {
        name: [size if isinstance(size, int) else numbers.setdefault(size, rng.choice(_FIXED_SIZES)) for size in shape]
        for name, (_, shape) in promised_inputs(model).items()
        if not all(isinstance(size, int) for size in shape) and rng.random() < 0.7
    }


OPTIONS = {
    # name: how often it is given, and its value for a model
    "exact": (0.2, lambda rng, model: True),
    "opset": (0.25, _opset),
    "target": (0.25, lambda rng, model: rng.choice([*TARGETS, *["onnxruntime", TARGETS[-1]] * 4])),
    "dtype": (0.2, lambda rng, model: rng.choice(list(PRECISIONS))),
    "dims": (0.2, _dims),
    "shapes": (0.2, _shapes),
}
CLASHES = ({"exact", "dtype"}, {"dims", "shapes"})
"""Options that are not given together."""


def choose_options(rng, model):
    chosen = {}
    for name, (share, choose) in OPTIONS.items():
        is_allowed = not any(clash <= {name, *chosen} for clash in CLASHES)
        if rng.random() < share and is_allowed and (value := choose(rng, model)):
            chosen[name] = value
    return chosen


def _inner(rng, model):
    """Some tensors of the main graph that are no outputs."""
    names = sorted(
        {name for node in model.graph.node for name in node.output if name} - set(_names(model.graph.output))
    )
    return rng.sample(names, min(len(names), rng.choice((1, 1, 2))))


def _names(declarations):
    return [declared.name for declared in declarations]


def _slices(rng, model):
    items = ("0", "-1", ":", ":", "1:", ":1", "-1:", "::2", "1:-1")
    index = rng.choices(items, k=rng.choice((1, 1, 2)))
    if rng.random() < 0.4:
        index.insert(rng.randrange(len(index) + 1), "...")
    return [f"{rng.choice(_names(model.graph.output))}[{','.join(index)}]", *["..."] * rng.randrange(2)]


def _new_names(rng, model):
    """They may be swapped, or be those of inner tensors."""
    old = list(dict.fromkeys(_names([*model.graph.input, *model.graph.output])))
    free = [*old, *_inner(rng, model), "new"]
    return dict(zip(old, rng.sample(free, len(old))))


def _batch(rng, model):
    inputs = {name: shape for name, (_, shape) in promised_inputs(model).items() if shape and type(shape[0]) is int}
    old, new = rng.choice([shape[0] for shape in inputs.values()] or [0]), rng.choice(("batch", NEW_BATCH))
    return {name: [new, *[None] * (len(shape) - 1)] for name, shape in inputs.items() if shape[0] == old > 0}


SURGERY = {
    # Options that change the inputs or outputs, which fuzzing/surgery.py judges: how often, and the value
    "freeze": (0.3, lambda rng, model: True),
    "start_at": (0.3, _inner),
    "outputs": (0.3, _slices),
    "rename": (0.3, _new_names),
    "drop_unused_inputs": (0.2, lambda rng, model: True),
    "keep_functions": (0.3, lambda rng, model: True),
}


def choose_surgery(rng, model):
    if rng.random() < 0.4 and (shapes := _batch(rng, model)):
        return {"shapes": shapes}
    chosen = {name: choose(rng, model) for name, (share, choose) in SURGERY.items() if rng.random() < share}
    return {name: value for name, value in chosen.items() if value}


def options_with_rules(model):
    """No option, and each that brings in rules of its own."""
    yield {}
    yield {"opset": opset_of(model)}
    yield from ({"target": target} for target in TARGETS)
    yield from ({"dtype": dtype} for dtype in PRECISIONS)
