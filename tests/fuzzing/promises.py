"""The promises of docs/optimizing.md, checked on one case."""

import traceback
from typing import NamedTuple

from support import op_types

from fuzzing.declarations import invalidity, wrong_inner_size, wrong_output_size
from fuzzing.excuses import Mismatch, excuse_for, is_documented_refusal
from fuzzing.inputs import promised_inputs, with_fixed_sizes
from fuzzing.models import is_valid
from fuzzing.old_runtime import old_defect
from fuzzing.protos import dimensions, opset_of, without_notes
from fuzzing.runtime import Runtime
from fuzzing.trial import Trial
from onnxwright import OnnxwrightError, optimize, replay


class Outcome(NamedTuple):
    fault: str = ""
    """The promise that was broken."""
    detail: str = ""
    discard: str = ""
    """Why the case, or one of its runs, could not be judged."""
    fired: frozenset = frozenset()


class Broken(Exception):
    """Its arguments are the promise and the details."""


def _require(holds, promise, detail=""):
    if not holds:
        raise Broken(promise, detail)


def examine(case):
    trial, fired = Trial(case), frozenset()
    if not trial.runs:
        return Outcome(discard="the source runs on none of the inputs")
    try:
        result = optimize(case.model, **case.options)
        trial.result, fired = result.to_onnx(), frozenset(record.pattern_name for record in result.rewrites)
        replayed = replay(case.model, result.rewrites)
        excuse = _check_outputs(trial)
        if not excuse:
            _require(not (text := invalidity(trial)), "the result is invalid", text)
            _require(not (text := wrong_inner_size(trial)), "a note declares a wrong size", text)
        _check_interface(trial)
        is_same = replayed.SerializeToString() == trial.result.graph.SerializeToString()
        if result.target.named_sizes:  # Records do not say which notes to write. A log does, by its options.
            is_same = op_types(replayed) == op_types(trial.result)
        _require(is_same, "replay gives another graph")
        _check_second_run(trial)
    except Broken as broken:
        if defect := old_defect(trial, str(broken.args[1])):
            return Outcome(discard=defect, fired=fired)
        return Outcome(*broken.args, fired=fired)
    except Exception as error:
        if isinstance(error, OnnxwrightError) and trial.result is None:
            if is_documented_refusal(error):
                return Outcome(discard="a node has no equivalent in the opset that was asked for")
            if trial.fixes_sizes and not is_valid(without_notes(with_fixed_sizes(case.model, case.options))):
                return Outcome(discard="the source is invalid at the sizes that were asked for")
            return Outcome("the model is refused", str(error))
        return Outcome(f"{type(error).__name__} is raised", traceback.format_exc(-3), fired=fired)
    return Outcome(discard=excuse, fired=fired)


def _check_outputs(trial):
    """Returns an excuse, if one was needed."""
    excused = ""
    for deployed in (False, True):
        runtime = Runtime(trial.result, deployed)
        for feeds, want in trial.runs:
            got = runtime.run(feeds)
            for promise, text in _comparisons(trial, feeds, want, got, deployed):
                if text:
                    excused = excuse_for(Mismatch(trial, promise, feeds, want, got, deployed))
                    _require(excused, promise + " as deployed" * deployed, f"{text}\non {_describe(feeds)}")
                    break
    return excused


def _comparisons(trial, feeds, want, got, deployed):
    yield "the result fails" if isinstance(got, Exception) else "an output is wrong", trial.difference(feeds, want, got)
    if not deployed:
        yield "an output declares a wrong size", wrong_output_size(trial, got)
        yield "an exact result has other bits", trial.options.get("exact") and trial.changed_bits(want, got)


def _describe(feeds):
    return ", ".join(
        f"{name} = {array.dtype}{list(array.shape)}" + (f" {array.ravel()}" if 0 < array.size <= 24 else "")
        for name, array in feeds.items()
    )


def _check_interface(trial):
    source, result, options = trial.source, trial.result, trial.options
    for before, after in ((source.graph.input, result.graph.input), (source.graph.output, result.graph.output)):
        _require(list(map(_signature, before)) == list(map(_signature, after)), "the inputs or outputs have changed")
    wanted, found = promised_inputs(source, options), promised_inputs(result)
    _require(_numbers(wanted) == _numbers(found), "an input declares other sizes", f"{found}, not {wanted}")
    is_declared_anew = trial.fixes_sizes or options.get("target") == "tract"
    _require(is_declared_anew or source.graph.input == result.graph.input, "an input is declared differently")
    gone = _names(promised_inputs(source)) - {
        size.dim_param for value in result.graph.input for size in dimensions(value)
    }
    left = gone & {size.dim_param for value in result.graph.output for size in dimensions(value)}
    _require(not left, "an output declares a name that has gone", str(left))
    if "opset" in options:
        _require(opset_of(result) == options["opset"], "the opset is not the one asked for")
    elif "target" not in options:
        _require(opset_of(result) == opset_of(source), "the opset has changed")
        _require(result.ir_version <= source.ir_version, "the IR version has risen")


def _signature(declared):
    return declared.name, declared.type.WhichOneof("value"), declared.type.tensor_type.elem_type


def _numbers(inputs):
    return [[size if isinstance(size, int) else None for size in shape] for _, shape in inputs.values()]


def _names(inputs):
    return {size for _, shape in inputs.values() for size in shape if isinstance(size, str)}


def _check_second_run(trial):
    options = {name: value for name, value in trial.options.items() if name not in ("dims", "shapes")}
    again = [record.pattern_name for record in optimize(trial.result, **options).rewrites]
    _require(not again, "a second run finds more to do", ", ".join(again))
