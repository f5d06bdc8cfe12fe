"""Rare tensors on their whole way: from a file, through folding, over that file again and into onnxruntime."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import op_types, parse, run

from onnxwright import optimize, replay

TYPES = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("size", [5, 191])  # odd, so that rows of 4-bit elements end within a byte
@pytest.mark.parametrize("dtype", TYPES)
def test_a_transposed_weight_of_a_narrow_type(tmp_path, dtype, size, external):
    weight = np.random.default_rng(0).integers(0, 7, (size, size)).astype(np.float32)
    model = parse("g (float[n] x) => (float[m,n] y) { t = Transpose(w) c = Cast<to=1>(t) y = Add(c, x) }", 21, 10)
    model.graph.initializer.append(numpy_helper.from_array(weight.astype(dtype), "w"))
    path = tmp_path / "Modèle 模型.onnx"
    onnx.save(model, path, save_as_external_data=external, location="Modèle 模型.onnx.data", size_threshold=0)
    result = optimize(path)
    for output in (path, path, tmp_path / "elsewhere" / "out.onnx"):
        result.save(output)
        assert "Transpose" not in op_types(onnx.load(output))
        np.testing.assert_array_equal(run(output, {"x": np.zeros(size, np.float32)})[0], weight.T)


def test_records_can_be_pickled_after_their_source_is_replaced(tmp_path):
    model = parse("g (float[96] x) => (float[96,96] y) { t = Transpose(w) y = Add(t, x) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(96, k=1, dtype=np.float32), "w"))
    onnx.save(model, path := tmp_path / "model.onnx")
    result = optimize(path)
    result.save(path)
    assert list(map(str, pickle.loads(pickle.dumps(result.rewrites)))) == list(map(str, result.rewrites))
    assert replay(model, result.rewrites) == onnx.load(path).graph
