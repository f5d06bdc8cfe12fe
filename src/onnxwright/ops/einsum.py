"""Reads the equation of an `Einsum`."""

from __future__ import annotations

from collections.abc import Sequence


def axis_labels(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The label of each axis, for each operand and for the result, which the equation may leave implicit.

    The axes of an ellipsis get the labels ".1", ".2" and so on, counted from its end, since that is how they broadcast.
    """
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")

    def labels(term: str, count: int) -> list[str]:
        before, dots, after = term.partition(".")
        return [*before, *[f".{n}" for n in range(count, 0, -1) if dots], *after]

    counts = [rank - len(term) + 1 if "." in term else 0 for rank, term in zip(ranks, terms, strict=True)]
    if not arrow:
        right = "." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    return list(map(labels, terms, counts)), labels(right, max(counts))
