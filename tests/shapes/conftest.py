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


def _compare(text, opset=18, sizes=(0, 1, 2, 3, 6), solved=True, may_fail=False):
    """Hold every type, size and element that is inferred against onnxruntime, at all sizes at which the model runs."""
    model = parse(text, opset)
    makes_sequence = ("SequenceConstruct", "SplitToSequence")
    names = [name for node in model.graph.node if node.op_type not in makes_sequence for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    symbols = sorted({d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim} - {""})
    inference = None
    try:
        runner = session(model)
    except Exception:
        if may_fail:
            return None
        raise
    for combination in itertools.product(sizes, repeat=len(symbols)):
        bound = dict(zip(symbols, combination))
        try:
            results = runner.run(None, random_feeds(model, bound))
        except Exception:
            continue
        inference = inference or _infer(text, opset)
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
    assert inference or may_fail, "the model runs at no size"
    return inference


@pytest.fixture
def infer():
    return _infer


@pytest.fixture
def compare():
    return _compare
