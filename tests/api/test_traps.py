"""Small models that tempt a wrong rewrite. A line `# feeds: {"dims": [...], "values": {...}}` fixes their inputs."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import op_types, parse, random_feeds, session

from onnxwright import optimize, replay

TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))
MODES = {"default": {}, "exact": {"exact": True}, "opset": {"opset": 23}, "target": {"target": "onnxruntime"}}


def all_feeds(model, text):
    found = re.search(r"^# feeds: (.*)$", text, re.M)
    spec = json.loads(found[1]) if found else {}
    types = {value.name: value.type.tensor_type for value in model.graph.input}
    symbols = {dim.dim_param for known in types.values() for dim in known.shape.dim}
    given = {
        name: np.array(values, onnx.helper.tensor_dtype_to_np_dtype(types[name].elem_type))
        for name, values in spec.get("values", {}).items()
    }
    for sizes in spec.get("dims") or [dict.fromkeys(symbols, size) for size in (1, 2, 5)]:
        for seed in range(4):
            feeds = random_feeds(model, sizes, seed)
            yield feeds | {name: array for name, array in given.items() if name in feeds or seed % 2}


def interface(running):
    groups = running.get_inputs(), running.get_overridable_initializers(), running.get_outputs()
    return [[(value.name, value.type) for value in group] for group in groups]


@pytest.mark.parametrize(
    ("path", "mode"),
    [
        pytest.param(path, mode, id=f"{path.stem}-{mode}")
        for path in TRAPS
        for mode in MODES
        if (path.stem, mode) != ("random_ops", "opset")  # onnxruntime has no kernels for them there.
    ],
)
def test_trap(path, mode):
    text = path.read_text()
    source = parse(text)
    result = optimize(source, **MODES[mode])
    model = result.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    before, after = session(source), session(model)
    assert interface(after) == interface(before)
    for feeds in all_feeds(source, text):
        for want, got in zip(before.run(None, feeds), after.run(None, feeds), strict=True):
            tolerance = 0 if mode == "exact" else {"e": 1e-2, "f": 1e-4, "d": 1e-4}.get(want.dtype.char, 0)
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, tolerance, tolerance)
    assert model.ByteSize() < source.ByteSize() + 16384
    assert op_types(model).count("DequantizeLinear") == op_types(source).count("DequantizeLinear")
    assert replay(source, result.rewrites) == model.graph
    assert optimize(model, **MODES[mode]).rewrites == []
