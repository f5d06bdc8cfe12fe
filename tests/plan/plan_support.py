import numpy as np
import onnx
from support import random_feeds, session

from onnxwright.plan import apply_all_fusions, build_plan


def assert_agree(results, expected):
    for got, want in zip(results, expected, strict=True):
        if isinstance(want, list):
            assert_agree(got, want)
            continue
        assert (type(got), got.shape, got.dtype) == (np.ndarray, want.shape, want.dtype)
        tolerance = {"e": 2e-2, "f": 1e-4, "d": 1e-9}.get(want.dtype.char, 0)
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, want, 0, tolerance * scale)


def check(model, all_feeds=None):
    """The plan, the fused plan and its export all agree with onnxruntime. Returns the fused one, and what fired."""
    unfused, fused, runtime = build_plan(model), build_plan(model), session(model)
    counts = apply_all_fusions(fused)
    exported = fused.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    again = session(exported)
    for feeds in all_feeds or [random_feeds(model, {"n": size}) for size in (1, 2)]:
        expected = runtime.run(None, feeds)
        for results in (unfused.run(feeds), fused.run(feeds), again.run(None, feeds)):
            assert_agree(results, expected)
    return fused, {name: count for name, count in counts.items() if count}


def operators(plan):
    return [node.op_type for node in plan.execution_order]
