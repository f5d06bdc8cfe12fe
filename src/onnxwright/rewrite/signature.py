"""A pattern's annotations say what each of its variables must be, and in which form the function gets it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import Enum
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, TypeAlias, Union, get_args, get_origin, get_type_hints

from onnxwright.errors import PatternError
from onnxwright.ir import Node, Value

Const: TypeAlias = Annotated[Value, "constant"]
"""A value with `const`. It may be a large weight: compute with it through `op`, which reads nothing."""

Ints: TypeAlias = tuple[int, ...]
"""A list attribute, or the elements of a small constant."""


class Kind(Enum):
    ANY = "anything"
    VALUE = "a value"
    CONST = "a constant"
    NUMBER = "a constant scalar"
    INTS = "a small constant"
    NODE = "a node"


class Parameter(NamedTuple):
    kind: Kind = Kind.ANY
    optional: bool = False
    """Annotated `| None`: an input that may be omitted, or a variable that only some alternatives bind."""


_KINDS: dict[Any, Kind] = {
    Value: Kind.VALUE,
    Const: Kind.CONST,
    float: Kind.NUMBER,
    int: Kind.NUMBER,
    Ints: Kind.INTS,
    Node: Kind.NODE,
}


def parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Those after the first, which is the `op`."""
    formals = list(inspect.signature(function).parameters.values())
    if not formals:
        raise PatternError("its first parameter must take the `op` that makes nodes")
    return {formal.name: _parameter(_resolved(formal.annotation, function)) for formal in formals[1:]}


_OWN_HINTS: dict[str, Any] = {}
"""The standard patterns share a few annotations, which would take long to evaluate for each."""


def _resolved(hint: Any, function: Callable[..., Any]) -> Any:
    if not isinstance(hint, str):
        return hint
    known = _OWN_HINTS if is_ours(function) else {}
    if hint not in known:
        try:
            holder = SimpleNamespace(__annotations__={"hint": hint})
            known[hint] = get_type_hints(holder, function.__globals__, include_extras=True)["hint"]
        except NameError as error:
            raise PatternError(f"an annotation cannot be read: {error}") from None
    return known[hint]


def is_ours(definition: Callable[..., Any]) -> bool:
    """Whether a function or class comes with onnxwright."""
    return definition.__module__.startswith("onnxwright.")


def _parameter(hint: Any) -> Parameter:
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return Parameter(next((_KINDS[choice] for choice in choices if choice in _KINDS), Kind.ANY), NoneType in choices)
