"""The standard patterns, a module for each family."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from onnxwright.patterns import cleanup
from onnxwright.rewrite import Pass, Pattern


def rules_in(module: ModuleType) -> list[Pattern | Pass]:
    """The patterns and passes that the module defines, in order."""
    found = [value for value in vars(module).values() if isinstance(value, Pattern) or hasattr(type(value), "run")]
    return [rule for rule in found if getattr(rule, "function", rule).__module__ == module.__name__]


CLEANUP = rules_in(cleanup)
FAMILIES = {
    module.name: rules_in(import_module(f"{__name__}.{module.name}"))
    for module in iter_modules(__path__)
    if module.name != "cleanup" and not module.ispkg
}
STANDARD = [pattern for family in FAMILIES.values() for pattern in family]
