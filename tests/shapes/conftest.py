import itertools

import numpy as np
import onnx
import pytest
from support import parse, random_feeds, session

from onnxwright import dim
from onnxwright.ir import elem_type_of
from onnxwright.shapes import ShapeInference


def _infer(text, opset=18, **options):
    inference = ShapeInference()
    inference.run_model(parse(text, opset) if isinstance(text, str) else text, **options)
    return inference


def _compare(text, opset=18, sizes=(0, 1, 2, 3, 6), solved=True):
    """Hold every type, size and element that is inferred against onnxruntime, at all sizes at which the model runs."""
    model = parse(text, opset)
    inference = _infer(model)
    names = [name for node in model.graph.node for name in node.output if name]
    names = [name for name in names if inference.type_of(name).kind != "sequence"]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    symbols = sorted({d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim} - {""})
    runner, runs = session(model), 0
    for combination in itertools.product(sizes, repeat=len(symbols)):
        bound = dict(zip(symbols, combination))
        try:
            results = runner.run(None, random_feeds(model, bound))
        except Exception:
            continue
        runs += 1
        for name, result in zip(names, results):
            known = inference.type_of(name)
            assert known.elem_type == elem_type_of(result.dtype), name
            if known.shape is None:
                assert not solved, name
                continue
            assert len(known.shape) == result.ndim, (name, bound)
            for size, real in zip(known.shape, result.shape):
                if solved or not dim.is_anonymous(size):
                    assert dim.evaluate(size, bound) == real, (name, known.shape, bound)
            for element, real in zip(known.values or (), np.ravel(result).tolist()):
                if isinstance(element, int | dim.Expr) and not dim.is_anonymous(element):
                    assert dim.evaluate(element, bound) == real, (name, known.values, bound)
                elif isinstance(element, float):
                    assert element == real, name
    assert runs, "the model runs at no size"
    return inference


@pytest.fixture
def infer():
    return _infer


@pytest.fixture
def compare():
    return _compare
