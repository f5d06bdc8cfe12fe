"""The runtimes that a result can be made for. Each is a folder here, and so is the default, which stands for them all.

- `table.toml` says what the runtime lacks, avoids, prefers and gets wrong. `tables.py` describes the keys.
- `behaviour.py`, if it is there, has the `VETOES` and `FUSIONS` that a table cannot say.
- `rules.py`, if it is there, has the runtime's own rewrites: `RULES`, and `FLOAT32_RULES` for a model that is not
  converted to another type. Both are in named groups that win or lose together.
- `quantized.py`, if it is there, has the `FORMS` in which it runs quantized layers best.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxwright.build.nodes import suggest
from onnxwright.errors import UsageError
from onnxwright.target import Target
from onnxwright.targets.tables import read_table

if TYPE_CHECKING:
    from onnxwright.rules.quantization.forms import Forms

_FOLDER = Path(__file__).parent

NAMES = sorted(table.parent.name for table in _FOLDER.glob("*/table.toml"))


@cache
def find_target(name: str) -> Target:
    if name not in NAMES:
        raise UsageError(f"there is no target {name!r}{suggest(name, NAMES) or '; there are ' + ', '.join(NAMES)}")
    rules = _module(name, "rules")
    return replace(_facts(name), rules=rules.get("RULES", {}), float32_rules=rules.get("FLOAT32_RULES", {}))


def find_forms(name: str) -> type[Forms]:
    from onnxwright.rules.quantization.forms import Forms

    forms: type[Forms] = _module(name, "quantized").get("FORMS", Forms)
    return forms


@cache
def _facts(name: str) -> Target:
    """The target without its rules, which another target that includes it does not get."""
    target, behaviour = read_table(_FOLDER / name / "table.toml", name, _facts), _module(name, "behaviour")
    vetoes, fusions = behaviour.get("VETOES", ()), behaviour.get("FUSIONS", ())
    return replace(target, vetoes=(*target.vetoes, *vetoes), fusions=(*target.fusions, *fusions))


def _module(name: str, module: str) -> dict[str, Any]:
    return vars(import_module(f"{__name__}.{name}.{module}")) if (_FOLDER / name / f"{module}.py").exists() else {}


DEFAULT = find_target("default")
