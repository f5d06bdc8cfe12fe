from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from random_graphs import check_promises, random_model


@settings(max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False), st.booleans())
def test_promises_hold_on_random_graphs(rng, exact):
    model = random_model(rng)
    assume(model is not None)
    check_promises(model, exact)
