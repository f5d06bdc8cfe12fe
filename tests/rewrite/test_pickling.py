import pickle
import subprocess
import sys

import numpy as np
import onnx

from onnxwright import GraphBuilder, optimize, replay
from onnxwright.ops.recipes import Recipe

CHILD = "import pickle, sys, onnxwright; pickle.dump(onnxwright.optimize(sys.argv[1]).rewrites, sys.stdout.buffer)"


def test_records_with_recipes_come_from_another_process(tmp_path):
    g, path = GraphBuilder(), tmp_path / "model.onnx"
    weights = np.random.default_rng(0).random((96, 96), np.float32)
    g.out(g.op.MatMul(g.inp("x", np.float32, ["n", 96]), g.op.Mul(g.op.Transpose(weights), 3)))
    g.save(path)
    records = pickle.loads(subprocess.run([sys.executable, "-c", CHILD, path], capture_output=True, check=True).stdout)
    assert any(isinstance(value.const, Recipe) for record in records for value in record.added_initializers)
    assert replay(path, records) == replay(onnx.load(path), records) == optimize(path).to_onnx().graph
    model, expected = onnx.load(path), replay(path, records)
    path.unlink()
    assert replay(model, records) == expected
