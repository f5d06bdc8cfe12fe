"""All that the specification says of each operator. The modules of `families` fill the tables of the others."""

from importlib import import_module
from pathlib import Path

for _family in sorted(Path(__file__).parent.glob("families/[a-z]*.py")):
    import_module(f"{__name__}.families.{_family.stem}")
