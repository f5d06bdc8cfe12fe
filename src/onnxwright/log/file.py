"""The log as a file: a first line that says what it is, its tensors and records, and a last line that seals it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

from onnxwright.build import GraphBuilder
from onnxwright.errors import ReplayError, SourceChangedError
from onnxwright.ir import Model
from onnxwright.log.data_file import DataFile, data_path, sections
from onnxwright.log.decoding import MALFORMED, Decoder
from onnxwright.log.encoding import Encoder
from onnxwright.log.fingerprints import WeightsFingerprint, graph_fingerprint_and_key, result_fingerprint
from onnxwright.log.history import History
from onnxwright.log.values import expect, expect_name
from onnxwright.log.vault import Vault
from onnxwright.rewrite import Replayer
from onnxwright.serde import LoadedModel, collection_paused
from onnxwright.serde.formats import check_path
from onnxwright.serde.transaction import Transaction, check_output, joining

FORMAT = "onnxwright-log"
VERSION = 2

_MAX_FIRST_LINE = 1 << 24
"""This limit lets us refuse a model that was given in place of the log without reading all of it."""

_OTHER_WEIGHTS = "it was made from another model: the graph is the same, but the weights differ"

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@collection_paused()
def write_log(history: History, result: Model, path: str | os.PathLike[str], transaction: Transaction | None) -> None:
    from importlib.metadata import version  # which a replay need not wait for

    check_output(path, history.files)
    source, tensors = history.loaded.reload(), history.loaded.tensors
    graph, key = graph_fingerprint_and_key(source)
    vault = Vault(source, key)
    encoder = Encoder(source, tensors, vault, has_data_file="calibration" in history.options)
    for number, record in enumerate(history.records, 1):
        encoder.add(number, record)
    first = {
        "format": FORMAT,
        "version": VERSION,
        "release": version("onnxwright"),
        "options": history.options,
        "skippable": sorted(history.skippable),
        "source": {"graph": graph, "weights": WeightsFingerprint(source).digest, "lock": vault.lock},
        "result": result_fingerprint(result, tensors),
    }
    lines = list(map(_to_json, [first, *encoder.lines]))
    lines.append(_to_json({"checksum": _checksum(lines)}))
    with joining(transaction) as files:
        files.write(path, (f"{line}\n".encode() for line in lines))
        if encoder.stored:
            check_output(data_path(path), history.files)
            files.write(data_path(path), sections(encoder.stored, vault))


def read_log(source: LoadedModel, path: str | os.PathLike[str]) -> History:
    history, _, confirm_weights = open_log(source, path)
    confirm_weights()
    return history


@collection_paused()
def open_log(source: LoadedModel, path: str | os.PathLike[str]) -> tuple[History, GraphBuilder, Callable[[], None]]:
    """Replays a log on `source`. Returns the history, the result, and a function that checks the source's weights.

    That check is left to the caller, since it costs least after saving has read the weights anyway.
    """
    check_path(path, "a log must be a path")
    with _naming(path):
        lines = _read_lines(path)
        with _parsing(lines[0][0]):
            first = json.loads(lines[0][1])
            options, skippable = expect(dict, first["options"]), set(map(expect_name, first["skippable"]))
            graph, weights, promised = first["source"]["graph"], first["source"]["weights"], first["result"]
            lock = first["source"]["lock"] if first["version"] > 1 else None
        found_graph, key = graph_fingerprint_and_key(source)
        if graph != found_graph:
            raise ReplayError("it was made from another model: the graph differs; give the one that was optimized")
        vault = Vault(source, key)
        if lock not in (None, vault.lock):
            raise ReplayError(_OTHER_WEIGHTS)
        decoder = Decoder(source, vault, DataFile(data_path(path), vault))
        for number, line in lines[1:]:
            with _parsing(number):
                decoder.add(expect(dict, json.loads(line)))
        history = History(source, decoder.records, options, skippable)
        result = _replay(history, promised)
    found = WeightsFingerprint(source)

    def confirm_weights() -> None:
        with _naming(path):
            if found.digest != weights:
                raise ReplayError(_OTHER_WEIGHTS)

    return history, result, confirm_weights


def _replay(history: History, promised: object) -> GraphBuilder:
    try:
        builder = GraphBuilder(history.loaded)
        replayer = Replayer(builder)
        for record in history.records:
            replayer.apply(record)
        made = result_fingerprint(builder.model, history.loaded.tensors)
    except (ReplayError, SourceChangedError):
        raise
    except MALFORMED as error:
        raise ReplayError(f"its records make no valid model ({type(error).__name__}: {error})") from None
    if made != promised:
        raise ReplayError("its records do not give the result that it promises")
    return builder


def _checksum(lines: Iterable[str]) -> str:
    """Covers the text without its line endings, which version control and editors may change."""
    return sha256("\n".join(lines).encode()).hexdigest()


def _read_lines(path: str | os.PathLike[str]) -> list[tuple[int, str]]:
    """The lines with their numbers in the file, without blank lines and without the checksum."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            start = file.readline(_MAX_FIRST_LINE)
            while start.isspace():
                start = file.readline(_MAX_FIRST_LINE)
            _check_format(start)
            lines = [(number, line.strip()) for number, line in enumerate([start, *file], 1) if not line.isspace()]
    except OSError as error:
        raise ReplayError(f"it cannot be read: {error.strerror}") from None
    seal = _object(lines.pop()[1])
    if not lines or "checksum" not in seal:
        raise ReplayError("it is cut short, or has text after its end: the last line is not the checksum")
    if seal["checksum"] != _checksum(line for _, line in lines):
        broken = next((f"line {number} is not JSON" for number, line in lines if not _object(line)), None)
        raise ReplayError(f"it is damaged or was edited: {broken or 'its checksum does not match'}")
    return lines


def _check_format(line: str) -> None:
    first = _object(line)
    if first.get("format") != FORMAT:
        if FORMAT in line or (line and _to_json({"format": FORMAT}).startswith(line)):
            raise ReplayError("it is damaged or cut short: line 1 is not a log's first line")
        raise ReplayError("it is not an onnxwright log in UTF-8" if line else "it is empty")
    found = first.get("version")
    if type(found) is int and found > VERSION:
        raise ReplayError(f"it has format version {found}, and this release reads up to {VERSION}; upgrade onnxwright")
    if type(found) is not int or found < 1:
        raise ReplayError("it is damaged: line 1 has no valid format version")


def _object(line: str) -> dict[str, Any]:
    try:
        return expect(dict, json.loads(line))
    except (ValueError, RecursionError):
        return {}


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ReplayError as error:
        raise ReplayError(f"the log {os.fspath(path)!r}: {error}") from None


@contextmanager
def _parsing(number: int) -> Iterator[None]:
    try:
        yield
    except SourceChangedError:
        raise
    except MALFORMED as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise ReplayError(f"line {number} is not valid: {cause}") from None
