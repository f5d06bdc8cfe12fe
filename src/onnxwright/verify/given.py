"""Inputs that the user gives: arrays, NumPy's files, or ONNX's `test_data_set` folders."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import SequenceProto, numpy_helper

from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.ir import Graph, Value, dtype_of
from onnxwright.shapes.declared import default_shape, noted_type
from onnxwright.verify.runtime import Feeds

_One: TypeAlias = Feeds | str | os.PathLike[str]
Inputs: TypeAlias = _One | Iterable[_One] | None


def read_inputs(given: Inputs, graph: Graph) -> list[Feeds]:
    """Each set of inputs, by name and in the types that the model declares. Empty if none is given."""
    return [feeds for _, feeds in labelled_inputs(given, graph, "inputs")]


def labelled_inputs(given: Inputs, graph: Graph, what: str) -> Iterator[tuple[str, Feeds]]:
    """The same, one set at a time, and each with the words by which an error names it."""
    items = [given] if isinstance(given, Mapping | str | os.PathLike) else () if given is None else given
    for number, item in enumerate(items):
        if not isinstance(item, Mapping | str | os.PathLike):
            raise UsageError(f"{what} must be arrays by name, or paths, not {type(item).__name__}")
        for part in [item] if isinstance(item, Mapping) else _array_files(Path(item)):
            label = f"the {what} {str(part)!r}" if isinstance(part, Path) else f"the {what}"
            label += f", item {number}" if isinstance(part, Mapping) and part is not given else ""
            try:
                found = [_fit(arrays, graph) for arrays in (_read(part, graph) if isinstance(part, Path) else [part])]
            except UsageError as error:
                raise UsageError(f"{label}: {error}") from None
            yield from ((label, feeds) for feeds in found)


def _array_files(path: Path) -> list[Path]:
    """Those in a folder of `.npz` or `.npy` files, and otherwise the path itself."""
    is_test_data = any(path.glob("test_data_set*")) or any(path.glob("input_*.pb"))
    return [path] if is_test_data else sorted(path.glob("[!.]*.np[yz]")) or [path]


def _read(path: Path, graph: Graph) -> list[Feeds]:
    required = [value for value in graph.inputs if default_shape(value) is None]
    try:
        if path.is_dir():
            folders = sorted(filter(Path.is_dir, path.glob("test_data_set*"))) or [path]
            return [dict(_read_folder(folder, required, graph)) for folder in folders]
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except UsageError:
        raise
    except OSError as error:
        is_tensor = any(value and value.name == str(path) for node in graph.nodes for value in node.outputs)
        hint = "; to cut the model at that tensor, use --start-at" if is_tensor else ""
        raise UsageError(f"they cannot be read: {error.strerror or error}{hint}") from None
    except Exception:  # Each of the parsers has errors of its own.
        raise UsageError("they are damaged, or neither plain arrays in .npz nor a test_data_set folder") from None
    # These are the names that `numpy.savez` gives to arrays without one.
    by_place = {f"arr_{place}": value.name for place, value in enumerate(required)}
    named = any(value.name in arrays for value in required)
    return [arrays if named else {by_place.get(name, name): array for name, array in arrays.items()}]


def _read_folder(folder: Path, required: Sequence[Value], graph: Graph) -> Iterator[tuple[str, Any]]:
    names = {value.name for value in graph.inputs}
    files = {int(match[1]): path for path in folder.iterdir() if (match := re.fullmatch(r"input_(\d+)\.pb", path.name))}
    if required and not files:
        raise UsageError(f"{folder.name!r} has no .npz file and no input_0.pb")
    for place, path in sorted(files.items()):
        expected = required[place] if place < len(required) else None
        if expected is not None and noted_type(expected).kind == "sequence":
            yield expected.name, numpy_helper.to_list(SequenceProto.FromString(path.read_bytes()))
        else:
            tensor = onnx.load_tensor(path)
            name = tensor.name if tensor.name in names or expected is None else expected.name
            yield name, numpy_helper.to_array(tensor, str(folder))


def _fit(arrays: Feeds, graph: Graph) -> Feeds:
    """Arrays that no input takes are left out: a file often holds the expected outputs too."""
    feeds = {}
    for value in graph.inputs:
        if value.name in arrays:
            feeds[value.name] = _converted(arrays[value.name], value)
        elif default_shape(value) is None and noted_type(value).kind != "optional":
            raise UsageError(f"there is no array for the input {value.name!r}{suggest(value.name, map(str, arrays))}")
    return feeds


def _converted(given: Any, value: Value) -> Any:
    """NumPy's default types are wider than most models' inputs, so a conversion that keeps the numbers is made."""
    declared = noted_type(value)
    if not declared.elem_type:
        return given
    array, dtype = np.asarray(given), dtype_of(declared.elem_type)
    if array.dtype == dtype or (array.dtype.kind in "US" and dtype.kind == "O"):
        return array.astype(str).astype(dtype) if array.dtype.kind in "US" else array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind == "f" or (dtype.kind in "biu" and np.array_equal(converted, array)):
            return converted
    raise UsageError(f"{value.name!r} must be {dtype}, which cannot hold the {array.dtype} values given")
