"""What is true of an operator whatever its inputs. Each trait is the set of the operators that have it.

A rule asks `node.op in ELEMENTWISE`, and keeps no list of its own. Each operator is declared in its module of
`ops.families`. One that is not has no trait, so rules leave it alone.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from onnx import defs

Trait: TypeAlias = set[str]

# What it does

ELEMENTWISE: Trait = set()
"""Each element of the result is a function of the elements at the same place in the inputs, after broadcasting."""
BROADCASTING: Trait = set()
"""Element-wise on several inputs, any of which may be broadcast."""
PARAMETRIC: Trait = set()
"""Element-wise on the first input. The other inputs are parameters, which cannot enlarge the result."""
PURE_ELEMENTWISE: Trait = set()
"""Element-wise and not parametric: all inputs are operands, in any shapes that broadcast. It is never declared."""
ACTIVATIONS: Trait = set()
TRANSCENDENTAL: Trait = set()
"""Element-wise, and slow to compute."""
COMPARISONS: Trait = set()
MOVES_DATA: Trait = set()
"""Each element of the result is a copy of an element of the first input, or of any input for `Concat`."""
VIEWS: Trait = set()
"""The result is the first input in another shape, with its elements in the same order."""
REDUCTIONS: Trait = set()
"""It combines the elements along `axes`."""
ARG_REDUCTIONS: Trait = set()
"""It gives the position of one element along `axis`."""
PRODUCTS: Trait = set()
"""It sums products of activations and weights, and holds most of a model's arithmetic."""
POOLS: Trait = set()
NORMALIZATIONS: Trait = set()
TRAILING_NORMALIZATIONS: Trait = set()
"""It normalizes the axes from `axis` on, and then applies a scale."""
QUANTIZERS: Trait = set()
"""It rounds its first input to a few steps."""
QUANTIZED: Trait = set()
"""It takes or gives integers that stand for real numbers."""
RANDOM: Trait = set()

# Its algebra

COMMUTATIVE: Trait = set()
VARIADIC: Trait = set()
"""Element-wise on any number of inputs."""
PIECEWISE_LINEAR: Trait = set()
"""Linear in each input, piece by piece. So whole numbers and zeros tend to stay whole numbers and zeros."""
HOMOGENEOUS: Trait = set()
"""If its data inputs are multiplied by a positive number for each channel, so is its result."""
DISCONTINUOUS: Trait = set()
"""The least change in an input can move the result by a whole step."""
BOUNDED: Trait = set()
"""Results lie between -1 and 1."""
NON_EXPANSIVE: Trait = set()
"""No result is further from 0 than its input."""
EXPANSIVE: Trait = set()
"""Ordinary inputs can give results that are larger by orders of magnitude."""
COMPRESSIVE: Trait = set()
"""Huge inputs give results of an ordinary size."""

# Its rounding

NEVER_ROUNDS: Trait = set()
CORRECTLY_ROUNDED: Trait = set()
"""IEEE 754 fixes each bit of the result."""
CHOOSES_AMONG_ZEROS: Trait = set()
"""Implementations differ on whether it keeps the sign of -0."""
POSITION_INDEPENDENT: Trait = set()
"""An element gets the same bits at any position. Other kernels may differ between their vector and scalar loops."""

# Its axes. `ops.axes` says in which other orders it can take them.

CHANNELS_FIRST: Trait = set()
"""The first input and the first output are [batch, channels, ...]."""
KEEPS_AXES: Trait = set()
"""Not element-wise, but each axis of the first output is that axis of the first input."""


_IMPLIED = (
    (BROADCASTING, [ELEMENTWISE]),
    (PARAMETRIC, [ELEMENTWISE]),
    (ACTIVATIONS, [ELEMENTWISE]),
    (TRANSCENDENTAL, [ELEMENTWISE]),
    (COMPARISONS, [BROADCASTING, DISCONTINUOUS, NEVER_ROUNDS]),
    (VARIADIC, [BROADCASTING, COMMUTATIVE]),
    (VIEWS, [MOVES_DATA]),
    (MOVES_DATA, [NEVER_ROUNDS]),
    (POOLS, [CHANNELS_FIRST, HOMOGENEOUS]),
    (TRAILING_NORMALIZATIONS, [NORMALIZATIONS]),
    (QUANTIZERS, [QUANTIZED]),
)


def declare(ops: str, *traits: Trait) -> None:
    """State the traits of some operators, whose names are separated by spaces. Those that these imply come along."""
    for trait in traits:
        trait.update(ops.split())
        declare(ops, *[implied for given, others in _IMPLIED if given is trait for implied in others])
    PURE_ELEMENTWISE.update(ELEMENTWISE.intersection(ops.split()))
    PURE_ELEMENTWISE.difference_update(PARAMETRIC)


def any_of(ops: Iterable[str]) -> str:
    """These operators as alternatives in the text of a match, as far as the installed onnx has them."""
    return f"({' | '.join(sorted(filter(defs.has, ops)))})"
