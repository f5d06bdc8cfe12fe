"""Small models from text, and what onnxruntime makes of them."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

ort.set_default_logger_severity(4)


def parse(text, opset=18, ir_version=9):
    """A model from a graph in ONNX's text syntax; text with a header of its own keeps that."""
    header = "" if "ir_version" in text else f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n'
    return onnx.parser.parse_model(header + text)


def session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, feeds):
    return session(model).run(None, feeds)


def op_types(model):
    """The operators of a model or graph in order, those of subgraphs after their owner."""
    graph = model.graph if isinstance(model, onnx.ModelProto) else model
    found = []
    for node in graph.node:
        found.append(node.op_type)
        found += [op for attribute in node.attribute if attribute.HasField("g") for op in op_types(attribute.g)]
    return found


def random_feeds(model, sizes=None, seed=0):
    """Inputs for a model; a symbol that `sizes` leaves out is 3."""
    rng, feeds = np.random.default_rng(seed), {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in (value for value in model.graph.input if value.name not in defaults):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            d.dim_value if d.HasField("dim_value") else (sizes or {}).get(d.dim_param, 3) for d in tensor.shape.dim
        ]
        data = (
            rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2 if dtype.kind == "b" else 4, shape)
        )
        feeds[value.name] = np.asarray(data).astype(dtype)
    return feeds


def _loads(opset):
    try:
        return bool(session(parse("g (float x) => (float y) { y = Neg(x) }", opset)))
    except Exception:
        return False


NEWEST_OPSET = next(filter(_loads, range(onnx.defs.onnx_opset_version(), 0, -1)))
"""The newest that both the installed onnx and the installed onnxruntime know."""
