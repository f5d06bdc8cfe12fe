"""Follows axes through views and transposes.

A view splits and merges axes, so the unit that can be followed is a *factor* of an axis. A size may be 0 at run time,
but then there is no element to misplace.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from onnxwright.dim import Dim, exact_div, product
from onnxwright.ir import Node, Shape

Perm: TypeAlias = tuple[int, ...]
"""As `Transpose` has it: axis `i` of the result is axis `perm[i]` of the operand."""


def perm_of(transpose: Node, rank: int) -> Perm:
    return transpose.attrs.get("perm") or tuple(range(rank))[::-1]


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def permuted(shape: Sequence[Dim], perm: Sequence[int]) -> Shape:
    return tuple([shape[axis] for axis in perm])


def moves_data(shape: Sequence[Dim], perm: Sequence[int]) -> bool:
    """Whether a transpose is more than a view, as it is once two axes that may be longer than 1 change places."""
    long = [axis for axis in perm if shape[axis] != 1]
    return long != sorted(long)


class Factor(NamedTuple):
    size: Dim
    before: int
    after: int
    """`before` and `after` are the axes that hold the factor on each side of the view."""


@lru_cache(maxsize=4096)
def common_factors(before: Shape, after: Shape) -> tuple[Factor, ...] | None:
    """What a view splits and merges, in order and without sizes of 1: [n, 6] to [2n, 3] has the factors n, 2 and 3.

    None if the shapes have no such form, as with [2, 3] and [3, 2].
    """
    if 0 in before or 0 in after:
        return None
    left, right = ([(axis, size) for axis, size in enumerate(shape) if size != 1][::-1] for shape in (before, after))
    factors = []
    while left and right:
        (i, a), (j, b) = left.pop(), right.pop()
        if a == b:
            factors.append(Factor(a, i, j))
        elif (rest := exact_div(a, b)) is not None:
            factors.append(Factor(b, i, j))
            left.append((i, rest))
        elif (rest := exact_div(b, a)) is not None:
            factors.append(Factor(a, i, j))
            right.append((j, rest))
        else:
            return None
    return None if left or right else tuple(factors)


def axes_holding(shape: Shape, outer: Dim, size: Dim) -> list[tuple[int, Dim]]:
    """The axes that can hold `size` when the tensor is seen as `[outer, size, rest]`, each with its part of `outer`.

    There are several only if the size is 1. Then an axis of just that size comes first, and next one that starts with
    it.
    """
    found = []
    for axis, length in enumerate(shape):
        within = exact_div(outer, product(shape[:axis]))
        if within is not None and exact_div(length, within * size) is not None:
            found.append((axis, within))
    return sorted(found, key=lambda place: (shape[place[0]] != size, place[1] != 1))


class Shuffle(NamedTuple):
    """What a chain of views and transposes does to the order of elements: it views them as `sizes`, and transposes.

    The form is canonical: no size is 1, and no two neighbours stay neighbours.
    """

    sizes: Shape
    perm: Perm

    @classmethod
    def none(cls, shape: Shape) -> Shuffle:
        count = product(shape)
        return cls((), ()) if count == 1 else cls((count,), (0,))

    def then(self, shape: Shape, perm: Perm) -> Shuffle | None:
        """This shuffle, followed by a view as `shape` and a transpose. None if that is not a single shuffle."""
        factors = common_factors(permuted(self.sizes, self.perm), shape)
        if factors is None:
            return None
        place = inverse(perm)
        source = sorted(range(len(factors)), key=lambda i: self.perm[factors[i].before])
        result = sorted(range(len(source)), key=lambda k: (place[factors[source[k]].after], source[k]))
        runs: list[list[int]] = []
        for k in result:
            if runs and runs[-1][-1] + 1 == k:
                runs[-1].append(k)
            else:
                runs.append([k])
        ordered = sorted(runs)
        sizes = tuple([product([factors[source[k]].size for k in run]) for run in ordered])
        return Shuffle(sizes, tuple(map(ordered.index, runs)))

    def undone(self) -> Shuffle:
        return Shuffle(permuted(self.sizes, self.perm), inverse(self.perm))

    def as_transpose(self, shape: Shape, wanted: Shape) -> Perm | None:
        """The transpose of `shape` that does this, if it splits no axis. Sizes of 1 go where `wanted` has them."""
        factors = common_factors(shape, self.sizes)
        if factors is None or len({factor.before for factor in factors}) < len(factors):
            return None
        perm = [factor.before for part in self.perm for factor in factors if factor.after == part]
        units = [axis for axis, size in enumerate(shape) if size == 1]
        places = [axis for axis, size in enumerate(wanted) if size == 1]
        for place, axis in zip(places if len(places) == len(units) else units, units):
            perm.insert(place, axis)
        return tuple(perm)
