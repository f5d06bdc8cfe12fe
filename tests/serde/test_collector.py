import gc
import weakref

from support import parse

from onnxwright import optimize
from onnxwright.serde import collector

MODEL = "main (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }"


def test_a_large_model_is_reclaimed_when_the_next_is_loaded(monkeypatch):
    gc.unfreeze()  # A command that ran in this process may have frozen it.
    monkeypatch.setattr(collector, "MANY_OBJECTS", -1)
    model = weakref.ref(optimize(parse(MODEL)).builder.model)
    gc.collect(1)
    assert model() is not None
    optimize(parse(MODEL))
    assert model() is None
    assert gc.isenabled()
