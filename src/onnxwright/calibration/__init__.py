"""Chooses how to quantize a model by running it on real inputs, and measures what the choices lose.

It runs on the plan's executor, one node at a time, so it needs no runtime and never holds the model.

| Module | Its job |
|---|---|
| `items` | checks the inputs, and holds some out for measuring |
| `statistics` | what a layer's activations are like |
| `feedback` | rounds a weight so that its errors cancel |
| `choosing` | the passes over the model that make the choices |
| `measuring`, `blame` | the error of a set of choices, and each layer's part in it |
| `budget` | spares layers until the error is within a bound |
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from onnxwright.calibration.budget import Budget
from onnxwright.calibration.choosing import Calibration
from onnxwright.calibration.items import read_items
from onnxwright.calibration.measuring import SourceOutputs
from onnxwright.errors import UsageError
from onnxwright.plan.array_store import ArrayStore
from onnxwright.rules.quantization.choices import Choices
from onnxwright.rules.quantization.forms import Forms
from onnxwright.rules.quantization.layers import Layer, Weight
from onnxwright.verify.given import Inputs
from onnxwright.verify.runtime import Feeds

_EXAMPLES = 8


class Measurement(NamedTuple):
    errors: Mapping[str, float]
    main_output: str
    shares: Mapping[Layer, float]
    items: int
    examples: Sequence[Feeds]
    """The first few of the items on which the errors were measured."""


def calibrate(
    forms: Forms, given: Inputs, bits: int, max_error: float | None, progress: Callable[[int, int], None] | None
) -> tuple[list[Weight], Choices, Measurement | None]:
    """Balances the model's channels, chooses how to round it, and measures the error if there are items to spare."""

    def stage(start: int, stop: int) -> Callable[[float], None]:
        return lambda done: progress(round(start + done * (stop - start)), 100) if progress else None

    store, builder = ArrayStore(), forms.op.builder
    items, held_out = read_items(given, builder.graph, store).split()
    if max_error and not held_out:
        raise UsageError("max_error needs at least two items of calibration data, since some are held out")
    chosen = Calibration(forms, items, sorted({bits, 8 if max_error else bits}), store, stage(0, 70))
    if not held_out or not chosen.weights:
        return chosen.weights, chosen.choices(chosen.lowest_precisions()), None
    source_outputs = SourceOutputs(builder, held_out, store)
    budget = Budget(forms, chosen, source_outputs)
    stage(70, 80)(1)
    if max_error:
        budget.meet(max_error, stage(80, 90))
    examples = list(held_out.select(range(len(held_out))[:_EXAMPLES]))
    main_output = source_outputs.main_output(budget.errors)
    measurement = Measurement(budget.errors, main_output, budget.shares(main_output), len(held_out), examples)
    stage(90, 100)(1)
    return chosen.weights, chosen.choices(budget.bits), measurement
