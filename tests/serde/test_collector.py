"""What a host program with threads relies on."""

import gc
import os
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from support import parse

from onnxwright import optimize
from onnxwright.ir import attributes, tensor_type
from onnxwright.serde import collection_paused, collector, load

MODEL = "main (float[2] x) => (float[2] y) { a = Identity(x) y = Neg(a) }"


def in_threads(work, count=4):
    """What each thread returns. They start together, and the interpreter switches between them as often as it can."""
    interval, start = sys.getswitchinterval(), Barrier(count)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda _: (start.wait(), work())[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


def test_a_large_model_is_left_to_the_collector_and_never_frozen(monkeypatch):
    monkeypatch.setattr(collector, "MANY_OBJECTS", -1)
    monkeypatch.delattr(gc, "freeze")
    model = weakref.ref(optimize(parse(MODEL)).builder.model)
    gc.collect()
    assert model() is None
    assert gc.isenabled()


def test_a_pause_that_ends_while_another_starts_leaves_the_collector_on(monkeypatch):
    first, is_enabled = collection_paused(), gc.isenabled
    first.__enter__()

    def end_the_first_after_looking():
        found = is_enabled()
        first.__exit__(None, None, None)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", end_the_first_after_looking)
        with collection_paused():
            pass
    assert gc.isenabled()


def test_a_collector_that_the_host_turned_off_stays_off():
    gc.disable()
    try:
        optimize(parse(MODEL))
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_process_forked_during_a_pause_has_its_collector():
    with collection_paused():
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("make", [lambda size: tensor_type(1, (size, 77)), lambda size: attributes({"own": size})])
def test_threads_intern_one_object(make):
    made = in_threads(lambda: [make(size) for size in range(20000)])
    assert all(len(set(map(id, equal))) == 1 for equal in zip(*made))


def test_threads_leave_the_collector_and_the_warning_filters_as_they_were(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(f'<ir_version: 9, opset_import: ["" : 18]> {MODEL}')
    filters = list(warnings.filters)
    in_threads(lambda: [load(tmp_path / "m.onnxtxt") for _ in range(100)])
    assert gc.isenabled() and warnings.filters == filters
