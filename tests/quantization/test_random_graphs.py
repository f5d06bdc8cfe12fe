"""Quantizes every weight of the random graphs, however small. `QUANTIZED_SEEDS=5000 pytest ...` tries more of them.

They run on the executor, since onnxruntime ends the process on some of these graphs.
"""

import os
from contextlib import suppress

import numpy as np
import onnx
import pytest
from fuzzing.cases import random_case
from networks import graphs
from support import random_feeds

from onnxwright import optimize
from onnxwright.errors import UsageError
from onnxwright.ops.traits import PRODUCTS
from onnxwright.plan import build_plan
from onnxwright.rules.quantization import layers

SEEDS = range(int(os.environ.get("QUANTIZED_SEEDS", 300)))


def output_types(model, feeds):
    return [(np.shape(output), getattr(output, "dtype", None)) for output in build_plan(model).run(feeds)]


@pytest.mark.parametrize("target", ["onnxruntime", None])
def test_a_quantized_graph_is_valid_and_runs(target, monkeypatch):
    monkeypatch.setattr(layers, "_SMALL_BYTES", 0)
    monkeypatch.setattr(layers, "_MIN_SIDE", 1)
    quantized = 0
    for seed in SEEDS:
        case, expected = random_case(seed), []
        if case and any(node.op_type in PRODUCTS for graph in graphs(case.model.graph) for node in graph.node):
            with suppress(Exception):  # Not every random graph takes such inputs.
                data = [random_feeds(case.model, seed=item) for item in range(4)]
                expected = [output_types(case.model, feeds) for feeds in data]
        for calibration in (None, data) if expected else ():
            try:
                result = optimize(case.model, target=target, dtype=f"int{4 << seed // 2 % 2}", calibration=calibration)
            except UsageError as error:
                assert "no input has any elements" in str(error) or "cannot raise" in str(error), seed
                continue
            onnx.checker.check_model(made := result.to_onnx())
            assert output_types(made, data[0]) == expected[0], seed
            quantized += bool(result.loss.layers)
    assert quantized > len(SEEDS) // 20
