"""The options that change a model's inputs or outputs, each held against what the source computes.

Rewrites have their own promises, so the values that are compared are those of the model before the first of them.
"""

import traceback
from random import Random

import numpy as np

from fuzzing.batches import batched_model
from fuzzing.cases import Case, random_case
from fuzzing.inputs import feeds_for
from fuzzing.options import NEW_BATCH, choose_surgery
from fuzzing.promises import Outcome
from fuzzing.protos import with_outputs
from fuzzing.runtime import Runtime
from onnxwright import optimize, replay
from onnxwright.errors import UsageError


def surgery_case(seed):
    rng = Random(seed)
    if seed % 2:
        model = batched_model(rng)
        size = rng.choice(("batch", NEW_BATCH))
        shapes = {v.name: [size, *[None] * (len(v.type.tensor_type.shape.dim) - 1)] for v in model.graph.input}
        return Case(model, {"shapes": shapes}, seed)
    case = random_case(seed // 2)
    return case and case._replace(options=choose_surgery(rng, case.model), sizes=(3, 2))


def examine_surgery(case):
    plain = case._replace(options={})
    feeds = list(feeds_for(plain))[4]
    feeds = {name: array for name, array in feeds.items() if name not in {t.name for t in case.model.graph.initializer}}
    # On empty inputs, some kernels leave their outputs as they found them.
    if not all(array.size for array in feeds.values()) or isinstance(Runtime(case.model).run(feeds), Exception):
        return Outcome(discard="the source does not run, or has an empty input")
    try:
        result = optimize(case.model, **case.options)
        history = result.history
        stop = len(history.records) if "keep_functions" in case.options else history.interface_records
        changed = history.replayer(stop).builder.to_onnx()
        if replay(case.model, result.rewrites) != result.to_onnx().graph:
            return Outcome("replay gives another graph")
        compare = _items if "shapes" in case.options else _cuts
        for name, want, got in compare(case, feeds, changed):
            if isinstance(want, Exception):
                return Outcome(discard="the source does not run")
            if isinstance(got, Exception):
                return Outcome("the result fails", str(got))
            if isinstance(want, np.ndarray) and not _agree(want, got):
                return Outcome("an output is wrong", f"{name} is {got}, not {want}")
    except UsageError:
        return Outcome(discard="the change is refused")
    except Exception as error:
        return Outcome(f"{type(error).__name__} is raised", traceback.format_exc(-3))
    return Outcome(fired=frozenset(history.interface_changes.values()))


def _agree(want, got):
    if want.dtype.kind != "f" or want.shape != got.shape:
        return np.array_equal(want, got)
    tolerance = 3e-2 if want.dtype == np.float16 else 1e-3
    return np.allclose(got, want, tolerance, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1), equal_nan=True)


def _items(case, feeds, changed):
    """Each item of the new batch, against the source run on copies of it."""
    names, rng = case.options["shapes"], np.random.default_rng(case.seed)
    copies = len(feeds[next(iter(names))])
    items = [{name: _varied(rng, feeds[name][:1]) for name in names} for _ in range(NEW_BATCH)]
    source = Runtime(case.model)
    alone = [source.run(feeds | {name: np.concatenate([item[name]] * copies) for name in names}) for item in items]
    found = Runtime(changed).run(feeds | {name: np.concatenate([item[name] for item in items]) for name in names})
    for failure in (*alone, found):
        if isinstance(failure, Exception):
            yield "", None if failure is found else failure, found
    for declared, got, wants in zip(changed.graph.output, found, zip(*alone)):
        axes = [axis for axis, (a, b) in enumerate(zip(got.shape, wants[0].shape)) if a != b]
        for index, want in enumerate(wants):
            item = np.concatenate([np.split(got, NEW_BATCH, axes[0])[index]] * copies, axes[0]) if axes else got
            yield declared.name, want, item


def _varied(rng, array):
    if array.dtype.kind == "f":
        return (array * rng.uniform(0.3, 1, array.shape)).astype(array.dtype)
    return rng.permuted(array)


def _cuts(case, feeds, changed):
    options, names = case.options, case.options.get("rename", {})
    wanted = {declared.name: () for declared in case.model.graph.output}
    if "outputs" in options:
        name, _, index = options["outputs"][0].partition("[")
        is_input = any(declared.name == name for declared in case.model.graph.input)
        wanted = (wanted if "..." in options["outputs"] else {}) | {
            options["outputs"][0] if is_input else name: eval(f"np.s_[{index}")
        }
    tensors = list(dict.fromkeys([*[label.partition("[")[0] for label in wanted], *options.get("start_at", ())]))
    values = Runtime(with_outputs(case.model, tensors)).run(feeds)
    if isinstance(values, Exception):
        yield "", values, None
    values = dict(zip(tensors, values))
    known = {names.get(name, name): array for name, array in (values | feeds).items()}
    found = Runtime(changed).run({v.name: known[v.name] for v in changed.graph.input if v.name in known})
    assert [declared.name for declared in changed.graph.output] == [names.get(label, label) for label in wanted]
    for at, (label, index) in enumerate(wanted.items()):
        want = values[label.partition("[")[0]]
        if index != ():
            try:
                want = np.asarray(want[index])
            except IndexError as error:
                want = error
        yield label, want, found if isinstance(found, Exception) else found[at]
