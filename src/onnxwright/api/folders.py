"""Optimizes each model in a folder, as exporters and model hubs lay them out, and copies the other files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from onnxwright import serde
from onnxwright.api.optimize import checked_options
from onnxwright.api.options import Options
from onnxwright.api.result import Result
from onnxwright.build.nodes import suggest
from onnxwright.errors import ModelError, OnnxwrightError, UsageError
from onnxwright.ir import Model
from onnxwright.rules.interface import cuts, names
from onnxwright.serde.data_files import data_files, stored_size
from onnxwright.serde.storage import CHUNK_BYTES
from onnxwright.serde.transaction import Transaction, check_output, is_same_file
from onnxwright.shapes.assumptions import Vocabulary
from onnxwright.shapes.inputs import input_dimensions

if TYPE_CHECKING:
    from onnxwright.verify.given import Inputs
    from onnxwright.verify.verdict import Verdict

ForEach: TypeAlias = "Inputs | Mapping[str, Inputs]"


@dataclass
class Optimized:
    """One model of a folder."""

    result: Result
    verdict: Verdict | None
    source_bytes: int


def optimize_folder(
    source: str | PathLike[str],
    destination: str | PathLike[str],
    *,
    check: bool = False,
    inputs: ForEach = None,
    tolerance: float | None = None,
    external_data: bool | None = None,
    logs: str | PathLike[str] | None = None,
    reports: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Optimized]:
    """Optimize each `.onnx` file under `source` into `destination`, and copy the files beside them.

    An option that names an input, a dimension or a tensor applies to the models that have it. After an error or a
    failed check, no file is written. It returns each model's `result` and `verdict` by the model's path in the folder,
    and stops at the first that fails its check.

    Args:
        check: whether to compare each result with its source.
        inputs: those for the check. Like `calibration`, they may be a dictionary by model, as in
            `{"encoder_model": "frames.npz"}`, or a folder that has a file or folder named after each model.
        logs: a folder that gets a log for each model.
        reports: a folder that gets a report for each model.
    """
    root, out = Path(source), Path(destination)
    calibration = options.pop("calibration", None)
    max_error = options.pop("max_error", None)
    if logs is not None and is_same_file(root, out):
        raise UsageError("a log is of use only with its source, which the result would replace; name another folder")
    files = _files(root, out)
    models = [name for name in files if name.suffix.lower() == ".onnx"]
    if not models:
        raise UsageError(f"the folder {str(root)!r} has no .onnx file")
    weights = {os.path.abspath(path) for name in models for path in data_files(root / name)}
    others = [name for name in files if name not in models and os.path.abspath(root / name) not in weights]
    for name in (*models, *others):
        check_output(out / name)
    for_check, for_calibration = _by_model(inputs, models), _by_model(calibration, models)
    plans = {}
    for name, own in zip(models, _where_they_apply(checked_options(options), [root / name for name in models])):
        with _naming(name):
            own.update(calibration=for_calibration.get(name), max_error=max_error)
            plans[name] = Options(**own)

    done: dict[str, Optimized] = {}
    with Transaction() as transaction:
        for name in others:
            if not is_same_file(root / name, out / name):
                transaction.write(out / name, _chunks(root / name))
        for name in models:
            with _naming(name):
                result = Result(root / name, plans[name])
                verdict = result.check(for_check.get(name), tolerance) if check else None
                done[name.as_posix()] = Optimized(result, verdict, stored_size(root / name))
                if verdict is not None and not verdict:
                    transaction.discard()
                    break
                result.save(out / name, transaction=transaction, external_data=external_data)
                if logs is not None:
                    result.save_log(Path(logs, name).with_suffix(".log"), transaction)
                if reports is not None:
                    result.save_report(
                        Path(reports, name).with_suffix(".html"), [verdict] if verdict else [], transaction
                    )
    return done


def _files(root: Path, out: Path) -> list[Path]:
    """Without hidden folders, such as a repository's history, and without an earlier result."""
    found: list[Path] = []

    def fail(error: OSError) -> None:
        raise UsageError(f"cannot read the folder {error.filename!r}: {error.strerror}")

    for folder, inner, files in os.walk(root, onerror=fail, followlinks=True):
        around = [out, Path(folder), *Path(folder).parents]
        inner[:] = [n for n in inner if n[0] != "." and not any(is_same_file(Path(folder, n), at) for at in around)]
        found += [Path(folder, name).relative_to(root) for name in files]
    return sorted(found)


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        if not path.is_file():
            raise OSError("it is not a regular file")
        with open(path, "rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")
    except OSError as error:
        raise UsageError(f"cannot copy {str(path)!r}: {error.strerror or error}") from None


@contextmanager
def _naming(model: Path) -> Iterator[None]:
    try:
        yield
    except OnnxwrightError as error:
        raise error if isinstance(error, ModelError) else type(error)(f"{model.as_posix()}: {error}") from None


def _by_model(given: Any, models: Sequence[Path]) -> dict[Path, Any]:
    """A model goes by its path in the folder or by its file name, with or without the suffix."""
    labels: dict[str, list[Path]] = {}
    for model in models:
        for label in {model.as_posix(), model.with_suffix("").as_posix(), model.name, model.stem}:
            labels.setdefault(label, []).append(model)
    found: dict[Path, list[Any]] = {}

    def add(label: str, inputs: Any) -> None:
        if label not in labels:
            raise UsageError(f"the folder has no model {label!r}{suggest(label, labels)}")
        for model in labels[label]:
            found.setdefault(model, []).extend([inputs] if isinstance(inputs, Mapping | str | PathLike) else inputs)

    for item in [given] if isinstance(given, Mapping | str | PathLike) else () if given is None else given:
        own: Mapping[str, Any] = {}
        if isinstance(item, Mapping):
            own = item if labels.keys() & item.keys() else {}
        elif "=" in os.fspath(item) and not os.path.exists(item):
            own = dict([os.fspath(item).split("=", 1)])
        elif os.path.isdir(item):
            own = {label: path for path in Path(item).iterdir() if (label := path.name.removesuffix(".npz")) in labels}
        for label, inputs in own.items() or [(model.as_posix(), item) for model in models]:
            add(label, inputs)
    return found


def _where_they_apply(options: Options, paths: Sequence[Path]) -> list[dict[str, Any]]:
    """The options for each model. An entry that applies to none is an error."""
    each = [_own_entries(options, serde.load(path)) for path in paths]
    for option in each[0]:
        for entry in getattr(options, option):
            if not any(entry in own[option] for own in each):
                raise UsageError(f"{entry!r} in {option} applies to no model in the folder")
    return [vars(options) | own for own in each]


def _own_entries(options: Options, model: Model) -> dict[str, Any]:
    def with_new(old: set[str]) -> set[str]:
        return old | {new for name, new in options.rename.items() if name in old}

    graph, tensors = model.graph, {name for name, value in model.values.items() if value.graph is model.graph}
    outputs = [text for text in options.outputs if cuts.read_output(text, tensors)[0] in tensors]
    starts = [name for name in options.start_at if name in tensors]
    inputs = with_new({*starts, *[value.name for value in graph.inputs]})
    results = {
        *outputs,
        *[cuts.read_output(text, tensors)[0] for text in outputs],
        *[value.name for value in graph.outputs],
    }
    shapes = {name: shape for name, shape in (options.shapes or {}).items() if name in inputs}
    given = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    sizes, vocabulary = with_new({*input_dimensions(graph), *given}), Vocabulary(graph)
    named = with_new({*model.values, *[node.name for node in graph.all_nodes()]})
    renamed = {*starts, *results}.union(*names.interface_names(graph))
    return {
        "dims": {name: size for name, size in (options.dims or {}).items() if name in sizes},
        "shapes": shapes,
        "assume": [text for text in options.assume if sizes.issuperset(map(str, vocabulary.unknown_names(text)))],
        "keep": [name for name in options.keep if name in named],
        "outputs": outputs and [text for text in options.outputs if text in (*outputs, cuts.OTHER_OUTPUTS)],
        "start_at": starts,
        "rename": {old: new for old, new in options.rename.items() if old in renamed},
        "input_layouts": {name: to for name, to in options.input_layouts.items() if name in inputs},
        "output_layouts": {name: to for name, to in options.output_layouts.items() if name in with_new(results)},
    }
