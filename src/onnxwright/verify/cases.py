"""Finds inputs on which a model runs, and gives something to compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxwright.build import GraphBuilder
from onnxwright.errors import CheckError
from onnxwright.verify.closeness import count_values
from onnxwright.verify.contents import Contents
from onnxwright.verify.runtime import Feeds, RunFailure, Runner
from onnxwright.verify.sizes import STYLES, Sizes, SizeSearch, Style

_FIRST_SIZES = 60
_LATER_SIZES = 20
"""How many are tried for each set of inputs, before and after one has been found."""
_SHOWN_INPUTS = 3


class Case(NamedTuple):
    feeds: Feeds
    outputs: dict[str, Any]


def describe(feeds: Feeds) -> str:
    def one(name: str, given: Any) -> str:
        if not isinstance(given, np.ndarray):
            return name
        return f"{name}[{','.join(map(str, given.shape))}]" if given.shape else f"{name}={given}"

    more = [f"and {len(feeds) - _SHOWN_INPUTS} more"] if len(feeds) > _SHOWN_INPUTS else []
    return " ".join([*[one(*item) for item in list(feeds.items())[:_SHOWN_INPUTS]], *more]) or "no inputs"


def run_given(runner: Runner, given: Sequence[Feeds]) -> list[Case]:
    cases = []
    for feeds in given:
        try:
            cases.append(Case(feeds, runner.run(feeds)))
        except RunFailure as error:
            raise CheckError(f"the source does not run on the inputs given ({describe(feeds)}): {error}") from None
    return cases


def make_cases(builder: GraphBuilder, runner: Runner, styles: Sequence[Style] = STYLES) -> list[Case]:
    """One for each style of sizes that the model takes, and at least one."""
    search = SizeSearch(builder)
    cases: list[Case] = []
    used: list[Sizes] = []
    problems: list[str] = []
    for turn, style in enumerate(styles):
        proposals = search.proposals(style, _LATER_SIZES if cases else _FIRST_SIZES, used)
        for sizes, cautious in ((sizes, cautious) for sizes in proposals for cautious in (False, True)):
            feeds = Contents(builder.graph, sizes, turn, cautious).feeds()
            try:
                outputs = runner.run(feeds)
            except (RunFailure, MemoryError) as error:  # Other sizes may need less.
                problems.append(f"on {describe(feeds)}: {error}")
                continue
            # An output that is all NaN would agree with nearly anything.
            counts = [(count_values(output), count_values(output, finite=False)) for output in outputs.values()]
            if any(finite for finite, _ in counts):
                cases.append(Case(feeds, outputs))
                used.append(sizes)
                if cautious or all(finite == every for finite, every in counts):
                    break
            else:
                problems.append(f"on {describe(feeds)} its outputs are empty or not finite")
    if not cases:
        cause = problems[0] if problems else "no sizes satisfy what its nodes need"
        raise CheckError(f"found no inputs that the source takes, so give some with --inputs; {cause}")
    return cases
