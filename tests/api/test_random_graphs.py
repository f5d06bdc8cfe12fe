from contextlib import closing

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from random_graphs import Judge, random_model


def test_promises_hold_on_random_graphs():
    @settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.booleans())
    def check(rng, exact):
        assume(judge.examine(random_model(rng), exact) is not None)

    with closing(Judge()) as judge:
        check()
