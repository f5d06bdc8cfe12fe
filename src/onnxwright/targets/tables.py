"""Reads a target from a table in TOML. Each key may be left out.

```toml
includes = ["other"]        # Avoid what those targets avoid, and work around their defects.
opset = 21                  # The newest that it loads.
prefers = ["square-as-power"]
defects = ["attention-refuses-empty"]

[costs]
gather_row_bytes = 128

[[lacks]]                   # Or [[avoids]], for what runs but must not be introduced.
operators = ["Elu", "Selu"]
types = ["float32"]         # It has them for these types alone,
max_rank = 4                # or up to this rank alone,
from_opset = 19             # in these opsets.
to_opset = 21
```

`onnxwright.target` lists the idioms, the defects and the costs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from onnx import TensorProto

from onnxwright.target import Costs, Defect, Idiom, Limit, Limits, Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_ELEM_TYPES = {name.lower(): number for name, number in TensorProto.DataType.items()} | {
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}


def read_table(path: Path, name: str, find: Callable[[str], Target]) -> Target:
    """`find` gives each target that this one includes."""
    table = tomllib.loads(path.read_text(encoding="utf-8"))
    included = [find(other) for other in table.get("includes", ())]
    lacks, avoids = ([_limit(entry) for entry in table.get(key, ())] for key in ("lacks", "avoids"))
    return Target(
        name,
        lacks=Limits(lacks),
        avoids=Limits([*lacks, *avoids, *[limit for other in included for limit in other.avoids]]),
        opset=table.get("opset"),
        prefers=frozenset(map(Idiom, table.get("prefers", ()))),
        defects=frozenset(map(Defect, table.get("defects", ()))).union(*[other.defects for other in included]),
        costs=Costs(**table.get("costs", {})),
        vetoes=[veto for other in included for veto in other.vetoes],
        fusions=[fusion for other in included for fusion in other.fusions],
    )


def _limit(entry: Mapping[str, Any]) -> Limit:
    types = frozenset(_ELEM_TYPES[name] for name in entry["types"]) if "types" in entry else None
    opsets = range(entry.get("from_opset", 0), entry.get("to_opset", Limit.opsets[-1]) + 1)
    return Limit(frozenset(entry["operators"]), types, entry.get("max_rank"), opsets)
