"""The table of decompositions, each of which computes what one node does with other nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from onnxwright.ir import Value

Results: TypeAlias = Value | Sequence[Value | None] | None
"""What replaces the node's first outputs. None says that the decomposition is not for this node."""
_Function = TypeVar("_Function", bound=Callable[..., Results])


class Decomposition(NamedTuple):
    function: Callable[..., Results]
    """It gets a draft, the node, and the node's inputs."""
    rounds: bool


DECOMPOSITIONS: dict[str, list[Decomposition]] = {}
"""By operator, best first."""


def decomposes(*operators: str, rounds: bool = False) -> Callable[[_Function], _Function]:
    """Enter a decomposition. It may use any operator: those that the target lacks are lowered in their turn."""

    def enter(function: _Function) -> _Function:
        for name in operators:
            DECOMPOSITIONS.setdefault(name, []).append(Decomposition(function, rounds))
        return function

    return enter
