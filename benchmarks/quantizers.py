"""Quantizing: what a result loses and gains, beside onnxruntime's quantizer with 7-bit weights by channel.

It takes the models that have folders of real inputs beside them, NAME.calibration and NAME.evaluation.
"""

import statistics
import time

import numpy as np
import onnx
from measure import feeds_of, in_fresh_process, row

from onnxwright.verify.runtime import open_session

_DATA = "source.removesuffix('onnx') + 'calibration'"
_OURS = "from onnxwright import optimize", "optimize(source, target='onnxruntime', {}).save(out)"
_PEER = "import pathlib, numpy as np, onnxruntime.quantization as q"
_DYNAMIC = "q.quantize_dynamic(source, out, per_channel=True, reduce_range=True)"
_STATIC = f"""
files = iter(sorted(pathlib.Path({_DATA}).glob('*.npz')))
def get_next(self): return (file := next(files, None)) and dict(np.load(file))
reader = type('Reader', (q.CalibrationDataReader,), {{'get_next': get_next}})()
q.quant_pre_process(source, out + '.prepared', skip_symbolic_shape=True)
settings = dict(per_channel=True, reduce_range=True, activation_type=q.QuantType.QUInt8)
q.quantize_static(out + '.prepared', out, reader, **settings)
"""


def tools(model):
    """A convolutional network gets the peer's static form, and a model with a cache gets int4 too."""
    graph = onnx.load(model, load_external_data=False).graph
    ours = {"int8": f"dtype='int8', calibration={_DATA}", "int8, no data": "dtype='int8'"}
    if any("past" in value.name for value in graph.input):
        ours |= {"int4": f"dtype='int4', calibration={_DATA}", "int4, no data": "dtype='int4'"}
    is_convolutional = sum(node.op_type == "Conv" for node in graph.node) > 4
    peer = {"ort-static": (_PEER, _STATIC)} if is_convolutional else {"ort-dynamic": (_PEER, _DYNAMIC)}
    return {name: (_OURS[0], _OURS[1].format(options)) for name, options in ours.items()} | peer


def log_probabilities(logits):
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


def losses(source, result, files):
    """Of the first output: its relative error, and the mean divergence of the softmax of its rows."""
    name, difference, size, divergences = source.get_outputs()[0].name, 0.0, 0.0, []
    for file in files:
        want, got = (session.run([name], dict(np.load(file)))[0].astype(np.float64) for session in (source, result))
        difference, size = difference + np.square(got - want).sum(), size + np.square(want).sum()
        expected = log_probabilities(want)
        divergences += [*(np.exp(expected) * (expected - log_probabilities(got))).sum(-1).flat]
    return float(np.sqrt(difference / size)), float(np.mean(divergences))


def seconds(session, feeds):
    """The processor's time for a run with warm caches."""
    session.run(None, feeds)
    start = time.thread_time()
    session.run(None, feeds)
    return time.thread_time() - start


def run(models, folder, options):
    row("model", "tool", "error", "kl", "latency", "size", "work_s", "peak_mb")
    for model in models:
        if files := sorted(model.with_suffix(".evaluation").glob("*.npz")):
            source, out, feeds = open_session(model, True, 1), folder / "out.onnx", feeds_of(model)[0]
            for name, tool in tools(model).items():
                cost = in_fresh_process(*tool, model, out, options.repeat)
                result = open_session(out, True, 1)
                latency = statistics.median(seconds(result, feeds) / seconds(source, feeds) for _ in range(11))
                size = out.stat().st_size / model.stat().st_size
                row(model.stem, name, *losses(source, result, files), latency, size, cost.work_s, cost.peak_mb)
