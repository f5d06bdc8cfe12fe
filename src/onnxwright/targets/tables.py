"""Reads a target from a table in TOML, which is data and nothing else. docs/targets.md explains the keys."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from onnx import TensorProto, defs

from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.limits import STATES, Limit, Limits
from onnxwright.ops.schemas import LOWEST_RESULT_OPSET, NEWEST_OPSET, find_schema
from onnxwright.rules import STANDARD
from onnxwright.target import Costs, Defect, Idiom, Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES = 1 << 20
_ELEM_TYPES = {name.lower(): number for name, number in TensorProto.DataType.items() if number} | {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}
_LEVELS = ("lacks", "lowers", "avoids")
_SHORTHANDS = {"without": "operators", "operators": "all_but", "types": "types", "max_rank": "max_rank"}
"""Keys of the table, each with the key of the `[[lacks]]` entry that it stands for."""
_KEYS = (
    *_SHORTHANDS,
    *_LEVELS,
    "opset",
    "plain_names",
    "named_sizes",
    "skip",
    "includes",
    "allows",
    "prefers",
    "defects",
    "costs",
)
_OPERATOR_KEYS = ("operators", "without", "all_but")
"""These also take an operator of another domain, as `domain::Name`."""
_ENTRY_KEYS = ("operators", "all_but", "types", "max_rank", "from_opset", "to_opset", "where", "silent")


class _Section:
    """A part of a table, whose errors name the file and the key."""

    def __init__(self, content: Any, keys: Collection[str], place: str) -> None:
        self.place = place
        if not isinstance(content, dict):
            raise UsageError(f"{place} must be a table of keys, not {content!r}")
        self.content: Mapping[str, Any] = content
        for key in content:
            if key not in keys:
                raise UsageError(f"{place}: there is no key {key!r}{_nearest(key, keys)}")

    def number(self, key: str, least: int) -> int | None:
        found: int | None = self.content.get(key)
        if found is not None and (type(found) is not int or found < least):
            raise UsageError(f"{self.place}: {key} must be a whole number from {least} on, not {found!r}")
        return found

    def flag(self, key: str) -> bool:
        found = self.content.get(key, False)
        if not isinstance(found, bool):
            raise UsageError(f"{self.place}: {key} must be true or false, not {found!r}")
        return found

    def names(self, key: str, known: Collection[str] | None = None) -> list[str]:
        found = self.content.get(key, [])
        if not isinstance(found, list) or not all(isinstance(name, str) for name in found):
            raise UsageError(f"{self.place}: {key} must be a list of names in quotes, not {found!r}")
        for name in found:
            if known is not None and name not in known and not (key in _OPERATOR_KEYS and _is_foreign(name)):
                raise UsageError(f"{self.place}: {key} has the unknown name {name!r}{_nearest(name, known)}")
        return found


def _is_foreign(name: str) -> bool:
    return name.rpartition("::")[0] not in ("", "ai.onnx")


def _nearest(name: str, known: Collection[str]) -> str:
    return suggest(name, known) or (f"; there are {', '.join(known)}" if 0 < len(known) < 40 else "")


def read_table(path: Path, known: Mapping[str, Callable[[], Target]], base: Target | None = None) -> Target:
    """`known` has the targets that it may include. A user's table has a `base`, which it always includes."""
    table = _Section(_parse(path), _KEYS, str(path))
    # Our own tables may name operators that are newer than the installed onnx.
    operators = {schema.name for schema in defs.get_all_schemas_with_history()} if base else None
    included = [*filter(None, [base]), *[known[name]() for name in table.names("includes", known)]]
    lacks, lowers, avoids = (_limits(table, level, operators) for level in _LEVELS)
    for key, meaning in _SHORTHANDS.items():
        if key in table.content:
            lacks.append(_limit(table, {meaning: key}, operators))
    idioms = map(Idiom, table.names("prefers", [idiom.value for idiom in Idiom]))
    defects = map(Defect, table.names("defects", [defect.value for defect in Defect]))
    return Target(
        str(path),
        lacks=Limits(lacks),
        lowers=Limits([*lacks, *lowers]),
        avoids=Limits([*lacks, *lowers, *avoids, *_joined(map(_inherited, included))]),
        allows=frozenset(
            [*table.names("operators"), *table.names("allows", operators), *(base.allows if base else ())]
        ),
        opset=table.number("opset", LOWEST_RESULT_OPSET),
        plain_names=table.flag("plain_names"),
        named_sizes=table.flag("named_sizes"),
        skip=frozenset(table.names("skip", [rule.name for rule in STANDARD])),
        prefers=frozenset(idioms),
        defects=frozenset(defects).union(*[other.defects for other in included]),
        costs=_costs(table, included[0].costs if included else Costs()),
        vetoes=_joined(other.vetoes for other in included),
        fusions=_joined(other.fusions for other in included),
    )


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise UsageError(f"{path} is too large for a target's table, which may have {_MAX_BYTES} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the target {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _inherited(other: Target) -> Iterator[Limit]:
    failing = set(other.lowers)
    for limit in other.avoids:
        if not limit.bans_types:
            yield replace(limit, among=other.lowers) if limit in failing else limit


def _joined(groups: Iterable[Iterable[Any]]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _costs(table: _Section, inherited: Costs) -> Costs:
    given = _Section(table.content.get("costs", {}), [cost.name for cost in fields(Costs)], f"{table.place}, [costs]")
    read: dict[str, Any] = {
        key: given.number(key, 0) if type(getattr(Costs, key)) is int else given.names(key) for key in given.content
    }
    return replace(inherited, **read)


def _limits(table: _Section, level: str, operators: Collection[str] | None) -> list[Limit]:
    entries = table.content.get(level, [])
    if not isinstance(entries, list):
        raise UsageError(f"{table.place}: {level} must be a list of entries, each under [[{level}]]")
    sections = (_Section(entry, _ENTRY_KEYS, f"{table.place}, [[{level}]] {n}") for n, entry in enumerate(entries, 1))
    return [_limit(entry, {key: key for key in entry.content}, operators) for entry in sections]


def _limit(entry: _Section, keys: Mapping[str, str], operators: Collection[str] | None) -> Limit:
    """`keys` says under which key the section holds each key of an entry."""
    listed, all_but, types = (
        entry.names(keys[key], known) if key in keys else None
        for key, known in (("operators", operators), ("all_but", operators), ("types", _ELEM_TYPES))
    )
    max_rank, first, last = (entry.number(keys.get(key, ""), 1) for key in ("max_rank", "from_opset", "to_opset"))
    return Limit(
        None if listed is None else frozenset(listed),
        frozenset(all_but or ()),
        None if types is None else frozenset(_ELEM_TYPES[name] for name in types),
        max_rank,
        range(first or 0, last + 1 if last else Limit.opsets.stop),
        _conditions(entry, listed or (), checks=operators is not None) if "where" in keys else (),
        is_silent=entry.flag(keys.get("silent", "")),
    )


def _conditions(entry: _Section, operators: Collection[str], checks: bool) -> tuple[tuple[str, Any], ...]:
    where = entry.content["where"]
    if checks:
        schemas = [s for op in operators for opset in range(NEWEST_OPSET) if (s := find_schema(op, opset + 1))]
        inputs = {formal.name for schema in schemas for formal in schema.inputs}
        attributes = {name for schema in schemas for name in schema.attributes}
        for name, wanted in _Section(where, sorted(inputs | attributes), f"{entry.place}, where").content.items():
            if wanted not in STATES and not (name in attributes and isinstance(wanted, int | float | str)):
                choices = f"{'a number, a text or ' * (name in attributes)}one of {', '.join(STATES)}"
                raise UsageError(f"{entry.place}, where: {name} must be {choices}, not {wanted!r}")
    return tuple(where.items())
