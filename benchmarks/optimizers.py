"""Optimizers file to file, side by side: whether the result is right, its nodes and latency, and its cost."""

import statistics
import subprocess
from collections import Counter, defaultdict
from time import perf_counter, process_time

import numpy as np
import onnx
import onnx.inliner
from measure import feeds_of, in_fresh_process, row

from onnxwright.verify.runtime import open_session

_OURS = {"": "", "-exact": "exact=True", "-23": "opset=23", "-ort": "target='onnxruntime'", "-f16": "dtype='float16'"}
_SAVE = "onnx.save(model, out, save_as_external_data={external}, location='out.onnx.data')"
TOOLS = {
    **{
        f"onnxwright{mode}": ("from onnxwright import optimize", f"optimize(source, {options}).save(out)")
        for mode, options in _OURS.items()
    },
    "onnxwright-cli": (
        "from onnxwright.cli import onnxwright",
        "onnxwright(['optimize', source, out], standalone_mode=False, obj=True)",
    ),
    "onnxsim": ("import onnx, onnxsim", f"model = onnxsim.simplify(source)[0]; {_SAVE}"),
    "onnxslim": ("import onnxslim", "onnxslim.slim(source, out, save_as_external_data={external})"),
    "onnxscript": (
        "import onnx_ir, onnxscript.optimizer",
        "model = onnx_ir.load(source); onnxscript.optimizer.optimize(model)\n"
        "onnx_ir.save(model, out, external_data='out.onnx.data' if {external} else None)",
    ),
    "onnxoptimizer": ("import onnx, onnxoptimizer", f"model = onnxoptimizer.optimize(onnx.load(source)); {_SAVE}"),
    "ort-basic": (
        "import onnxruntime as ort",
        "options = ort.SessionOptions(); options.optimized_model_filepath = out\n"
        "options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC\n"
        "key = 'session.optimized_model_external_initializers_file_name'\n"
        "if {external}: options.add_session_config_entry(key, 'out.onnx.data')\n"
        "ort.InferenceSession(source, options)",
    ),
}
COLUMNS = ("nodes", "transposes", "work_s", "wall_s", "peak_mb", "run_ms")


def _operators(graph):
    found = Counter(node.op_type for node in graph.node if node.op_type != "Constant")
    bodies = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return sum(map(_operators, bodies), found)


def _counts(path):
    model = onnx.load(path, load_external_data=False)
    found = _operators((onnx.inliner.inline_local_functions(model) if model.functions else model).graph)
    return {"nodes": found.total(), "transposes": found["Transpose"]}


def _outputs(path, feeds):
    session = open_session(path)
    return [output for feed in feeds for output in session.run(None, feed)]


def _verdict(expected, path, feeds, tolerance):
    try:
        onnx.checker.check_model(path)
        outputs = _outputs(path, feeds)
    except Exception:
        return "invalid"
    for want, got in zip(expected, outputs, strict=True):
        scale = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
        if want.shape != got.shape or not np.allclose(got, want, 0, tolerance * scale + 1e-6, equal_nan=True):
            return "wrong"
    return "ok"


def _latencies_ms(paths, feed):
    sessions = {tool: open_session(path, optimized=True, threads=1) for tool, path in paths.items()}
    times, stop = defaultdict(list), perf_counter() + len(paths)
    while len(times["source"]) < 15 or perf_counter() < stop:
        for tool, session in sessions.items():
            session.run(None, feed)  # Brings its weights back into the caches.
            start = process_time()
            session.run(None, feed)
            times[tool].append(process_time() - start)
    return {tool: 1000 * statistics.median(spent) for tool, spent in times.items()}


def _measure(source, folder, options):
    """The figures of the source and of each tool whose result is right, and the verdicts on the others."""
    feeds = feeds_of(source)
    expected = _outputs(source, feeds)
    external = any(tensor.external_data for tensor in onnx.load(source, load_external_data=False).graph.initializer)
    figures, faults, paths = {"source": _counts(source)}, {}, {"source": source}
    for tool in options.tools:
        out = folder / tool / "out.onnx"
        out.parent.mkdir(exist_ok=True)
        imports, work = TOOLS[tool]
        try:
            cost = in_fresh_process(imports, work.format(external=external), source, out, options.repeat)
            verdict = _verdict(expected, out, feeds, 2e-2 if tool.endswith("f16") else 1e-3)
        except subprocess.SubprocessError:
            verdict = "crash"
        if verdict == "ok":
            figures[tool], paths[tool] = _counts(out) | cost._asdict(), out
        else:
            faults[tool] = verdict
    for tool, spent in (_latencies_ms(paths, feeds[0]) if options.latency else {}).items():
        figures[tool]["run_ms"] = spent
    return figures, faults


def run(models, folder, options):
    row("model", "tool", *COLUMNS)
    ratios = defaultdict(lambda: defaultdict(list))
    for source in models:
        figures, faults = _measure(source, folder, options)
        peers = [found for tool, found in figures.items() if not tool.startswith(("source", "onnxwright"))]
        for tool, found in figures.items():
            row(source.stem, tool, *(found.get(column, "") for column in COLUMNS))
            for column in found.keys() - {"transposes"}:
                base = [figures["source"]] if column == "run_ms" else peers
                ratios[tool][column] += [found[column] / min(other[column] for other in base)] if base else []
        for tool, verdict in faults.items():
            row(source.stem, tool, verdict)
    print("\nGeometric means over the best right peer on each model; run_ms is over the source's.")
    for tool, found in ratios.items():
        row("", tool, *(statistics.geometric_mean(found[column]) if found[column] else "" for column in COLUMNS))
