"""Turns what a pattern returned into redirects, and makes sure that each value keeps its type and shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxwright.dim import Dim, prove_ne, symbol_name
from onnxwright.errors import Declined, PatchError
from onnxwright.ir import NEW, Node, Type, Value, type_name


def as_redirects(outcome: object, roots: Sequence[Node]) -> dict[Value, Value]:
    if type(outcome) is Value and len(roots) == 1 and len(roots[0].outputs) == 1:
        return {roots[0].output: outcome}
    olds = [value for root in roots for value in root.outputs]
    if isinstance(outcome, Mapping):
        redirects = dict(outcome)
    elif isinstance(outcome, list | tuple) and len(outcome) == len(olds):
        redirects = {old: new for old, new in zip(olds, outcome) if old is not None and new is not None}
    elif isinstance(outcome, Value) and len(roots) == 1:
        if any(value.uses for value in olds[1:] if value):
            raise Declined("another output is read")
        redirects = {roots[0].output: outcome}
    else:
        raise PatchError(f"it returned {outcome!r}, not a value for each of the {len(olds)} outputs")
    if not all(isinstance(old, Value) and isinstance(new, Value) for old, new in redirects.items()):
        raise PatchError(f"it returned {outcome!r}, which is not all values")
    return redirects


def check_and_name(redirects: Mapping[Value, Value], strict: bool) -> None:
    """Raise if a type or shape changes; `strict` takes two names for two sizes. New nodes inherit names."""
    for old, new in redirects.items():
        if old.type is not new.type and _differ(old.type, new.type, strict):
            raise PatchError(f"it changes {old.name!r} from {describe(old.type)} to {describe(new.type)}")
        node = new.producer
        if node is not None and node.id == NEW and not node.name and old.producer is not None:
            node.name = old.producer.name


def _differ(old: Type, new: Type, strict: bool) -> bool:
    if old.kind != new.kind:
        return "other" not in (old.kind, new.kind)
    if old.elem_type and new.elem_type and old.elem_type != new.elem_type:
        return True
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return False
    return len(old.shape) != len(new.shape) or any(
        a != b and (prove_ne(a, b) or (strict and _is_plain(a) and _is_plain(b))) for a, b in zip(old.shape, new.shape)
    )


def _is_plain(size: Dim) -> bool:
    return isinstance(size, int) or symbol_name(size) is not None


def describe(type_: Type) -> str:
    if type_.kind != "tensor":
        return type_.kind
    return type_name(type_.elem_type) + ("" if type_.shape is None else f"[{','.join(map(str, type_.shape))}]")
