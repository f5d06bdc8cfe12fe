"""A pattern's annotations say what each of its variables must be, and in which form the function gets it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import Enum
from types import NoneType, UnionType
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
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise PatternError(f"an annotation cannot be read: {error}") from None
    names = list(inspect.signature(function).parameters)
    if not names:
        raise PatternError("its first parameter must take the `op` that makes nodes")
    return {name: _parameter(hints.get(name)) for name in names[1:]}


def _parameter(hint: Any) -> Parameter:
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return Parameter(next((_KINDS[choice] for choice in choices if choice in _KINDS), Kind.ANY), NoneType in choices)
