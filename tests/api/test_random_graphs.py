"""The short run of random graphs. The long one is tests/random_graphs.py, and tests/fuzzing has the parts of both."""

import pytest
from fuzzing.cases import cases_that_fire, grown_case, varied_case
from fuzzing.excuses import EXCUSES
from fuzzing.judge import Judge, Tally
from fuzzing.models import EXAMPLES
from fuzzing.shrinking import shrink

from onnxwright.api.rules import every_rule

NEVER_FIRED = {
    "SimplifyDomainConversion": "it reads marks that only a converter writes; tests/layout has its random graphs",
    "RaiseOpsetForAttention": "its record has the name of the step that it takes, RaiseOpset",
    "RaiseOpsetForHardSwish": "its record has that name too",
}
MOST_DISCARDED = 0.12
MOST_EXCUSED = 0.03
"""The share of cases in which the result differed, and the difference was put down to the runtime."""


def short_run(tally):
    """A variation of every example, graphs grown from nothing, and plain examples of the rules that are left."""
    yield from (varied_case(example, 0) for example in EXAMPLES)
    yield from map(grown_case, range(300))
    for rule in every_rule():
        cases = cases_that_fire(rule.name)
        while rule.name not in tally.fired and (case := next(cases, None)):
            yield case


def test_promises_hold_on_random_graphs():
    tally = Tally()
    with Judge() as judge:
        for case in short_run(tally):
            tally.add(outcome := judge.examine(case))
            if outcome.fault:
                case, outcome = shrink(judge, case, outcome)
                pytest.fail(f"{outcome.fault}: {outcome.detail}\n{case}\nfired: {sorted(outcome.fired)}", pytrace=False)
    print(tally)
    idle = {rule.name for rule in every_rule()} - set(tally.fired) - set(NEVER_FIRED)
    assert not idle, "give each of these rules an example in tests/rules/examples, or a reason in NEVER_FIRED"
    assert tally.discards.total() <= MOST_DISCARDED * tally.cases, tally
    assert sum(tally.discards[reason] for reason in EXCUSES) <= MOST_EXCUSED * tally.cases, tally
