"""Whether what a result declares is true. Each function returns a description of what is not, or None."""

import onnx

from fuzzing.inputs import with_fixed_sizes
from fuzzing.models import is_valid
from fuzzing.protos import dimensions, nodes, with_outputs, without_notes
from fuzzing.runtime import Runtime


def wrong_output_size(trial, outputs):
    """A stale number may stay on an output that no node reads: it misleads no runtime, and may not be disprovable."""
    read = {name for node in nodes(trial.result) for name in node.input}
    for before, declared, array in zip(trial.source.graph.output, trial.result.graph.output, outputs):
        for axis in _wrong_axes(declared, array):
            if declared.name in read or dimensions(before)[axis : axis + 1] != [dimensions(declared)[axis]]:
                return _describe(declared, array)
    return None


def wrong_inner_size(trial):
    """It takes one more session, so it is done only where the source has notes that could have been carried over."""
    if not trial.source.graph.value_info:
        return None
    unknown = {name for node in nodes(trial.result) if node.domain for name in node.output}  # The source's notes stay.
    notes = [declared for declared in trial.result.graph.value_info if declared.name not in unknown]
    runtime = Runtime(with_outputs(trial.result, [declared.name for declared in notes]))
    for feeds, _ in trial.runs if notes else ():
        arrays = runtime.run(feeds)
        for declared, array in zip(notes, arrays) if isinstance(arrays, list) else ():
            if _wrong_axes(declared, array):
                return _describe(declared, array)
    return None


def invalidity(trial):
    """Stale notes may make the source invalid, and must not reach the result."""
    try:
        onnx.checker.check_model(trial.result, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error) if is_valid(_with_true_declarations(trial)) else None
    return None


def _with_true_declarations(trial):
    """The source at the sizes that were fixed, with only those numbers on its outputs that a run bears out.

    onnx may dispute even these. It also takes an input's default for its value, which may not fit such sizes.
    """
    model = without_notes(with_fixed_sizes(trial.source, trial.options))
    for cleared, declared, array in zip(model.graph.output, trial.source.graph.output, trial.runs[0][1]):
        cleared.CopyFrom(declared)
        for axis in _wrong_axes(declared, array):
            dimensions(cleared)[axis].Clear()
    return model


def _wrong_axes(declared, array):
    sizes = enumerate(zip(dimensions(declared), getattr(array, "shape", ())))
    return [axis for axis, (size, actual) in sizes if size.HasField("dim_value") and 0 <= size.dim_value != actual]


def _describe(declared, array):
    return f"{onnx.helper.printable_value_info(declared)} has the shape {list(array.shape)}"
