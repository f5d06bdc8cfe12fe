"""Quantizing: what each result loses and gains, beside other quantizers and the results that stay in floats.

It takes the models that have folders of real inputs beside them, NAME.calibration and NAME.evaluation.
"""

import subprocess
import time
from functools import partial

import numpy as np
import onnx
from measure import feeds_of, in_fresh_process, row
from optimizers import TOOLS

from onnxwright.verify.runtime import open_session
from onnxwright.verify.timing import time_pair

_FOLDER = "source.removesuffix('onnx') + 'calibration'"
_ITEMS = f"(dict(np.load(file)) for file in sorted(pathlib.Path({_FOLDER}).glob('*.npz')))"
_ORT = (
    "import pathlib, numpy as np, onnx, onnxruntime.quantization as q, onnxruntime.quantization.matmul_nbits_quantizer"
)
# Scales by channel need opset 13.
_LOAD = """
model = onnx.load(source)
if model.opset_import[0].version < 13: model = onnx.version_converter.convert_version(model, 13)
"""
_DYNAMIC = "q.quantize_dynamic(source, out, per_channel=True, reduce_range=True)"
_STATIC = f"""{_LOAD}
items = {_ITEMS}
reader = type('Reader', (q.CalibrationDataReader,), {{'get_next': lambda self: next(items, None)}})()
onnx.save(model, out + '.loaded')
q.quant_pre_process(out + '.loaded', out + '.prepared', skip_symbolic_shape=True)
settings = dict(per_channel=True, reduce_range=True, activation_type=q.QuantType.QUInt8)
q.quantize_static(out + '.prepared', out, reader, **settings)
"""
_BLOCKS = """
settings = q.matmul_nbits_quantizer.DefaultWeightOnlyQuantConfig(32, False, accuracy_level=4, bits={})
quantizer = q.matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(source), algo_config=settings)
quantizer.process()
onnx.save(quantizer.model.model, out)
"""
# Without its telemetry package, NNCF sends nothing.
_NNCF = "sys.modules['openvino_telemetry'] = None; import pathlib, numpy as np, onnx, nncf"
_NNCF_INT4 = (
    "compress_weights(onnx.version_converter.convert_version(model, 21), dataset=data, group_size=32, "
    "mode=nncf.CompressWeightsMode.INT4_ASYM, awq=True, scale_estimation=True)"
)


def _ours(dtype):
    imports, work = TOOLS["onnxwright"][0], "optimize(source, target='onnxruntime', dtype={!r}, {}).save(out)"
    calibration = {dtype: f"calibration={_FOLDER}", f"{dtype}, no data": ""}
    return {name: (imports, work.format(dtype, option)) for name, option in calibration.items()}


def _nncf(call):
    return _NNCF, f"{_LOAD}data = nncf.Dataset(list({_ITEMS})); onnx.save(nncf.{call}, out)"


def tools(model):
    """Each other quantizer gets the settings that suit this kind of model."""
    graph = onnx.load(model, load_external_data=False).graph
    in_floats = {name: TOOLS[name] for name in ("onnxwright", "onnxwright-ort", "onnxsim", "onnxslim")}
    found = {name: (imports, work.format(external=False)) for name, (imports, work) in in_floats.items()} | _ours(
        "int8"
    )
    if sum(node.op_type == "Conv" for node in graph.node) > 4:
        return found | {"ort-static": (_ORT, _STATIC), "nncf": _nncf("quantize(model, data)")}
    found |= {"ort-dynamic": (_ORT, _DYNAMIC), "ort-blocks8": (_ORT, _BLOCKS.format(8))}
    if any("past" in value.name for value in graph.input):
        return found | _ours("int4") | {"ort-blocks4": (_ORT, _BLOCKS.format(4)), "nncf-int4": _nncf(_NNCF_INT4)}
    return found | {"nncf": _nncf("quantize(model, data, model_type=nncf.ModelType.TRANSFORMER)")}


def first_outputs(session, files):
    """The rows of the first output, for each file in turn."""
    outputs = (session.run([session.get_outputs()[0].name], dict(np.load(file)))[0] for file in files)
    return [output.reshape(-1, output.shape[-1]) for output in outputs]


def log_probabilities(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def losses(expected, found):
    """The relative error, the mean divergence of the rows' softmax, and the share of rows that keep their top entry."""
    difference, size, divergences, same_top = 0.0, 0.0, [], []
    for want, got in ((a.astype(np.float64), b) for a, b in zip(expected, found, strict=True)):
        difference, size = difference + np.square(got - want).sum(), size + np.square(want).sum()
        truth = log_probabilities(want)
        divergences += [*(np.exp(truth) * (truth - log_probabilities(got))).sum(-1)]
        same_top += [*(want.argmax(-1) == got.argmax(-1))]
    return float(np.sqrt(difference / size)), float(np.mean(divergences)), float(np.mean(same_top))


def run(models, folder, options):
    row("model", "tool", "error", "kl", "same_top", "latency", "size", "cpu_s", "peak_mb")
    for model in models:
        if not (files := sorted(model.with_suffix(".evaluation").glob("*.npz"))):
            continue
        source, out, feeds = open_session(model, True, 1), folder / "out.onnx", feeds_of(model)[0]
        expected = first_outputs(source, files)
        for name, tool in tools(model).items():
            if not name.startswith(tuple(options.rows)):
                continue
            try:
                cost = in_fresh_process(*tool, model, out, options.repeat, "process_time")
            except subprocess.CalledProcessError as error:
                row(model.stem, name, "fails: " + error.stderr.strip().rpartition("\n")[2])
                continue
            result = open_session(out, True, 1)
            runs = (partial(session.run, None, feeds) for session in (source, result))
            latency, size = time_pair(*runs, 2.0, time.process_time).ratio, out.stat().st_size / model.stat().st_size
            lost = losses(expected, first_outputs(result, files))
            row(model.stem, name, *lost, latency, size, cost.work_s, cost.peak_mb)
