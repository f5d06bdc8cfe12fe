import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import parse


@pytest.fixture
def weighted():
    """Makes a model with a large tensor in each place that can hold one."""

    def make(seed=0):
        model = parse("""
            g (float[N,96] x, bool c) => (float[N,96] y) {
                k = Constant <value = float[1] {0}> ()
                a = MatMul(x, w)
                b = MatMul(a, k)
                d = Add(b, bias)
                y = If(c) <
                    then_branch = t () => (float[N,96] p) { p = MatMul(d, inner) },
                    else_branch = e () => (float[N,96] q) { q = Neg(d) }>
            }""")
        rng = np.random.default_rng(seed)
        w, k, inner = rng.integers(-99, 99, (3, 96, 96)).astype(np.float32) / 4  # exact in any text format
        bias = rng.integers(-99, 99, 96).astype(np.float32)
        model.graph.initializer.extend([numpy_helper.from_array(w, "w"), numpy_helper.from_array(bias, "bias")])
        model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(k))
        model.graph.node[-1].attribute[0].g.initializer.append(numpy_helper.from_array(inner, "inner"))
        return model

    return make


@pytest.fixture
def feeds():
    return {"x": np.linspace(-1, 1, 192, dtype=np.float32).reshape(2, 96), "c": np.array(True)}


@pytest.fixture
def store(weighted):
    """Saves that model as onnx does: in one file, with one data file, or with one for each tensor."""

    def save(path, layout="single", seed=0, location="weights.bin"):
        path.parent.mkdir(parents=True, exist_ok=True)
        model = weighted(seed)
        if layout == "many":
            model.graph.node[0].attribute[0].t.name = "k"
        options = {"all_tensors_to_one_file": layout == "one", "size_threshold": 0, "convert_attribute": True}
        onnx.save(model, path, save_as_external_data=layout != "single", location=location, **options)
        return path

    return save
