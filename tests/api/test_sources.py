"""What users hold a model in, how they ask for it to be saved, and the names that they give to types."""

import io
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array
from support import op_types, parse

from onnxwright import check, optimize, pattern
from onnxwright.errors import ModelError, SaveError
from onnxwright.serde import wire


@pytest.fixture
def model():
    model = parse("main (float[1,64] x) => (float[1,64] y) { a = Identity(x) y = MatMul(a, w) }")
    model.graph.initializer.append(from_array(np.eye(64, dtype=np.float32) + 1, "w"))
    return model


def test_bytes_and_files(model):
    data, want = model.SerializeToString(), optimize(model).to_onnx()
    for held in (data, bytearray(data), io.BytesIO(data)):
        assert (result := optimize(held)).to_onnx() == want and result.check()
    assert check(io.BytesIO(data), want.SerializeToString())
    for held, message in ((b"model.onnx", "not an ONNX model"), (io.StringIO(""), "binary mode"), (b"", "no graph")):
        with pytest.raises(ModelError, match=message):
            optimize(held)


def test_an_open_file_finds_its_external_data(model, tmp_path):
    want = optimize(model).to_onnx()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    with open(tmp_path / "m.onnx", "rb") as file:
        result = optimize(file)
    assert result.to_onnx().graph.initializer[0].raw_data == want.graph.initializer[0].raw_data and result.check()


def test_models_of_onnx_ir_and_programs_that_hold_one(model, monkeypatch):
    """The package is no dependency, so this stands in for the two names that are used of it."""

    class Model:
        graph = SimpleNamespace(initializers={})

    monkeypatch.setitem(sys.modules, "onnx_ir", SimpleNamespace(Model=Model, to_proto=lambda _: model))
    for held in (Model(), SimpleNamespace(model=Model())):
        assert "Identity" not in op_types(optimize(held).to_onnx())


def test_external_data_or_one_file(model, tmp_path, monkeypatch):
    optimize(model).save(tmp_path / "two.onnx", external_data=True)
    optimize(tmp_path / "two.onnx").save(tmp_path / "one.onnx", external_data=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.onnx", "two.onnx", "two.onnx.data"]
    assert check(model, tmp_path / "one.onnx")
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 9000)
    with pytest.raises(SaveError, match="needs external data"):
        optimize(model).save(tmp_path / "large.onnx", external_data=False)


@pytest.mark.parametrize("dtype", ["fp16", "FP16", "half", np.float16, np.dtype("float16")])
def test_other_names_of_float16(model, dtype):
    assert optimize(model, dtype=dtype).to_onnx() == optimize(model, dtype="float16").to_onnx()


def test_a_pattern_may_end_in_dots_after_its_keywords():
    @pattern("HardSigmoid(x, alpha=alpha, ...)")
    def found(op, x, alpha):
        return op.Sigmoid(x) if alpha == 0.5 else None

    source = parse("main (float[2] x) => (float[2] y) { y = HardSigmoid<alpha=0.5, beta=0.1>(x) }")
    assert op_types(optimize(source, extra_patterns=[found]).to_onnx()) == ["Sigmoid"]
