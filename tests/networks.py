"""Small networks with seeded weights, and the measures by which their quantized forms are judged."""

import re

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper
from support import parse, random_feeds


def network(text, opset=18, ir_version=9, dtype=np.float32, seed=0, **weights):
    """A model from text. Each weight is an array, or a shape to fill with numbers that keep activations near 1."""
    model, rng = parse(text, opset, ir_version), np.random.default_rng(seed)
    for name, given in weights.items():
        if isinstance(given, tuple):
            terms = np.prod(given[1:]) if len(given) > 2 else max(given) if len(given) > 1 else 4
            given = rng.standard_normal(given) / np.sqrt(terms)
        given = np.asarray(given)
        model.graph.initializer.append(
            numpy_helper.from_array(given.astype(dtype) if given.dtype.kind == "f" else given, name)
        )
    return model


def normal(*shape, seed=1):
    return (np.random.default_rng(seed).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def items(model, count=12, first=0, **sizes):
    """Indices run up to 40, so that each table in these tests must have that many entries."""
    found = [random_feeds(model, {"s": 24, "n": 2} | sizes, seed) for seed in range(first, first + count)]
    for seed, feeds in enumerate(found, first):
        for name in filter(re.compile("ids").match, feeds):
            feeds[name] = np.random.default_rng(seed).integers(-40, 40, feeds[name].shape)
    return found


def outputs(model, sets, optimized=True):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [session.run(None, feeds) for feeds in sets]


def error(source, result, sets, optimized=True):
    """The largest of the outputs' relative errors in the 2-norm, over all sets of inputs."""
    errors = []
    for want, got in zip(zip(*outputs(source, sets, False)), zip(*outputs(result, sets, optimized)), strict=True):
        assert [(a.shape, a.dtype) for a in want] == [(a.shape, a.dtype) for a in got]
        want, got = (np.concatenate([a.ravel() for a in side]).astype(np.float64) for side in (want, got))
        errors.append(np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-300))
    return np.max(errors)


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def stored(model):
    return {t.name: numpy_helper.to_array(t) for graph in graphs(model.graph) for t in graph.initializer}


def weight_bytes(model):
    return sum(len(t.SerializeToString()) for graph in graphs(model.graph) for t in graph.initializer)


def deployed_operators(model, folder):
    """Those that are left once onnxruntime has optimized the model."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.optimized_model_filepath = str(folder / "deployed.onnx")
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(folder / "deployed.onnx").graph.node]


def mlp(**changes):
    text = """g (float[n, s, 64] x) => (float[n, s, 48] y) {
        [first] a = MatMul(x, w1)  b = Add(a, b1)  c = Tanh(b)
        [second] d = MatMul(c, w2)  e = Tanh(d)
        [third] y = MatMul(e, w3) }"""
    return network(text, **{"w1": (64, 96), "b1": (96,), "w2": (96, 64), "w3": (64, 48)} | changes)


def residual_network(element="float", **changes):
    """With a branch, a depthwise convolution, a concatenation and both kinds of pool."""
    text = f"""g ({element}[n, 3, 20, 20] x) => ({element}[n, 40] y) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
        c = Conv<pads=[1, 1, 1, 1]>(p, w2, b2)  d = Relu(c)
        e = Conv(d, w3)  f = Add(e, p)  r = Relu(f)
        h = Conv<group=16, auto_pad="SAME_UPPER">(r, w4, b4)  i = Clip(h, zero, six)
        j = Concat<axis=1>(i, r)
        k = Conv<group=2, strides=[2, 2], dilations=[2, 1]>(j, w5)
        l = GlobalAveragePool(k)  m = Flatten(l)  y = Gemm<transB=1>(m, w6, b6) }}"""
    shapes = {
        "w1": (16, 3, 3, 3),
        "w2": (24, 16, 3, 3),
        "w3": (16, 24, 1, 1),
        "w4": (16, 1, 3, 3),
        "w5": (64, 16, 3, 3),
    }
    rest = {"w6": (40, 64), "b1": (16,), "b2": (24,), "b4": (16,), "b6": (40,), "zero": 0.0, "six": 6.0}
    return network(text, **shapes | rest | changes)


def language_model(ending="y = MatMul(h, copy)", **changes):
    """With a table that is tied to the last product, and a gated layer."""
    table = normal(200, 64) * 8
    text = f"""g (int64[n, s] ids) => (float[?, ?] y) {{
        e = Gather(table, ids)  a = LayerNormalization(e, gain, shift)
        g = MatMul(a, gate)  u = MatMul(a, up)  t = Sigmoid(g)  m = Mul(t, u)  d = MatMul(m, down)
        r = Add(e, d)  o = LayerNormalization(r, last)  h = Flatten<axis=2>(o)  {ending} }}"""
    weights = {"table": table, "gate": (64, 128), "up": (64, 128), "down": (128, 64), "shift": (64,)}
    weights |= {"gain": np.linspace(0.5, 2, 64), "last": np.linspace(2, 0.5, 64)}
    return network(text, **weights | ({"copy": table.T} if "copy" in ending else {}) | changes)
