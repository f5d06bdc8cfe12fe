"""Symbolic shapes against those that onnxruntime produces, and the time to infer them.

A tensor is solved where each size evaluates, from the input dimensions alone, to the real one on each set of inputs.
"""

from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnx_ir
from measure import feeds_of, row, taking_turns
from onnx_shape_inference import infer_symbolic_shapes

from onnxwright import OnnxwrightError, ShapeInference
from onnxwright.verify.runtime import open_session


def _without_notes(path):
    """The model with a name on each free input dimension, and no other shapes."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for index, (_, _, dim) in enumerate(_free_axes(model)):
        dim.dim_param = dim.dim_param if dim.dim_param.isidentifier() else f"free{index}"
    return model


def _free_axes(model):
    shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return [(name, axis, dim) for name, dims in shapes.items() for axis, dim in enumerate(dims) if dim.dim_value <= 0]


def _real_shapes(model, feeds):
    """For each set of inputs, the sizes of the symbols and the shape of each tensor."""
    names = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output if name]
    probe = onnx.load_from_string(model.SerializeToString())
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe)
    for feed in feeds:
        arrays = zip(names, session.run(None, feed))
        sizes = {dim.dim_param: feed[name].shape[axis] for name, axis, dim in _free_axes(model)}
        yield sizes, {name: array.shape for name, array in arrays if isinstance(array, np.ndarray)}


def _infer(model):
    inference = ShapeInference()
    inference.run_model(model)
    return inference


def _infer_by_peer(model):
    return onnx_ir.to_proto(infer_symbolic_shapes(onnx_ir.from_proto(model)))


def _grade(inference, name, runs):
    try:
        return "solved" if all(inference.evaluate_shape(name, sizes) == real[name] for sizes, real in runs) else "wrong"
    except OnnxwrightError:
        return "unknown"


def run(models, folder, options):
    columns, total = ("solved", "unknown", "wrong", "ours_s", "peer_s"), Counter()
    row("model", "peer", *columns)
    for path in models:
        model = _without_notes(path)
        runs, inference = list(_real_shapes(model, feeds_of(path))), _infer(model)
        figures = Counter(_grade(inference, name, runs) for name in runs[0][1])
        figures.update(taking_turns({"ours_s": partial(_infer, model), "peer_s": partial(_infer_by_peer, model)}, 1))
        row(path.stem, "onnx-shape-inference", *(figures[column] for column in columns))
        total.update(figures)
    row("all", "", *(total[column] for column in columns))
