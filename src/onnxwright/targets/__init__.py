"""The runtimes that a result can be made for. Each is a folder here, and so is the default, which stands for them all.

- `table.toml` says what the runtime lacks, avoids, prefers and gets wrong, in the same keys as a user's table.
- `behaviour.py`, if it is there, has what a table cannot say: `LACKS`, `LOWERS`, `AVOIDS`, `VETOES` and `FUSIONS`.
- `rules.py`, if it is there, has the runtime's own rewrites: `RULES`, and `FLOAT32_RULES` for a model that is not
  converted to another type. Both are in named groups that win or lose together. Without it, the default's apply.
- `quantized.py`, if it is there, has the `FORMS` in which it runs quantized layers best.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.limits import Limits
from onnxwright.target import Target
from onnxwright.targets.tables import read_table

if TYPE_CHECKING:
    from onnxwright.rules.quantization.forms import Forms

_FOLDERS = {table.parent.name.replace("_", "-"): table.parent for table in Path(__file__).parent.glob("*/table.toml")}

NAMES = sorted(_FOLDERS)


def find_target(choice: str | PathLike[str] | None) -> Target:
    """By its name, or by the path of a user's table."""
    if not isinstance(choice, str | PathLike | None):
        raise UsageError(f"a target is a name or the path of a table, not {choice!r}")
    if choice is None or choice in NAMES:
        return _with_rules(str(choice or "default"))
    if isinstance(choice, str) and not choice.lower().endswith(".toml") and not Path(choice).is_file():
        known = f"; there are {', '.join(NAMES)}, or give the path of a .toml file"
        raise UsageError(f"there is no target {choice!r}{suggest(choice, NAMES) or known}")
    return replace(read_table(Path(choice), _FACTS, base=DEFAULT), rules=DEFAULT.rules)


@cache
def _with_rules(name: str) -> Target:
    rules = _module(name, "rules") or _module("default", "rules")
    return replace(_facts(name), rules=rules.get("RULES", {}), float32_rules=rules.get("FLOAT32_RULES", {}))


def find_forms(target: Target) -> type[Forms]:
    from onnxwright.rules.quantization.forms import Forms

    forms: type[Forms] = _module(target.name if target.name in NAMES else "default", "quantized").get("FORMS", Forms)
    return forms


@cache
def _facts(name: str) -> Target:
    """The target without its rules, which another target that includes it does not get."""
    target, behaviour = read_table(_FOLDERS[name] / "table.toml", _FACTS), _module(name, "behaviour")
    target = target.without(behaviour.get("LACKS", ()), is_fatal=True)
    target = target.without(behaviour.get("LOWERS", ()), is_fatal=False)
    target = replace(target, avoids=Limits([*target.avoids, *behaviour.get("AVOIDS", ())]))
    vetoes, fusions = behaviour.get("VETOES", ()), behaviour.get("FUSIONS", ())
    return replace(target, name=name, vetoes=(*target.vetoes, *vetoes), fusions=(*target.fusions, *fusions))


def _module(name: str, module: str) -> dict[str, Any]:
    folder = _FOLDERS[name]
    return vars(import_module(f"{__name__}.{folder.name}.{module}")) if (folder / f"{module}.py").exists() else {}


_FACTS = {name: partial(_facts, name) for name in NAMES}

DEFAULT = find_target("default")
