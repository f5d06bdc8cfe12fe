"""The defects of onnxruntime 1.23 for which a case is not judged with that release. tests/conftest.py has the rest."""

import re

import onnx.inliner
from support import ort

from fuzzing.protos import nodes, operators, opset_of, with_outputs
from fuzzing.runtime import Runtime

IS_OLD = tuple(map(int, ort.__version__.split(".")[:2])) < (1, 32)


def old_defect(trial, detail):
    """Why the installed runtime cannot judge the case, or an empty text."""
    if not IS_OLD or trial.result is None:
        return ""
    if opset_of(trial.result) > opset_of(trial.source) and _has_poor_kernel(trial, detail):
        return "the old runtime has no sound kernel in the later opset"
    if "Attention" in operators(trial.source) | operators(trial.result):
        return "the old runtime's Attention refuses some masks, and gives NaN for others"
    if operators(trial.source) & {"Erf", "PRelu"} and "nan" in detail.partition("\n")[0]:
        return "the old runtime's Erf makes 1 of NaN, and its PRelu NaN of an infinity"
    if trial.options.get("target") == "onnxruntime" and re.search("cannot broadcast on dim|Reshape_token", detail):
        return "the target is the new runtime, whose fast forms take an empty batch"
    return "the old runtime gets the source wrong on an empty tensor" if _mistreats_empty(trial) else ""


def _has_poor_kernel(trial, detail):
    counts = any(
        entry.name == "count_include_pad" and entry.i for node in nodes(trial.source) for entry in node.attribute
    )
    return counts or "Could not find an implementation" in detail


def _mistreats_empty(trial):
    """A reduction of no elements ignores negative axes, and `GatherND` makes up what it reads from no elements."""
    source = onnx.inliner.inline_local_functions(trial.source)
    suspects = [node for node in nodes(source) if node.op_type.startswith("Reduce") or node.op_type == "GatherND"]
    names = [name for node in source.graph.node for name in node.output if name]
    runtime = Runtime(with_outputs(source, names))
    for feeds, _ in trial.runs if suspects else ():
        arrays = runtime.run(feeds)
        values = feeds | dict(zip(names, arrays if isinstance(arrays, list) else ()))
        # What a subgraph computes cannot be seen, so there any empty tensor counts.
        empty = {name for name, array in values.items() if getattr(array, "size", 1) == 0}
        if any(node.input[0] in empty or (empty and node.input[0] not in values) for node in suspects):
            return True
    return False
