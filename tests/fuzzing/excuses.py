"""The differences that are not the optimizer's fault. Each is counted as a discard, so keep them narrow."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import onnx.inliner
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from fuzzing.inputs import with_fixed_sizes
from fuzzing.protos import (
    constants,
    copied,
    inner_operators,
    nodes,
    operators,
    with_outputs,
    without_notes,
)
from fuzzing.runtime import Runtime
from fuzzing.trial import Trial
from onnxwright.testing.rounding import tensors


class Mismatch(NamedTuple):
    """A run of the result that did not give the source's outputs."""

    trial: Trial
    promise: str
    feeds: dict
    want: list
    got: list | Exception
    deployed: bool

    @property
    def has_wrong_values(self):
        """As opposed to other shapes, or a failure."""
        return isinstance(self.got, list) and _shapes(self.got) == _shapes(self.want)

    @property
    def new_operators(self):
        return operators(self.trial.result) - operators(self.trial.source)

    def is_fed(self, test):
        return any(test(array).any() for array in self.feeds.values() if array.dtype.kind == "f")

    def source_differs_in(self, runtime):
        return self.trial.difference(self.feeds, self.want, runtime.run(self.feeds))

    def steps(self):
        """Each node of the source's main graph, with the float tensors that it reads and writes in this run."""
        source = onnx.inliner.inline_local_functions(self.trial.source)
        names = [name for node in source.graph.node for name in node.output if name]
        arrays = Runtime(with_outputs(source, names)).run(self.feeds)
        values = self.feeds | dict(zip(names, arrays if isinstance(arrays, list) else ()))
        floats = {name: array for name, array in values.items() if getattr(array, "dtype", np.dtype(int)).kind == "f"}
        for node in source.graph.node:
            yield node, *([floats[name] for name in side if name in floats] for side in (node.input, node.output))

    def by_specification(self):
        """What onnx's reference makes of the source: its outputs, or an exception."""
        source = copied(self.trial.source)
        for node in (node for node in nodes(source) if node.op_type == "SampleOp"):
            node.op_type, node.domain = "Identity", ""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ReferenceEvaluator(source).run(None, self.feeds)
        except Exception as error:
            return error


def _shapes(outputs):
    return [[array.shape for array in tensors(output)] for output in outputs]


def _source_breaks_when_deployed(mismatch):
    return mismatch.deployed and mismatch.source_differs_in(mismatch.trial.as_deployed)


def _source_is_unsteady(mismatch):
    return any(mismatch.source_differs_in(mismatch.trial.as_written) for _ in range(5))


def _source_joins_misfits(mismatch):
    """onnxruntime lets an empty tensor into a `Concat` that it does not fit, and may leave that part unwritten."""
    for node, read, _ in mismatch.steps():
        if node.op_type == "Concat" and len({tuple(np.delete(array.shape, node.attribute[0].i)) for array in read}) > 1:
            return True
    return "except for the concatenation axis must match" in str(mismatch.by_specification())


def _window_does_not_fit(mismatch):
    """ONNX has no result for that. onnxruntime gives an empty one or a shorter window, and its optimizer another."""
    for node, read, _ in mismatch.steps() if mismatch.deployed else ():
        lists = {entry.name: entry.ints for entry in node.attribute}
        if node.op_type.endswith("Pool") and "kernel_shape" in lists and read:
            margins = np.reshape(lists["pads"], (2, -1)).sum(0) if "pads" in lists else 0
            if (np.add(read[0].shape[2:], margins) < lists["kernel_shape"]).any():
                return True
    return False


def _loop_gathers_nothing(mismatch):
    """With no trip, onnxruntime gives what a `Loop` gathers the inner sizes that it can infer, and 0 for the others."""
    if isinstance(mismatch.got, Exception) or "Loop" not in operators(mismatch.trial.source):
        return False
    pairs = zip(mismatch.want, mismatch.got)
    patched = [want if np.shape(want)[:1] == np.shape(got)[:1] == (0,) else got for want, got in pairs]
    return not mismatch.has_wrong_values and not mismatch.trial.difference(mismatch.feeds, mismatch.want, patched)


def _source_is_misled_by_notes(mismatch):
    """As deployed, that shows at other sizes, where the numbers that the runtime has folded are false."""
    trial = mismatch.trial
    is_misled = mismatch.deployed and any(
        trial.difference(feeds, want, trial.as_deployed.run(feeds)) for feeds, want in trial.runs
    )
    modes = (False, True) if is_misled else (False,)
    return any(mismatch.source_differs_in(Runtime(without_notes(trial.source), deployed)) for deployed in modes)


def _fixed_source_breaks_when_deployed(mismatch):
    """The sizes that were asked for, such as 0 channels, may be too much for the runtime with no rewrite at all."""
    trial = mismatch.trial
    if not (mismatch.deployed and trial.fixes_sizes):
        return False
    return mismatch.source_differs_in(Runtime(with_fixed_sizes(trial.source, trial.options), deployed=True))


def _runtime_quantizes_a_product(mismatch):
    """By design it multiplies in 8 bits by a weight that the source dequantizes, unless a second node reads that."""
    graph = mismatch.trial.source.graph
    weights = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    if not (mismatch.deployed and any(node.op_type == "MatMul" and node.input[1] in weights for node in graph.node)):
        return False
    unquantized = Runtime(mismatch.trial.result, deployed=True, without=["QDQSelectorActionTransformer"])
    return mismatch.has_wrong_values and not mismatch.source_differs_in(unquantized)


def _nan_meets_a_choice(mismatch):
    """Whether onnxruntime takes NaN for the largest of some elements depends on where it stands."""
    choosers = {"GlobalMaxPool", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK"}
    # A pool that has taken in a `Pad` sees other elements, which is no matter of order.
    if _padded_pools(mismatch.trial.result) <= _padded_pools(mismatch.trial.source):
        choosers.add("MaxPool")
    return mismatch.has_wrong_values and any(
        (node.op_type in choosers and any(np.isnan(array).any() for array in read))
        or (choosers & inner_operators(node) and mismatch.is_fed(lambda array: ~np.isfinite(array)))
        for node, read, _ in mismatch.steps()
    )


def _padded_pools(model):
    pools = [node for node in nodes(model) if node.op_type == "MaxPool"]
    return sum(any(entry.ints) for node in pools for entry in node.attribute if entry.name == "pads")


def _source_overflows(mismatch):
    """It sums or squares huge numbers, such as a `Clip` makes of infinities. Another order may stay finite."""
    overflowing = {
        "AveragePool",
        "BatchNormalization",
        "Conv",
        "Gemm",
        "MatMul",
        "Mul",
        "Pow",
        "ReduceMean",
        "ReduceSum",
    }
    return mismatch.has_wrong_values and any(
        any((np.isfinite(array) & (abs(array) > np.finfo(array.dtype).max ** 0.5)).any() for array in read)
        and not all(np.isfinite(array).all() for array in written)
        for node, read, written in mismatch.steps()
        if node.op_type in overflowing
    )


def _range_is_not_finite(mismatch):
    """ONNX's definition of `DynamicQuantizeLinear` then casts NaN to an integer, for which it gives no result."""
    name = "DynamicQuantizeLinear"
    return (
        mismatch.has_wrong_values
        and name not in operators(mismatch.trial.result)
        and any(node.op_type == name and not np.isfinite(read).all() for node, read, _ in mismatch.steps())
    )


def _infinity_meets_float16(mismatch):
    """A weight that rounds to 0 makes NaN of it. That loss is what `dtype=` asks for."""
    trial = mismatch.trial
    if not ("dtype" in trial.options and mismatch.has_wrong_values and mismatch.is_fed(np.isinf)):
        return False
    weights = [abs(numpy_helper.to_array(t)) for t in constants(trial.source) if t.data_type == TensorProto.FLOAT]
    return any(((weight > 0) & (weight < 2**-14)).any() for weight in weights)


# docs/opsets.md states the next three as the price of `opset=`.


def _opset_has_no_kernel(mismatch):
    """Only for an operator that the source has: one that a rule brought in must have its kernel."""
    missing = re.search(r"Could not find an implementation for (\w+)\(", str(mismatch.got))
    return "opset" in mismatch.trial.options and missing and missing[1] in operators(mismatch.trial.source)


def _fused_operator_gets_nothing(mismatch):
    is_empty = any(array.size == 0 for array in mismatch.feeds.values())
    fused = mismatch.new_operators & {"Attention", "GroupNormalization"}
    return "opset" in mismatch.trial.options and fused and is_empty and isinstance(mismatch.got, Exception)


def _half_attention_gets_infinity(mismatch):
    is_asked = "opset" in mismatch.trial.options and "Attention" in mismatch.new_operators
    return is_asked and mismatch.trial.has_float16 and mismatch.has_wrong_values and mismatch.is_fed(np.isinf)


EXCUSES = {
    "the runtime's optimizer breaks the source": _source_breaks_when_deployed,
    "the runtime's optimizer breaks the source at the sizes that were fixed": _fixed_source_breaks_when_deployed,
    "the runtime's optimizer quantizes a product that the source marks for it": _runtime_quantizes_a_product,
    "the source differs from run to run": _source_is_unsteady,
    "the source joins tensors that do not fit": _source_joins_misfits,
    "the source pools an image that is smaller than the window": _window_does_not_fit,
    "the runtime guesses the inner sizes of what a Loop with no trip gathers": _loop_gathers_nothing,
    "stale notes mislead the runtime on the source": _source_is_misled_by_notes,
    "NaN reaches an operator that picks the largest element": _nan_meets_a_choice,
    "the source overflows": _source_overflows,
    "a lowered DynamicQuantizeLinear gets NaN or an infinity": _range_is_not_finite,
    "an infinite input meets the narrow range of float16": _infinity_meets_float16,
    "the runtime has no kernel in the opset that was asked for": _opset_has_no_kernel,
    "a fused operator that was asked for refuses empty inputs": _fused_operator_gets_nothing,
    "an infinity reaches an Attention in float16 that was asked for": _half_attention_gets_infinity,
}


def excuse_for(mismatch):
    return next((reason for reason, applies in EXCUSES.items() if applies(mismatch)), "")


def is_documented_refusal(error):
    return re.match(
        "cannot (raise|take) the .* (from|to) opset|an exact result cannot have opset|the model does not fit|"
        "the target .* takes opsets up to",
        str(error),
    )
