"""The fusions that `apply_all_fusions` runs, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias, TypeVar, overload

from onnxwright.build.nodes import suggest
from onnxwright.errors import (
    EmptyFusionNameError,
    FusionError,
    FusionExistsError,
    FusionNotCallableError,
    FusionNotFoundError,
)
from onnxwright.plan.fusions import STANDARD
from onnxwright.plan.plan import Plan
from onnxwright.rewrite import Pattern

Fusion: TypeAlias = Callable[[Plan], int]
"""Changes a plan through `Plan.rewrite`, and returns how many places it fused."""

_Registered = TypeVar("_Registered", bound=Fusion | Pattern)

_DECORATING: Any = object()
_fusions: dict[str, Fusion | Pattern] = {fusion.name: fusion for fusion in STANDARD}


@overload
def register_fusion(name: str) -> Callable[[_Registered], _Registered]: ...
@overload
def register_fusion(name: str, function: _Registered) -> _Registered: ...
def register_fusion(name: str, function: Any = _DECORATING) -> Any:
    """Add a fusion or a pattern after all others, and return it. Given only the name, it is a decorator.

    Raises `EmptyFusionNameError`, `FusionNotCallableError` or `FusionExistsError`.
    """
    _check_name(name)
    if function is _DECORATING:
        return partial(register_fusion, name)
    if not callable(function) and not isinstance(function, Pattern):
        raise FusionNotCallableError(f"fusion {name!r} must be a function or a pattern, not {function!r}")
    if name in _fusions:
        raise FusionExistsError(f"a fusion named {name!r} is registered already")
    _fusions[name] = function
    return function


def unregister_fusion(name: str) -> Fusion | Pattern:
    """Remove a fusion, and return it. Raises `EmptyFusionNameError` or `FusionNotFoundError`."""
    _check_name(name)
    if name not in _fusions:
        raise FusionNotFoundError(f"no fusion named {name!r} is registered{suggest(name, _fusions)}")
    return _fusions.pop(name)


def registered_fusions() -> list[str]:
    """Return a new list of the names of the fusions, in order of registration."""
    return list(_fusions)


def apply_all_fusions(plan: Plan | None) -> dict[str, int]:
    """Run each registered fusion once, in order, and return the count of each. For None, that is `{}`.

    Raises `FusionError` if a fusion returns no count.
    """
    if plan is None:
        return {}
    if not isinstance(plan, Plan):
        raise FusionError(f"fusions apply to what build_plan returns, not to a {type(plan).__name__}")
    counts = {}
    for name, fusion in list(_fusions.items()):
        count: object = plan.rewrite(fusion) if isinstance(fusion, Pattern) else fusion(plan)
        if not isinstance(count, Integral):
            raise FusionError(f"fusion {name!r} must return how many it fused, not {count!r}")
        counts[name] = int(count)
    return counts


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise EmptyFusionNameError(f"a fusion needs a name, and {name!r} is none")
