"""The standard patterns, a module for each family. `algebra` and `transformers` hold what several families share."""

from types import ModuleType

from onnxwright.patterns import (
    activations,
    affine,
    arithmetic,
    attention,
    broadcasts,
    casts,
    cleanup,
    comparisons,
    concats,
    control,
    convolutions,
    dropout,
    gathers,
    heads,
    lookup,
    normalizations,
    products,
    quantization,
    rearranging,
    reshaping,
    residuals,
    rotary,
    sequences,
    shuffle,
    siblings,
    slices,
    smaller,
    transposes,
    views,
)
from onnxwright.rewrite import Pass, Pattern


def rules_in(module: ModuleType) -> list[Pattern | Pass]:
    """The patterns and passes that the module defines, in order."""
    found = [value for value in vars(module).values() if isinstance(value, Pattern) or hasattr(type(value), "run")]
    return [rule for rule in found if getattr(rule, "function", rule).__module__ == module.__name__]


_FAMILIES = (
    *(activations, affine, arithmetic, attention, broadcasts, casts, comparisons, concats, control),
    *(convolutions, dropout, gathers, heads, lookup, normalizations, products, quantization, rearranging),
    *(reshaping, residuals, rotary, sequences, shuffle, siblings, slices, smaller, transposes),
    views,
)
"""Within a stage, a node meets their patterns in this order."""

CLEANUP = rules_in(cleanup)
STANDARD = [rule for family in _FAMILIES for rule in rules_in(family)]
