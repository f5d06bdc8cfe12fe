"""Tables from operators to the functions that describe them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from onnxwright.ir import Type
from onnxwright.ops.call import Call
from onnxwright.ops.traits import Trait

ShapeRule: TypeAlias = Callable[[Call], Type | Sequence[Type]]
"""Gives the type of each output. It may give more types than the node has outputs."""


Function = TypeVar("Function")
_Registered = TypeVar("_Registered")


class Registry(Generic[Function]):
    """A decorator that registers a function for some operators, or for all that have a trait and no other entry."""

    def __init__(self) -> None:
        self.by_name: dict[str, Function] = {}
        self._by_trait: list[tuple[Trait, Function]] = []

    def __call__(self, *keys: str | Trait) -> Callable[[_Registered], _Registered]:
        def register(function: Any) -> Any:
            self.by_name.update({key: function for key in keys if isinstance(key, str)})
            self._by_trait[:0] = [(key, function) for key in keys if not isinstance(key, str)]
            return function

        return register

    def find(self, op: str) -> Function | None:
        """`op` is as in `Node.op`. Among traits, the last to be registered wins."""
        return self.by_name.get(op) or next((function for trait, function in self._by_trait if op in trait), None)


shape_rule = Registry[ShapeRule]()
